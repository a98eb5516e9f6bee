"""The pytest-benchmark suite. `runner` starts it, and `BENCH_TIMING_REQUEST` names its request.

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

from bench.defaults import DEFAULT_BASELINE
from bench.errors import NotApplicable
from bench.experiment.environment import synchronise
from bench.experiment.kernels.case import Case
from bench.experiment.kernels.model_cases import attention_case, step_case
from bench.experiment.kernels.plan import Timing
from bench.experiment.kernels.rotation_cases import rotation_case
from bench.model.registry import ENCODINGS
from bench.plugins.loading import load_texts
from bench.plugins.watchdog import watched

REQUEST: dict[str, Any] = pickle.loads(Path(os.environ["BENCH_TIMING_REQUEST"]).read_bytes())
DEVICE = torch.device(REQUEST["device"])
REFERENCES = {"rotation-fixed": "copy", "rotation-learned": "copy", "step": DEFAULT_BASELINE}


def build(timing: Timing) -> Case:
    torch.manual_seed(0)
    if timing.benchmark.startswith("rotation"):
        return rotation_case(timing, DEVICE)
    _, options = REQUEST["encodings"].get(timing.implementation, (None, {}))
    cls = ENCODINGS.get(timing.implementation)
    make_case = attention_case if timing.benchmark == "attention" else step_case
    return make_case(timing, partial(cls, **options), DEVICE)


build_reference = lru_cache(maxsize=1)(build)


def seconds(case: Case) -> float:
    started = time.perf_counter()
    case.run()
    synchronise(DEVICE)
    return time.perf_counter() - started


@pytest.mark.parametrize("number", range(len(REQUEST["timings"])))
def test_timing(benchmark: Any, number: int) -> None:
    timing: Timing = REQUEST["timings"][number]
    code, _ = REQUEST["encodings"].get(timing.implementation, (None, {}))
    if code:
        load_texts(code.modules)
    with watched(code.files if code else ()):
        take_timing(benchmark, timing, number)


def take_timing(benchmark: Any, timing: Timing, number: int) -> None:
    torch.set_num_threads(REQUEST["threads"])
    torch.set_flush_denormal(True)
    started = time.perf_counter()
    try:
        case = build(timing)
    except NotApplicable as reason:
        pytest.skip(str(reason))
    except torch._dynamo.exc.BackendCompilerFailed:
        pytest.skip("torch.compile does not work on this machine")
    facts = {**case.facts, "number": number, "set_up_s": time.perf_counter() - started}

    name = REFERENCES.get(timing.benchmark)
    reference = build_reference(replace(timing, implementation=name)) if name else None
    reference_seconds: list[float] = []

    def take_turn() -> None:
        if reference:
            reference_seconds.append(seconds(reference))

    take_turn()
    rounds = min(200, max(REQUEST["rounds"], round(REQUEST["seconds"] / seconds(case))))
    benchmark.pedantic(partial(seconds, case), setup=take_turn, rounds=rounds, warmup_rounds=1)
    if reference:
        pairs = zip(benchmark.stats.stats.data, reference_seconds[-rounds:], strict=True)
        facts |= {"reference": name, "ratio": statistics.median(a / b for a, b in pairs)}
        if "parameters" in facts:
            facts["reference_parameters"] = reference.facts["parameters"]
    benchmark.extra_info.update(facts)
