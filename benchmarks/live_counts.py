"""Time and memory of the live counts on generated logs: python -m benchmarks.live_counts [MILLIONS]

It takes that many events (32 by default), then a tenth of them, then a tenth of the items.
"""

import json
import resource
import subprocess
import sys
import time

import numpy as np

from bench.clock import DAY
from bench.data.events import EventLog
from bench.data.live import Live
from bench.data.split import Split

ITEMS = 85_000


def generate(events: int, items: int) -> EventLog:
    """Synthetic, shaped like ML-32M: 160 events a user, skewed items, and three labels."""
    rng, users = np.random.default_rng(0), events // 160
    times = rng.exponential(DAY / 4, (users, 160)).astype(np.int64).cumsum(axis=1)
    times += rng.integers(800_000_000, 1_700_000_000, (users, 1))
    item = (items * rng.random(times.size, np.float32) ** 4).astype(np.int32)
    labels = rng.integers(2, size=(times.size, 3), dtype=np.uint8)
    return EventLog(160 * np.arange(users + 1), np.zeros(users, int), item, times.ravel(), labels)


def peak_gib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measure(events: int, items: int) -> dict[str, float]:
    live = Live(Split.of(generate(events, items)))
    started = time.process_time()
    assert len(live.shares) == len(live.item_rates) == events
    seconds = round(time.process_time() - started, 1)
    return {"events": events, "items": items, "seconds": seconds, "peak_gib": round(peak_gib(), 2)}


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(measure(*map(int, sys.argv[1:]))), flush=True)
    else:
        most = round(1e6 * float(next(iter(sys.argv[1:]), 32)))
        for size in ((most // 10, ITEMS // 10), (most // 10, ITEMS), (most, ITEMS)):
            command = [sys.executable, "-m", "benchmarks.live_counts", *map(str, size)]
            subprocess.run(command, check=True)  # a process of its own has a peak of its own
