"""A time bias at length 1,024, beside `rope` under PyTorch's fused attention.

python -m benchmarks.long_windows
"""

import os
import resource
import statistics
import subprocess
import sys
import time
from dataclasses import replace

import torch

from bench import encoding_class
from bench.data.load import load
from bench.data.options import ReadOptions
from bench.records.setup import Settings
from bench.tools.kernels.cases import attention_case
from bench.tools.kernels.measure import ATTENTION_SHAPES, Case, Timing
from bench.training.environment import process_environment
from bench.training.job import origin_tasks
from bench.training.trainer import Trainer

SHAPE, ROUNDS, CPU = ATTENTION_SHAPES[-1], 30, torch.device("cpu")
KERNELS = {"rope": "torch", "hstu-bias": "c", "fade-rope": "c"}


def layer(name: str) -> Case:
    os.environ["BENCH_KERNELS"] = KERNELS[name]
    return attention_case(Timing("attention", name, SHAPE, True), encoding_class(name), CPU)


def seconds(name: str, case: Case) -> float:
    os.environ["BENCH_KERNELS"] = KERNELS[name]
    started = time.perf_counter()
    case.run()
    return time.perf_counter() - started


def compare_layers() -> None:
    cases = {name: layer(name) for name in KERNELS}
    rounds = [{name: seconds(name, case) for name, case in cases.items()} for _ in range(ROUNDS)]
    peaks = {name: float(str(case.facts["peak_mb"])) for name, case in cases.items()}
    for name in list(cases)[1:]:
        ratio = statistics.median(taken[name] / taken["rope"] for taken in rounds)
        memory = peaks[name] / peaks["rope"]
        print(f"a layer with {name}: {ratio:.2f}x the time, {memory:.2f}x the memory")


def train(task_name: str) -> None:
    settings = replace(Settings.of_profile("quick"), max_length=SHAPE[2], epochs=1)
    (task,) = origin_tasks(load("ml-1m", ReadOptions()).log, task_name, settings)
    Trainer(task, encoding_class("hstu-bias"), settings, 0, CPU).fit()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"an epoch of hstu-bias on ml-1m, {task_name}: {peak:.2f} GiB for the whole process")


def main(part: str = "") -> None:
    """Each part has a process of its own, set up as a worker's is."""
    if not part:
        for each in ("layers", "engagement", "next-item"):
            command = [sys.executable, "-m", "benchmarks.long_windows", each]
            subprocess.run(command, env=process_environment(threads=1), check=True)
    elif part == "layers":
        compare_layers()
    else:
        train(part)


if __name__ == "__main__":
    main(*sys.argv[1:])
