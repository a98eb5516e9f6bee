"""The pytest-benchmark suite. `measure` starts it, and `BENCH_TIMING_REQUEST` names its request.

Rotations and steps take turns with their reference (`copy`, and the baseline), round by round. The
median ratio of neighbouring rounds then holds even while the machine's speed drifts.
"""

import os
import pickle
import statistics
import time
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import pytest
import torch
import torch._dynamo

from bench.defaults import DEFAULT_BASELINE
from bench.errors import NotApplicable, describe
from bench.plugins.deadline import SLOW, deadline, enforce_deadlines, exit_with
from bench.plugins.encodings import ENCODINGS
from bench.plugins.loading import load_texts
from bench.tools.kernels.cases import attention_case, rotation_case, step_case
from bench.tools.kernels.measure import Case, Timing, TimingRequest
from bench.training.timing import seconds_of

REQUEST: TimingRequest = pickle.loads(Path(os.environ["BENCH_TIMING_REQUEST"]).read_bytes())
DEVICE = torch.device(REQUEST.device)
REFERENCES = {"rotation-fixed": "copy", "rotation-learned": "copy", "step": DEFAULT_BASELINE}
"""The implementation that each benchmark's cases are compared with, round by round."""

enforce_deadlines(exit_with)


def build(timing: Timing) -> Case:
    """Build and check the case for a timing, from a fixed random seed."""
    torch.manual_seed(0)
    if timing.benchmark.startswith("rotation"):
        return rotation_case(timing, DEVICE)
    _, options = REQUEST.encodings.get(timing.implementation, (None, {}))
    cls = ENCODINGS.get(timing.implementation)
    make_case = attention_case if timing.benchmark == "attention" else step_case
    return make_case(timing, partial(cls, **options), DEVICE)


build_reference = lru_cache(maxsize=1)(build)


def seconds(case: Case) -> float:
    """Run a case once, and return the seconds that it took."""
    return seconds_of(case.run, DEVICE)


@pytest.mark.parametrize("number", range(len(REQUEST.timings)))
def test_timing(benchmark: Any, number: int) -> None:
    """Take one of the request's timings.

    If the case cannot be timed, write the reason into pytest-benchmark's JSON instead.
    """
    timing = REQUEST.timings[number]
    code, _ = REQUEST.encodings.get(timing.implementation, (None, {}))
    try:
        load_texts(code.modules if code else ())
        with deadline(SLOW, code.files if code else ()):
            take_timing(benchmark, timing, number)
        return
    except NotApplicable as reason:
        kind, why = "skipped", str(reason)
    except torch._dynamo.exc.BackendCompilerFailed:
        kind, why = "skipped", "torch.compile does not work on this machine"
    except (Exception, SystemExit) as error:
        kind, why = "failures", describe(error)
    title = f"{timing.benchmark}, {timing.implementation}"
    benchmark.extra_info.update(untimed=kind, reason=f"{title}: {why}")
    benchmark.pedantic(lambda: None)  # the JSON lists only what has a time


def take_timing(benchmark: Any, timing: Timing, number: int) -> None:
    """Time one case, and add its facts to the benchmark's `extra_info`.

    A case with a reference alternates with that reference, and the median ratio of their times is
    added too.
    """
    torch.set_num_threads(REQUEST.threads)
    torch.set_flush_denormal(True)
    started = time.perf_counter()
    case = build(timing)
    facts = {**case.facts, "number": number, "set_up_s": time.perf_counter() - started}

    name = REFERENCES.get(timing.benchmark)
    reference = build_reference(replace(timing, implementation=name)) if name else None
    reference_seconds: list[float] = []

    def take_turn() -> None:
        if reference:
            reference_seconds.append(seconds(reference))

    take_turn()
    rounds = min(200, max(REQUEST.rounds, round(REQUEST.seconds / seconds(case))))
    benchmark.pedantic(partial(seconds, case), setup=take_turn, rounds=rounds, warmup_rounds=1)
    if reference:
        pairs = zip(benchmark.stats.stats.data, reference_seconds[-rounds:], strict=True)
        facts |= {"reference": name, "ratio": statistics.median(a / b for a, b in pairs)}
        if "parameters" in facts:
            facts["reference_parameters"] = reference.facts["parameters"]
    benchmark.extra_info.update(facts)
