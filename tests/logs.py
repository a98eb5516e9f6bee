"""Synthetic logs for tests."""

from pathlib import Path

import numpy as np
import pandas as pd

from bench.data.load import load
from bench.data.options import ReadOptions, parse_columns

ROOT = Path(__file__).parent.parent
START = 1_700_000_000
SMALL = ("--set", "epochs=2", "--set", "d_model=16", "--set", "max_length=10")


def event_frame(users=60, each=24, items=40, seed=0):
    """Users walk along the catalogue and like even items, so both tasks can be learned."""
    rng = np.random.default_rng(seed)
    steps = rng.choice([1, 2], (users, each), p=[0.9, 0.1]).cumsum(axis=1)
    item = ((rng.integers(items, size=(users, 1)) + steps) % items).ravel()
    time = START + np.sort(rng.integers(60 * 86400, size=(users, each)), axis=1).ravel()
    return pd.DataFrame(
        {
            "user": [f"u{number}" for number in np.arange(users).repeat(each)],
            "item": [f"i{number}" for number in item],
            "time": time,
            "rating": np.where(item % 2, 1, 3) + rng.integers(3, size=len(item)),
            "category": [f"c{number % 3}" for number in item],
        }
    )


def read(source, columns="", **options):
    return load(source, ReadOptions(parse_columns(columns), **options)).log


def log_with_feature(**sizes):
    """Every built-in encoding applies to it."""
    frame = event_frame(**sizes)
    frame["price"] = np.random.default_rng(0).normal(size=len(frame))
    return read(frame, "feature=price")


def metrics_in(out):
    """`runs.csv`, without the one figure that is timed."""
    runs = pd.read_csv(f"{out}/runs.csv")
    return runs[runs.metric != "train_targets_per_s"]


def readme_example(heading, page="README.md", language="python"):
    """The first code block after a heading of the docs."""
    after = (ROOT / page).read_text(encoding="utf-8").split(f"# {heading}\n")[1]
    return after.split(f"```{language}\n")[1].split("```")[0]
