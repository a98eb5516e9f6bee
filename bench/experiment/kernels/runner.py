"""Running the suite in a process of its own, and reading its results."""

import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from bench.experiment.environment import kind_of, process_environment
from bench.experiment.kernels.plan import PASSES, Timing
from bench.plugins.identity import Code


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


@dataclass(frozen=True)
class Results:
    rows: list[dict[str, Any]]
    skipped: list[str]
    failures: list[str]


def take_timings(request: TimingRequest, on_timing: Callable[[], None]) -> Results:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "request").write_bytes(pickle.dumps(vars(request)))
        # A surrounding pytest's variables would change this one, or switch its timers off.
        inherited = process_environment(request.threads).items()
        environment = {k: v for k, v in inherited if not k.startswith("PYTEST_")} | {
            "BENCH_TIMING_REQUEST": str(folder / "request"),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        }
        command = [
            *(sys.executable, "-u", "-m", "pytest", "--pyargs", f"{__package__}.suite", "-v"),
            *("-c", str(Path(__file__).with_name("pytest.ini")), "--noconftest", "--color=no"),
            *("-p", "no:cacheprovider", "-p", "pytest_benchmark.plugin", "--assert=plain"),
            *("--benchmark-storage=storage", "--benchmark-json=times.json", "--junit-xml=ends.xml"),
        ]
        output = []
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            text=True, errors="replace",
        ) as process:  # fmt: skip
            assert process.stdout
            for line in process.stdout:
                output.append(line.strip())
                if re.search(r"\] (PASSED|FAILED|SKIPPED)", line):
                    on_timing()
        if process.returncode not in (0, 1) or not (folder / "ends.xml").exists():
            return Results([], [], [f"pytest-benchmark stopped: {' '.join(output[-5:])}"])
        ends = ElementTree.parse(folder / "ends.xml")
        times = folder / "times.json"  # absent or empty if nothing was timed
        measured = json.loads((times.exists() and times.read_text()) or "{}").get("benchmarks", [])

    def ended(how: str) -> list[str]:
        cases = zip(request.timings, ends.iter("testcase"), strict=False)
        messages = ((t, end.get("message", "")) for t, case in cases for end in case.iter(how))
        return sorted({f"{t.benchmark}, {t.implementation}: {m[:200]}" for t, m in messages})

    rows = [_row(request, each["stats"], each["extra_info"]) for each in measured]
    return Results(rows, ended("skipped"), ended("failure"))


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
