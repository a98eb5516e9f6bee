"""Whole sweeps, killed and timed: python -m benchmarks.sweeps kills|jobs|report"""

import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bench.experiment.records import RecordStore, RunRecord
from bench.report.tracking.store import Tracking

KILLS, RECORDS = 20, 2000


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
    sweep = ("run", *grid, "--trials", 4, "--seeds", 3)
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
    counts = []
    for out in (folder / "calm", folder / "killed"):
        client = Tracking(out, "").client
        counts.append(
            len(client.search_runs([e.experiment_id for e in client.search_experiments()]))
        )
    same = metrics(folder / "calm").equals(metrics(folder / "killed"))
    print(f"{killed} kills; same metrics: {same}; MLflow runs, calm and killed: {counts}")


def jobs(folder: Path) -> None:
    sweep = ("run", "--datasets", "ml-100k", "--encodings", "rope", "--seeds", 6)
    one, two = (timed(*sweep, "--jobs", n, "--out", folder / str(n)) for n in (1, 2))
    same = metrics(folder / "1").equals(metrics(folder / "2"))
    print(f"1 job {one:.0f} s, 2 jobs {two:.0f} s: {one / two:.2f}x; same metrics: {same}")
    busy = [sum(r.seconds for r in RecordStore(folder / n).finals()) for n in "12"]
    print(f"seconds inside runs, summed: {busy[0]:.0f} with 1 job, {busy[1]:.0f} with 2")
    # A thread's own time leaves out waiting, so a change here is the machine's drift.
    pace = [sum(map(training_pace, RecordStore(folder / n).finals())) for n in "12"]
    print(f"a core's own pace with 2 jobs: {pace[1] / pace[0]:.2f} of that with 1")


def training_pace(record: RunRecord) -> float:
    return record.metrics.get("train_targets_per_s") or 0.0


def report(folder: Path) -> None:
    """Real records, copied under other names and seeds until there are enough."""
    sweep = ("--datasets", "amazon-2014-musical-instruments", "--encodings", "siren-rope")
    timed("run", *sweep, "--seeds", 5, "--out", folder / "real")
    real = [record for record in RecordStore(folder / "real").finals() if not record.spec.trivial]
    store = RecordStore(out := folder / "many")
    for number in range(RECORDS):
        record, copy = real[number % 10], number // 10
        name = f"copy-{copy % 25}" if copy % 25 else "rope"
        seed = (record.spec.seed + copy) % 5
        spec = replace(record.spec, dataset=f"data-{copy // 25}", fingerprint=str(copy // 25))
        spec = replace(spec, encoding=name, seed=seed)
        store.add(replace(record, run_id=spec.run_id, spec=spec))

    started, ui = time.perf_counter(), start("ui", "--out", out, "--port", 5917)
    assert ui.stdout and ui.stdout.readline()
    print(f"ui shows its links after {time.perf_counter() - started:.0f} s")
    ui.kill()
    ui.communicate()
    print(f"report, with the first MLflow import: {timed('report', '--out', out):.0f} s")
    print(f"report again: {timed('report', '--out', out):.0f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        {"kills": kills, "jobs": jobs, "report": report}[sys.argv[1]](Path(name))
