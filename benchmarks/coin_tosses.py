"""Count how often `advise` recommends a change on logs whose labels are coin tosses.

python -m benchmarks.coin_tosses [LOGS]
"""

import sys
import tempfile

import numpy as np
import pandas as pd

import bench

USERS = 100
EVENTS_EACH = 20
ITEMS = 30
START = 1_700_000_000


def coin_tosses(seed: int) -> pd.DataFrame:
    """Return a synthetic log whose items, times and clicks are all drawn at random."""
    rng = np.random.default_rng(seed)
    size = USERS * EVENTS_EACH
    return pd.DataFrame(
        {
            "user": np.arange(USERS).repeat(EVENTS_EACH),
            "item": rng.integers(ITEMS, size=size),
            "time": START + rng.integers(60 * bench.DAY, size=size),
            "click": rng.integers(2, size=size),
        }
    )


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    logs = {f"coins-{seed}": coin_tosses(seed) for seed in range(count)}
    with tempfile.TemporaryDirectory() as out:
        advice = bench.advise(logs, tasks="engagement", out=out)
    changes = (advice.choice != advice.baseline).sum()
    rivals = sum(sentences[0].startswith("Use the rival") for sentences in advice.sentences)
    print(f"{count} synthetic logs: another encoding in {changes}, a rival in {rivals}")
