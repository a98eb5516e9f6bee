"""Read, audit, split and window a generated log: python -m benchmarks.scale [MILLIONS ...]

Each size is read as one CSV, and as 100 Parquet shards.
"""

import json
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from bench.data.load import load
from bench.data.options import ReadOptions
from bench.data.split import Split
from bench.data.windows import evaluation_windows, training_windows
from bench.tools.audit import audit_of

CHUNK = 400_000
"""The number of events that are generated at once."""
SHARDS = 100


def generate(path: Path, events: int) -> None:
    """Write a synthetic log like ML-32M as a CSV file, in whole chunks of events.

    The rows are in no order. The log has skewed items and sessions, and a quarter of its events are
    tied in time.
    """
    rng = np.random.default_rng(0)
    users = events // 160
    with path.open("wb") as stream:
        for start in range(0, events, CHUNK):
            session = rng.integers(CHUNK // 8, size=CHUNK)
            began = rng.integers(800_000_000, 1_700_000_000, CHUNK // 8)[session]
            columns = {
                "userId": rng.integers(users, size=CHUNK // 8)[session],
                "movieId": (85_000 * rng.uniform(size=CHUNK) ** 4).astype(int),
                "rating": rng.integers(1, 11, CHUNK) / 2,
                "timestamp": began + 20 * rng.integers(12, size=CHUNK),
            }
            options = pyarrow.csv.WriteOptions(include_header=start == 0)
            pyarrow.csv.write_csv(pa.table(columns), stream, options)


def shard(path: Path, folder: Path) -> None:
    """Copy a CSV file into a new folder as `SHARDS` Parquet files."""
    table = pyarrow.csv.read_csv(path)
    size = math.ceil(len(table) / SHARDS)
    folder.mkdir()
    for number in range(SHARDS):
        part = table.slice(number * size, size)
        pyarrow.parquet.write_table(part, folder / f"part-{number:03}.parquet")


def measure(path: Path) -> dict[str, object]:
    """Return the seconds to read, split, audit and reopen a log, and the peak memory in GiB."""
    marks = [time.perf_counter()]
    data = load(path, ReadOptions(min_events=5))
    log = data.log
    marks.append(time.perf_counter())
    split = Split.of(log)
    training_windows(split, 1, 50, np.random.default_rng(0))
    for part in ("valid", "test"):
        evaluation_windows(split, part, 1, 50)
    marks.append(time.perf_counter())
    audit_of(data, split)
    marks.append(time.perf_counter())
    load(path, ReadOptions(min_events=5))
    marks.append(time.perf_counter())
    stages = ("read_s", "split_and_window_s", "audit_s", "reopen_s")
    return {
        "form": "Parquet shards" if path.is_dir() else "CSV",
        "events": len(log),
        **dict(zip(stages, np.diff(marks).round(2).tolist(), strict=True)),
        "total_s": round(marks[3] - marks[0], 1),
        "peak_gib": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2),
    }


def main(arguments: list[str]) -> None:
    """Generate and measure a log of each size, which the arguments give in millions of events.

    The script calls itself with `--shard` and `--measure`, to run each step in a new process.
    """
    if arguments[:1] == ["--measure"]:
        print(json.dumps(measure(Path(arguments[1]))))
        return
    if arguments[:1] == ["--shard"]:
        shard(*map(Path, arguments[1:]))
        return
    sizes = arguments if arguments else ["3.2", "32"]
    for millions in sizes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "log.csv")
            generate(path, round(float(millions) * 1e6))
            # A child's peak memory starts from its parent's, so the parent stays small.
            shards = Path(folder, "shards")
            for step in (["--shard", path, shards], ["--measure", path], ["--measure", shards]):
                command = [sys.executable, "-m", "benchmarks.scale", *map(str, step)]
                subprocess.run(command, env=os.environ | {"BENCH_CACHE": folder}, check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
