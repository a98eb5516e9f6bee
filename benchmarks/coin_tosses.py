"""How often `advise` recommends a change where labels are coin tosses.

python -m benchmarks.coin_tosses [LOGS]
"""

import sys
import tempfile

import numpy as np
import pandas as pd

import bench

USERS, EVENTS_EACH, ITEMS, START = 100, 20, 30, 1_700_000_000


def coin_tosses(seed: int) -> pd.DataFrame:
    rng, size = np.random.default_rng(seed), USERS * EVENTS_EACH
    return pd.DataFrame(
        {
            "user": np.arange(USERS).repeat(EVENTS_EACH),
            "item": rng.integers(ITEMS, size=size),
            "time": START + rng.integers(60 * bench.DAY, size=size),
            "click": rng.integers(2, size=size),
        }
    )


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 20
    logs = {f"coins-{seed}": coin_tosses(seed) for seed in range(count)}
    with tempfile.TemporaryDirectory() as out:
        advice = bench.advise(logs, tasks="engagement", out=out)
    changes = (advice.choice != advice.baseline).sum()
    rivals = sum(sentences[0].startswith("Use the rival") for sentences in advice.sentences)
    print(f"{count} synthetic logs: another encoding in {changes}, a rival in {rivals}")
