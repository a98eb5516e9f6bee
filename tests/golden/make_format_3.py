"""Wrote `format-3` and `export-2` with release 6cf5274. The log is synthetic.

git worktree add /tmp/release 6cf5274 && PYTHONPATH=/tmp/release python make_format_3.py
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
    f"run --datasets repeats.csv,synthetic.csv {SMALL} --encodings rope,fade-rope --seeds 2 "
    "--rivals smoothed-rates,trending",
    f"run {ENGAGEMENT} --encodings rope,siren-rope --seeds 2 --trials 2",
    f"ablate placebo {ENGAGEMENT} --encodings siren-rope --seeds 2",
    f"advise {ENGAGEMENT} --encodings fade-rope,recency-bias --plugin recency.py --trials 0",
    f"probe {SMALL} --datasets repeats.csv --tasks engagement --encodings fade-rope",
    "kernels --only attention --encodings rope --short",
]
HOUR = 3600


def command(words):
    subprocess.run([sys.executable, "-m", "bench", *words.split()], check=True)


def write_folder():
    for words in STORED:
        command(f"{words} --out format-3")
    for path in Path("format-3").iterdir():
        if path.name not in ("runs", "recipes") and path.suffix not in (".csv", ".json"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def events_after(start, count, rng):
    """Events a minute or more apart, so that they form no pages. Items from 30 on are new."""
    columns = {"user": rng.integers(60, size=count), "item": rng.integers(33, size=count)}
    columns["time"] = start + rng.integers(60, HOUR, size=count).cumsum()
    return pd.DataFrame(columns | {"rating": rng.integers(1, 6, size=count)})


def answers_of(model, start, rng):
    """The model's answers to requests after `start`, with histories that fit half a window."""
    answers = []
    for length in (0, 1, 3, 4):
        history = events_after(start - 2 * HOUR, length, rng).drop(columns="user")
        at = start + (3 + length) * HOUR
        if model.task == "next-item":
            answer = model.recommend(history, at, k=5)
        else:
            answer = model.predict(history, [0, 7, 19, 31, 99], at)
        request = {"history": history.to_dict("list"), "at": at}
        answers.append(request | {"answer": answer.to_dict("list")})
    return answers


def write_exports():
    rng, answers = np.random.default_rng(0), {}
    later = events_after(pd.read_csv("repeats.csv").time.max(), 40, rng)
    later.to_csv("later.csv", index=False)
    for task in ("next-item", "engagement"):
        folder = f"export-2/{task}"
        command(f"export {LOG} --tasks {task} --encodings fade-rope-gap --out none --to {folder}")
        command(f"refresh {folder} --datasets later.csv")
        shutil.rmtree(f"{folder}/code")  # a copy of the release, which only MLflow runs
        answers[task] = answers_of(bench.load_model(folder), int(later.time.max()), rng)
    Path("later.csv").unlink()
    Path("export-2/answers.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    write_folder()
    write_exports()
