"""Whole sweeps, killed and timed: python -m benchmarks.sweeps kills|jobs|added"""

import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bench.records.records import Listing, RequestRecord, RunRecord
from bench.records.store import Store
from bench.views.tracking.store import Tracking

KILLS, RECORDS, COPIES = 20, 2000, 25
PLAIN = ("--set", "backbone=plain", "--rivals", "smoothed-rates,popularity,markov")
SMALL_DATA = "amazon-2014-musical-instruments"


def start(*arguments: object) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-m", "bench", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def timed(*arguments: object) -> float:
    started, process = time.perf_counter(), start(*arguments)
    process.communicate()
    assert process.returncode == 0
    return time.perf_counter() - started


def metrics(out: Path) -> pd.DataFrame:
    return pd.read_csv(out / "runs.csv").query("metric != 'train_targets_per_s'")


def kills(folder: Path) -> None:
    grid = ("--datasets", "ml-100k", "--tasks", "engagement", "--encodings", "rope,siren-rope")
    sweep = ("run", *grid, "--trials", 4, "--seeds", 3, *PLAIN)
    timed(*sweep, "--out", folder / "calm")
    rng, killed = random.Random(0), 0
    for _ in range(KILLS):
        process = start(*sweep, "--out", folder / "killed")
        with suppress(subprocess.TimeoutExpired):
            process.wait(rng.uniform(1, 20))
        killed += process.poll() is None
        process.kill()
        process.communicate()
    timed(*sweep, "--out", folder / "killed")
    timed("report", "--wait", "--out", folder / "killed")
    counts = []
    for out in (folder / "calm", folder / "killed"):
        client = Tracking(out, "").client
        counts.append(
            len(client.search_runs([e.experiment_id for e in client.search_experiments()]))
        )
    same = metrics(folder / "calm").equals(metrics(folder / "killed"))
    print(f"{killed} kills; same metrics: {same}; MLflow runs, calm and killed: {counts}")


def jobs(folder: Path) -> None:
    sweep = ("run", "--datasets", "ml-100k", "--encodings", "rope", "--seeds", 6, *PLAIN)
    one, two = (timed(*sweep, "--jobs", n, "--out", folder / str(n)) for n in (1, 2))
    same = metrics(folder / "1").equals(metrics(folder / "2"))
    print(f"1 job {one:.0f} s, 2 jobs {two:.0f} s: {one / two:.2f}x; same metrics: {same}")
    busy = [sum(r.seconds for r in Store(folder / n).results()) for n in "12"]
    print(f"seconds inside runs, summed: {busy[0]:.0f} with 1 job, {busy[1]:.0f} with 2")
    # A thread's own time leaves out waiting, so a change here is the machine's drift.
    pace = [sum(map(training_pace, Store(folder / n).results())) for n in "12"]
    print(f"a core's own pace with 2 jobs: {pace[1] / pace[0]:.2f} of that with 1")


def training_pace(record: RunRecord) -> float:
    return record.metrics.get("train_targets_per_s") or 0.0


def fill(folder: Path) -> Path:
    """Real records, copied under other names and seeds until there are enough."""
    sweep = (
        "--datasets",
        SMALL_DATA,
        "--encodings",
        "siren-rope",
        "--seeds",
        5,
        "--rivals",
        "none",
    )
    timed("run", *sweep, "--set", "epochs=3", "--out", folder / "real")
    real, store = Store(folder / "real"), Store(folder / "many")
    listings = real.requests()[0].listings
    for number in range(RECORDS // (len(listings) * COPIES * 5)):
        for listing in listings:
            data = replace(listing.setup.data, name=f"data-{number}", fingerprint=str(number))
            rows = {}
            for name in ("rope", *(f"copy-{copy}" for copy in range(1, COPIES))):
                rows[name] = list(_copies(listing, name, data.fingerprint, real, store))
            store.add(RequestRecord([Listing(replace(listing.setup, data=data), rows=rows)]))
    return folder / "many"


def _copies(listing: Listing, name: str, fingerprint: str, real: Store, to: Store) -> Iterator[str]:
    run_ids = listing.rows["siren-rope"]
    for seed, run_id in enumerate(random.Random(name).sample(run_ids, len(run_ids))):
        record = real.result(run_id)
        assert record
        spec = replace(record.spec, fingerprint=fingerprint, method=name, seed=seed)
        to.add(replace(record, spec=spec))
        yield spec.run_id


def added(folder: Path) -> None:
    """One short run, into an empty folder and into a full one that MLflow has yet to import."""
    full = fill(folder)
    timed("report", "--out", full)
    one_run: tuple[str, ...] = (
        "run",
        "--datasets",
        SMALL_DATA,
        "--tasks",
        "engagement",
        "--encodings",
        "rope",
    )
    one_run += ("--rivals", "none")
    empty_times, full_times = [], []
    for repeat in range(3):
        copy = shutil.copytree(full, folder / f"full-{repeat}")
        empty_times.append(timed(*one_run, "--out", folder / f"empty-{repeat}"))
        full_times.append(timed(*one_run, "--out", copy))
    alone, among = statistics.median(empty_times), statistics.median(full_times)
    print(f"one run: {alone:.1f} s in an empty folder, {among:.1f} s among {RECORDS:,} results")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        {"kills": kills, "jobs": jobs, "added": added}[sys.argv[1]](Path(name))
