"""Three benchmarks of whole sweeps: python -m benchmarks.sweeps kills|jobs|added"""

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

KILLS = 20
RECORDS = 2000
COPIES = 25
"""The number of rows in each table that `make_full_folder` makes."""
PLAIN = ("--set", "backbone=plain", "--rivals", "smoothed-rates,popularity,markov")
SMALL_DATA = "amazon-2014-musical-instruments"


def start_command(*arguments: object) -> "subprocess.Popen[bytes]":
    """Start `python -m bench` with these arguments and hidden output, and return its process."""
    command = [sys.executable, "-m", "bench", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def time_command(*arguments: object) -> float:
    """Run `python -m bench` with these arguments, and return the seconds that it took."""
    started = time.perf_counter()
    process = start_command(*arguments)
    process.communicate()
    assert process.returncode == 0
    return time.perf_counter() - started


def metrics(out: Path) -> pd.DataFrame:
    """Return an output folder's `runs.csv` without the training speed, which is not repeatable."""
    return pd.read_csv(out / "runs.csv").query("metric != 'train_targets_per_s'")


def mlflow_run_count(out: Path) -> int:
    """Return the number of runs in an output folder's MLflow store."""
    client = Tracking(out, "").client
    experiment_ids = [experiment.experiment_id for experiment in client.search_experiments()]
    return len(client.search_runs(experiment_ids))


def kills(folder: Path) -> None:
    """Kill and restart a sweep at random moments, and compare it with an undisturbed sweep.

    Print whether their metrics are the same, and how many MLflow runs each has.
    """
    grid = ("--datasets", "ml-100k", "--tasks", "engagement", "--encodings", "rope,siren-rope")
    sweep = ("run", *grid, "--trials", 4, "--seeds", 3, *PLAIN)
    time_command(*sweep, "--out", folder / "calm")
    rng = random.Random(0)
    killed = 0
    for _ in range(KILLS):
        process = start_command(*sweep, "--out", folder / "killed")
        with suppress(subprocess.TimeoutExpired):
            process.wait(rng.uniform(1, 20))
        if process.poll() is None:
            killed += 1
        process.kill()
        process.communicate()
    time_command(*sweep, "--out", folder / "killed")
    time_command("report", "--wait", "--out", folder / "killed")
    counts = [mlflow_run_count(folder / "calm"), mlflow_run_count(folder / "killed")]
    same = metrics(folder / "calm").equals(metrics(folder / "killed"))
    print(f"{killed} kills; same metrics: {same}; MLflow runs, calm and killed: {counts}")


def jobs(folder: Path) -> None:
    """Run the same sweep with one job and with two, and print the speed-up."""
    sweep = ("run", "--datasets", "ml-100k", "--encodings", "rope", "--seeds", 6, *PLAIN)
    outs = [folder / "1", folder / "2"]
    one = time_command(*sweep, "--jobs", 1, "--out", outs[0])
    two = time_command(*sweep, "--jobs", 2, "--out", outs[1])
    same = metrics(outs[0]).equals(metrics(outs[1]))
    print(f"1 job {one:.0f} s, 2 jobs {two:.0f} s: {one / two:.2f}x; same metrics: {same}")
    busy = [sum(record.seconds for record in Store(out).results()) for out in outs]
    print(f"seconds inside runs, summed: {busy[0]:.0f} with 1 job, {busy[1]:.0f} with 2")
    # A thread's own time leaves out waiting, so a change here is the machine's drift.
    pace = [sum(map(training_pace, Store(out).results())) for out in outs]
    print(f"a core's own pace with 2 jobs: {pace[1] / pace[0]:.2f} of that with 1")


def training_pace(record: RunRecord) -> float:
    """Return a run's training targets per second, or 0 if the run has no such measurement."""
    pace = record.metrics.get("train_targets_per_s")
    return 0.0 if pace is None else pace


def make_full_folder(folder: Path) -> Path:
    """Make an output folder with about `RECORDS` results under `folder`, and return its path.

    It trains a few real runs, and copies their records under other names and seeds.
    """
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
    time_command("run", *sweep, "--set", "epochs=3", "--out", folder / "real")
    real = Store(folder / "real")
    store = Store(folder / "many")
    listings = real.requests()[0].listings
    for number in range(RECORDS // (len(listings) * COPIES * 5)):
        for listing in listings:
            data = replace(listing.setup.data, name=f"data-{number}", fingerprint=str(number))
            rows = {}
            for name in ("rope", *(f"copy-{copy}" for copy in range(1, COPIES))):
                rows[name] = list(_copy_runs(listing, name, data.fingerprint, real, store))
            store.add(RequestRecord([Listing(replace(listing.setup, data=data), rows=rows)]))
    return folder / "many"


def _copy_runs(
    listing: Listing, name: str, fingerprint: str, real: Store, to: Store
) -> Iterator[str]:
    """Copy a listing's `siren-rope` runs into the store `to`, and yield the copies' run ids.

    The copies get another method name and data fingerprint, and their seeds are shuffled.
    """
    run_ids = listing.rows["siren-rope"]
    for seed, run_id in enumerate(random.Random(name).sample(run_ids, len(run_ids))):
        record = real.result(run_id)
        assert record
        spec = replace(record.spec, fingerprint=fingerprint, method=name, seed=seed)
        to.add(replace(record, spec=spec, id=""))
        yield spec.run_id


def added(folder: Path) -> None:
    """Time one short run into an empty folder and into a full one, and print both medians.

    MLflow has not yet imported the full folder's results.
    """
    full = make_full_folder(folder)
    time_command("report", "--out", full)
    one_run = (
        "run",
        "--datasets",
        SMALL_DATA,
        "--tasks",
        "engagement",
        "--encodings",
        "rope",
        "--rivals",
        "none",
    )
    empty_times = []
    full_times = []
    for repeat in range(3):
        copy = shutil.copytree(full, folder / f"full-{repeat}")
        empty_times.append(time_command(*one_run, "--out", folder / f"empty-{repeat}"))
        full_times.append(time_command(*one_run, "--out", copy))
    alone = statistics.median(empty_times)
    among = statistics.median(full_times)
    print(f"one run: {alone:.1f} s in an empty folder, {among:.1f} s among {RECORDS:,} results")


BENCHMARKS = {"kills": kills, "jobs": jobs, "added": added}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        BENCHMARKS[sys.argv[1]](Path(name))
