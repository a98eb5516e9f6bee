"""Writes this folder's data with release 33dc5b7. The log is synthetic.

git worktree add /tmp/release 33dc5b7 && PYTHONPATH=/tmp/release python make.py
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

SMALL = "--set epochs=2 --set d_model=16 --set max_length=10"
OWN = f"--datasets synthetic.csv --plugin recency.py --jobs 1 {SMALL}"
PINNED = [
    "--encodings rope,siren-rope,hstu-bias,learned,tisasrec,spectral-rope",
    "--encodings siren-rope --set split=leave-one-out --set ties=file",
    "--encodings siren-rope --set placebo=order",
    "--encodings rope --tasks next-item --set negatives=8 --set test_length=20",
]
STORED = [
    f"run {OWN} --encodings rope,siren-rope,recency-bias --seeds 2",
    f"run {OWN} --encodings rope,recency-bias --tasks engagement --seeds 2 --trials 3",
    f"ablate gate {OWN} --tasks engagement --seeds 2",
    f"ablate placebo {OWN} --tasks engagement --encodings siren-rope",
    "probe --tasks next-item",
    "kernels --only attention --encodings rope --short --rounds 1",
]


def bench(command, out):
    subprocess.run([sys.executable, "-m", "bench", *command.split(), "--out", out], check=True)


def write_log():
    """Times are whole days, so that many events are tied."""
    rng = np.random.default_rng(0)
    item = (rng.integers(40, size=(60, 1)) + rng.choice([1, 2], (60, 24)).cumsum(axis=1)) % 40
    day = np.sort(rng.integers(60, size=(60, 24)), axis=1)
    columns = {"user": np.arange(60).repeat(24), "item": item.ravel()}
    columns |= {"time": (19_700 + day.ravel()) * 86_400}
    columns |= {"rating": np.where(item % 2, 1, 3).ravel() + rng.integers(3, size=item.size)}
    pd.DataFrame(columns).to_csv("synthetic.csv", index=False)


def write_metrics():
    pinned = {}
    for options in PINNED:
        bench(f"run {OWN} {options}", "scratch")
        rows = pd.read_csv("scratch/runs.csv").query("metric != 'train_targets_per_s'")
        pinned[options] = {f"{r.task} {r.encoding} {r.metric}": r.value for r in rows.itertuples()}
        shutil.rmtree("scratch")
    Path("metrics.json").write_text(json.dumps(pinned, indent=1) + "\n")


def write_unfinished_checkpoint():
    """The first of two epochs of recency-bias's third seed at engagement."""
    from dataclasses import replace

    import torch

    from bench.experiment.job import torch_state
    from bench.experiment.training import TASK_CLASSES, Trainer
    from bench.workflow.request import Request
    from bench.workflow.selection import Selection

    settings = dict(pair.split("=") for pair in SMALL.split()[1::2])
    selection = Selection(
        Request([("", "synthetic.csv")], plugins=["recency.py"], settings=settings)
    )
    arena = selection.arenas[0]
    spec = replace(selection.spec(arena, "recency-bias"), seed=2)
    with torch_state(threads=1):
        trainer = Trainer(
            TASK_CLASSES[arena.task](arena.split),
            selection.encodings["recency-bias"],
            replace(spec.settings, epochs=1),
            spec.seed,
            torch.device("cpu"),
        )
        last_step = {}
        train_epoch = trainer.train_epoch

        def remembered():
            result = train_epoch()
            last_step.update({k: v.clone() for k, v in trainer.model.state_dict().items()})
            return result

        trainer.train_epoch = remembered
        trainer.fit()
        trainer.model.load_state_dict(last_step)
        trainer.progress.training_seconds = 1e6  # by this, a test knows a resumed run
        trainer.save(Path(f"format-1/checkpoints/{spec.model_key}.pt"))


def write_folder():
    shutil.rmtree("format-1", ignore_errors=True)
    for command in STORED:
        bench(command, "format-1")
    write_unfinished_checkpoint()
    for path in Path("format-1").iterdir():
        if path.name not in ("runs", "checkpoints", "folder.json") and path.suffix != ".csv":
            shutil.rmtree(path) if path.is_dir() else path.unlink()


if __name__ == "__main__":
    write_log()
    write_metrics()
    write_folder()
