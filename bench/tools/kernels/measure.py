"""Planning the timings, running the suite in a process of its own, and reading its results."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from bench.errors import unknown
from bench.plugins.identity import Code
from bench.records.findings import KernelTiming, KernelTimings
from bench.records.setup import PROTOCOL_VERSION, Settings
from bench.records.store import Store
from bench.storage import digest
from bench.sweep.request import Method
from bench.terminal import say
from bench.training.environment import describe_environment, kind_of, process_environment

TABLES = ("rotation", "attention", "step")
ROTATIONS = ("eager", "complex", "compiled", "fused", "copy")
ROTATION_SHAPES = ((256, 4, 50, 32), (4, 4, 1024, 128))
ATTENTION_SHAPES = ((64, 4, 50, 32), (16, 4, 200, 32), (2, 4, 1024, 32))
STEP_SHAPE = (256, 4, 50, 32)
"""The shape of the `paper` profile's model: batch 256, 4 heads, length 50 and width 128."""


@dataclass(frozen=True)
class Timing:
    """The description of one measurement: what is timed, at which shape, and in which passes."""

    benchmark: str
    implementation: str
    shape: tuple[int, ...]
    """The batch size, the number of heads, the sequence length and the width of a head."""
    backward: bool
    dtype: str = "float32"
    task: str = ""


def plan(
    tables: Sequence[str], encodings: Sequence[str], tasks: Sequence[str], dtype: str, short: bool
) -> list[Timing]:
    """Return the timings that make up the chosen kernel tables.

    A short plan leaves out what takes minutes: compiling, long windows, and whole steps unless
    `step` is the only table.
    """
    for table in tables:
        if table not in TABLES:
            raise unknown("kernel table", table, TABLES)
    rows: list[tuple[str, Sequence[str], Sequence[tuple[int, ...]], str]] = []
    if "rotation" in tables:
        names = [name for name in ROTATIONS if not (short and name == "compiled")]
        shapes = ROTATION_SHAPES[:1] if short else ROTATION_SHAPES
        rows += [(f"rotation-{angles}", names, shapes, "") for angles in ("fixed", "learned")]
    if "attention" in tables:
        rows.append(
            ("attention", encodings, ATTENTION_SHAPES[:1] if short else ATTENTION_SHAPES, "")
        )
    if "step" in tables and not (short and len(tables) > 1):
        rows += [("step", encodings, [STEP_SHAPE], task) for task in tasks]
    return [
        Timing(benchmark, name, shape, backward, dtype, task)
        for benchmark, names, shapes, task in rows
        for shape in shapes
        for backward in (False, True)
        for name in names
    ]


@dataclass(frozen=True)
class Case:
    """A function that is ready to be timed, and what is known about it beforehand."""

    run: Callable[[], object]
    facts: dict[str, object]
    """Values for further columns of the timing's row, such as the peak memory."""


@dataclass(frozen=True)
class TimingRequest:
    """All that the timing process needs to know. It is sent to that process as a pickle."""

    timings: list[Timing]
    encodings: Mapping[str, tuple[Code, dict[str, Any]]]
    """Each encoding's code and options, by name."""
    device: str
    threads: int
    rounds: int
    """The least number of rounds in a timing."""
    seconds: float
    """The time that a timing's rounds should fill. A fast case gets more rounds."""


def take_timings(request: TimingRequest, empty: KernelTimings) -> KernelTimings:
    """Take the timings in a separate process, and return a copy of `empty` that holds them."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ended = _run_suite(request, folder)
        if ended.returncode:
            last_words = (ended.stdout + ended.stderr).decode(errors="replace").strip()[-300:]
            return replace(empty, failures=[f"The timings stopped: {last_words}"])
        measured = json.loads((folder / "times.json").read_bytes())["benchmarks"]
    rows = []
    reasons: dict[str, set[str]] = {"skipped": set(), "failures": set()}
    for benchmark in measured:
        facts = benchmark["extra_info"]
        if "untimed" in facts:
            reasons[facts["untimed"]].add(facts["reason"])
        else:
            rows.append(_row(request, benchmark["stats"], facts))
    return replace(
        empty, rows=rows, skipped=sorted(reasons["skipped"]), failures=sorted(reasons["failures"])
    )


def _run_suite(request: TimingRequest, folder: Path) -> subprocess.CompletedProcess[bytes]:
    """Run the pytest-benchmark suite in a subprocess, which writes `times.json` into `folder`."""
    (folder / "request").write_bytes(pickle.dumps(request))
    # A surrounding pytest's variables would change this one, or switch its timers off.
    inherited = process_environment(request.threads)
    variables = {key: value for key, value in inherited.items() if not key.startswith("PYTEST_")}
    variables |= {
        "BENCH_TIMING_REQUEST": str(folder / "request"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
    }
    command = [sys.executable, "-m", "pytest", "--pyargs", f"{__package__}.suite", "--capture=no"]
    command += ["-c", str(Path(__file__).with_name("pytest.ini")), "--noconftest", "--color=no"]
    command += ["-p", "no:cacheprovider", "-p", "pytest_benchmark.plugin", "--assert=plain"]
    command += ["--benchmark-storage=storage", "--benchmark-json=times.json"]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=False)


def _row(request: TimingRequest, stats: dict[str, Any], facts: dict[str, Any]) -> KernelTiming:
    """Return one timing, from pytest-benchmark's statistics and the facts that its case noted."""
    timing = request.timings[facts.pop("number")]
    if "bytes" in facts:
        facts["gb_per_s"] = facts.pop("bytes") / stats["median"] / 1e9
    batch, _, length, _ = timing.shape
    return KernelTiming(
        benchmark=timing.benchmark,
        implementation=timing.implementation,
        shape="x".join(map(str, timing.shape)),
        dtype=timing.dtype,
        device=kind_of(request.device),
        passes="forward+backward" if timing.backward else "forward",
        median_ms=1e3 * stats["median"],
        iqr_ms=1e3 * stats["iqr"],
        tokens_per_s=batch * length / stats["median"],
        task=timing.task,
        threads=request.threads,
        rounds=stats["rounds"],
        **facts,
    )


def timing_request(
    encodings: Sequence[Method],
    tasks: Sequence[str],
    settings: Settings,
    device: str,
    tables: Sequence[str] = TABLES,
    short: bool = False,
    rounds: int | None = None,
) -> TimingRequest:
    """Return the request to time these encodings for these kernel tables."""
    # The timings run in a process of their own, which cannot have a notebook's classes.
    portable = {method.name: method for method in encodings if method.code.portable}
    return TimingRequest(
        timings=plan(tables, list(portable), tasks, settings.precision, short),
        encodings={name: (method.code, dict(method.options)) for name, method in portable.items()},
        device=device,
        threads=settings.threads,
        rounds=rounds or (3 if short else 5),
        seconds=0.05 if short else 0.7,
    )


def time_kernels(request: TimingRequest, store: Store, reuse: bool = False) -> KernelTimings:
    """Take the timings, store them and return them.

    With `reuse`, stored timings of the same code, kernels and machine are returned instead.
    """
    environment = describe_environment(torch.device(request.device))
    codes = {name: (code.identity, options) for name, (code, options) in request.encodings.items()}
    timings = list(map(asdict, request.timings))
    key = digest(PROTOCOL_VERSION, timings, codes, environment, request.threads)
    empty = KernelTimings(id=f"kernels-{key}", environment=environment)
    if not timings:
        return empty
    earlier = store.finding(KernelTimings, empty.id)
    if reuse and earlier and not earlier.failures:
        return earlier

    say(f"Timing {len(timings)} kernels. Keep the machine quiet meanwhile.")
    finding = take_timings(request, empty)
    for reason in finding.skipped:
        say(f"Not timed: {reason}")
    store.add(finding)
    return finding
