"""Wrote `format-2` and `export-1` with release aac4cbe. The log is synthetic.

git worktree add /tmp/release aac4cbe && PYTHONPATH=/tmp/release python make_format_2.py
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bench

SMALL = "--set epochs=2 --set d_model=16 --set max_length=10"
LOG = f"--datasets repeats.csv {SMALL}"
ENGAGEMENT = f"{LOG} --tasks engagement --rivals smoothed-rates"
STORED = [
    f"run {LOG} --encodings rope,recency-bias --plugin recency.py --seeds 2",
    f"run {ENGAGEMENT} --encodings rope,siren-rope --seeds 2 --trials 2",
    f"ablate ties.toml {ENGAGEMENT} --seeds 2",
    f"advise {ENGAGEMENT} --encodings fade-rope,recency-bias --plugin recency.py --trials 0",
]
STUDY = """encodings = ["siren-rope"]
[arms.hidden]
[arms.visible]
tied_labels = "visible"
[arms."own span"]
placebo = "gaps"
placebo_span = "own"
"""
EXPORTS = {
    "next-item": "--tasks next-item --encodings fade-rope",
    "engagement": "--tasks engagement --encodings siren-rope",
    "visible-ties": "--tasks engagement --encodings recency-bias --plugin recency.py "
    "--set tied_labels=visible",
}


def command(words):
    subprocess.run([sys.executable, "-m", "bench", *words.split()], check=True)


def write_log():
    """Users return to six items, like what follows quickly, and have some events in one second."""
    rng, shape = np.random.default_rng(1), (60, 24)
    item = (rng.integers(30, size=(60, 1)) + rng.integers(6, size=shape)) % 30
    gap = rng.choice([0, 40, 30_000, 200_000], shape)
    columns = {"user": np.arange(60).repeat(24), "item": item.ravel()}
    columns |= {"time": 1_700_000_000 + gap.cumsum(axis=1).ravel()}
    columns |= {"rating": np.where(gap < 60, 3, 1).ravel() + rng.integers(3, size=item.size)}
    pd.DataFrame(columns).to_csv("repeats.csv", index=False)


def write_folder():
    Path("ties.toml").write_text(STUDY)
    for words in STORED:
        command(f"{words} --out format-2")
    Path("ties.toml").unlink()
    for path in Path("format-2").iterdir():
        if path.name not in ("runs", "recipes") and path.suffix not in (".csv", ".json"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def write_exports():
    log, answers = pd.read_csv("repeats.csv"), {}
    for name, options in EXPORTS.items():
        command(f"export {LOG} {options} --out nowhere --to export-1/{name}")
        model, answers[name] = bench.load_model(f"export-1/{name}", "recency.py"), []
        for user, length in ((0, 0), (1, 3), (2, 9), (3, 24), (4, 24)):
            events = log[log.user == user]
            history = events[:length][["item", "time", "rating"]].drop_duplicates(["item", "time"])
            at = int(events.time.iloc[max(0, length - 1)]) + 3600 * (user % 2)
            if model.task == "next-item":
                answer = model.recommend(history, at, k=5)
            else:
                answer = model.predict(history, [0, 7, 19, 99], at)
            request = {"history": history.to_dict("list"), "at": at}
            answers[name].append(request | {"answer": answer.to_dict("list")})
    Path("export-1/answers.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    write_log()
    write_folder()
    write_exports()
