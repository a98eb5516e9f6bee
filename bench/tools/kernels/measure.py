"""Planning the timings, running the suite in a process of its own, and reading its results."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from bench.errors import unknown
from bench.plugins.identity import Code
from bench.records.records import Finding
from bench.records.setup import PROTOCOL_VERSION
from bench.records.store import Store
from bench.runner.environment import describe_environment, devices_for, kind_of, process_environment
from bench.runner.options import Options
from bench.runner.request import Method, settings_for, tasks_for
from bench.storage import digest
from bench.terminal import say

TABLES = ("rotation", "attention", "step")
PASSES = ("forward", "forward+backward")
ROTATIONS = ("eager", "complex", "compiled", "fused", "copy")
ROTATION_SHAPES = ((256, 4, 50, 32), (4, 4, 1024, 128))
ATTENTION_SHAPES = ((64, 4, 50, 32), (16, 4, 200, 32), (2, 4, 1024, 32))
STEP_SHAPE = (256, 4, 50, 32)
"""The paper's: batch 256, width 128, 4 heads, length 50."""


@dataclass(frozen=True)
class Timing:
    benchmark: str
    implementation: str
    shape: tuple[int, ...]
    """(B, H, S, D)."""
    backward: bool
    dtype: str = "float32"
    task: str = ""


def plan(
    tables: Sequence[str], encodings: Sequence[str], tasks: Sequence[str], dtype: str, short: bool
) -> list[Timing]:
    """The short plan leaves out what takes minutes: compiling, long windows and whole steps."""
    for table in tables:
        if table not in TABLES:
            raise unknown("kernel table", table, TABLES)
    rows: list[tuple[str, Sequence[str], Sequence[tuple[int, ...]], str]] = []
    if "rotation" in tables:
        names = [name for name in ROTATIONS if not (short and name == "compiled")]
        shapes = ROTATION_SHAPES[: 1 if short else None]
        rows += [(f"rotation-{angles}", names, shapes, "") for angles in ("fixed", "learned")]
    if "attention" in tables:
        rows.append(("attention", encodings, ATTENTION_SHAPES[: 1 if short else None], ""))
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
    run: Callable[[], object]
    facts: dict[str, object]
    """Further columns of its row."""


@dataclass(frozen=True)
class TimingRequest:
    timings: list[Timing]
    encodings: Mapping[str, tuple[Code, dict[str, Any]]]
    """Each one's code and options."""
    device: str
    threads: int
    rounds: int
    """The fewest rounds of a timing."""
    seconds: float
    """More rounds are taken until they fill this."""


def take_timings(request: TimingRequest) -> dict[str, list[Any]]:
    """The timings' `rows`, and the reasons of those that were `skipped`, or are `failures`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "request").write_bytes(pickle.dumps(request))
        # A surrounding pytest's variables would change this one, or switch its timers off.
        inherited = process_environment(request.threads).items()
        variables = {k: v for k, v in inherited if not k.startswith("PYTEST_")} | {
            "BENCH_TIMING_REQUEST": str(folder / "request"),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        }
        command = [
            *(sys.executable, "-m", "pytest", "--pyargs", f"{__package__}.suite", "--capture=no"),
            *("-c", str(Path(__file__).with_name("pytest.ini")), "--noconftest", "--color=no"),
            *("-p", "no:cacheprovider", "-p", "pytest_benchmark.plugin", "--assert=plain"),
            *("--benchmark-storage=storage", "--benchmark-json=times.json"),
        ]
        ended = subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=False)
        if ended.returncode:
            last_words = (ended.stdout + ended.stderr).decode(errors="replace").strip()[-300:]
            return {"rows": [], "skipped": [], "failures": [f"The timings stopped: {last_words}"]}
        measured = json.loads((folder / "times.json").read_bytes())["benchmarks"]
    results: dict[str, list[Any]] = {"rows": [], "skipped": [], "failures": []}
    for benchmark in measured:
        facts = benchmark["extra_info"]
        if "untimed" not in facts:
            results["rows"].append(_row(request, benchmark["stats"], facts))
        elif facts["reason"] not in results[facts["untimed"]]:
            results[facts["untimed"]].append(facts["reason"])
    return results


def _row(request: TimingRequest, stats: dict[str, Any], facts: dict[str, Any]) -> dict[str, Any]:
    timing = request.timings[facts.pop("number")]
    if "bytes" in facts:
        facts["gb_per_s"] = facts.pop("bytes") / stats["median"] / 1e9
    return {
        "benchmark": timing.benchmark,
        "implementation": timing.implementation,
        "shape": "x".join(map(str, timing.shape)),
        "dtype": timing.dtype,
        "device": kind_of(request.device),
        "pass": PASSES[timing.backward],
        "median_ms": 1e3 * stats["median"],
        "iqr_ms": 1e3 * stats["iqr"],
        "tokens_per_s": timing.shape[0] * timing.shape[2] / stats["median"],
        "task": timing.task,
        "threads": request.threads,
        "rounds": stats["rounds"],
        **facts,
    }


def time_kernels(
    options: Options,
    encodings: Sequence[Method],
    store: Store,
    tables: Sequence[str] = (),
    short: bool = False,
    reuse: bool = False,
    rounds: int | None = None,
) -> Finding:
    """With `reuse`, the same timings already taken on such a machine are not taken again."""
    settings = settings_for(options)
    device = devices_for(options.device)[0]
    # The timings run in a process of their own, which cannot have a notebook's classes.
    encodings = [method for method in encodings if method.code.portable]
    names = [method.name for method in encodings]
    timings = plan(tables or TABLES, names, tasks_for(options), settings.precision, short)
    environment = describe_environment(torch.device(device))
    codes = {method.name: (method.code.identity, method.options) for method in encodings}
    key = digest(PROTOCOL_VERSION, list(map(asdict, timings)), codes, environment, settings.threads)
    if not timings:
        return Finding(key, "kernels", {"rows": [], "failures": [], "environment": environment})
    earlier = store.finding(f"kernels-{key}")
    if reuse and earlier and not earlier.content["failures"]:
        return earlier

    request = TimingRequest(
        timings,
        {method.name: (method.code, dict(method.options)) for method in encodings},
        device,
        settings.threads,
        rounds=rounds or (3 if short else 5),
        seconds=0.05 if short else 0.7,
    )
    say(f"Timing {len(timings)} kernels. Keep the machine quiet meanwhile.")
    results = take_timings(request)
    for reason in results["skipped"]:
        say(f"Not timed: {reason}")
    finding = Finding(f"kernels-{key}", "kernels", {"environment": environment, **results})
    store.add(finding)
    return finding
