"""Wrote `format-1` with release 33dc5b7. The log is synthetic.

git worktree add /tmp/release 33dc5b7 && PYTHONPATH=/tmp/release python make_format_1.py
"""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

SMALL = "--set epochs=2 --set d_model=16 --set max_length=10"
OWN = f"--datasets synthetic.csv --plugin recency.py --jobs 1 {SMALL}"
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


def write_folder():
    shutil.rmtree("format-1", ignore_errors=True)
    for command in STORED:
        bench(command, "format-1")
    for path in Path("format-1").iterdir():
        if path.name not in ("runs", "folder.json") and path.suffix != ".csv":
            shutil.rmtree(path) if path.is_dir() else path.unlink()


if __name__ == "__main__":
    write_log()
    write_folder()
