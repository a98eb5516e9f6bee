"""Measure the time and the memory of the live counts on generated logs.

python -m benchmarks.live_counts [MILLIONS]

The largest log has that many million events, 32 by default. Another has a tenth of the events, and
the smallest also has a tenth of the items.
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
EVENTS_EACH = 160


def generate(events: int, items: int) -> EventLog:
    """Return a synthetic log like ML-32M: 160 events a user, skewed items and three labels."""
    rng = np.random.default_rng(0)
    users = events // EVENTS_EACH
    times = rng.exponential(DAY / 4, (users, EVENTS_EACH)).astype(np.int64).cumsum(axis=1)
    times += rng.integers(800_000_000, 1_700_000_000, (users, 1))
    item = (items * rng.random(times.size, np.float32) ** 4).astype(np.int32)
    labels = rng.integers(2, size=(times.size, 3), dtype=np.uint8)
    offsets = EVENTS_EACH * np.arange(users + 1)
    return EventLog(offsets, np.zeros(users, int), item, times.ravel(), labels)


def peak_gib() -> float:
    """Return the peak resident memory of this process so far, in GiB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measure(events: int, items: int) -> dict[str, float]:
    """Return the processor time and the peak memory of the live counts on a generated log."""
    live = Live(Split.of(generate(events, items)))
    started = time.process_time()
    # The counts are computed when they are first read.
    assert len(live.shares) == len(live.item_rates) == events
    seconds = round(time.process_time() - started, 1)
    return {"events": events, "items": items, "seconds": seconds, "peak_gib": round(peak_gib(), 2)}


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(measure(events=int(sys.argv[1]), items=int(sys.argv[2]))), flush=True)
    else:
        millions = float(sys.argv[1]) if len(sys.argv) > 1 else 32.0
        most = round(1e6 * millions)
        for size in ((most // 10, ITEMS // 10), (most // 10, ITEMS), (most, ITEMS)):
            command = [sys.executable, "-m", "benchmarks.live_counts", *map(str, size)]
            subprocess.run(command, check=True)  # a process of its own has a peak of its own
