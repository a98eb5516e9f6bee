"""Training speed on ml-100k against an earlier commit: python -m benchmarks.training [COMMIT]

Each version trains in a process of its own, and they take turns by the epoch, so that the machine's
drift meets them alike.
"""

import io
import statistics
import subprocess
import sys
import tarfile
import tempfile
from contextlib import ExitStack
from itertools import product
from pathlib import Path

from bench.experiment.environment import process_environment

RELEASE = "33dc5b7"
ENCODINGS, TASKS, ROUNDS = ("rope", "siren-rope", "hstu-bias"), ("engagement", "next-item"), 5
ROOT = Path(__file__).parent.parent

# Written against what both versions have. Each line in is a task and an encoding.
_TRAINER = """
import functools, sys, time, torch
from bench import encoding_class
from bench.data.load import load
from bench.data.options import ReadOptions
from bench.data.split import Split
from bench.experiment.training import TASK_CLASSES, Settings, Trainer

split, settings = Split.of(load("ml-100k", ReadOptions()).log), Settings()
if sys.argv[1] == "strong":
    split, settings = split.hiding_ties(), Settings.of_profile("quick")

@functools.cache
def trainer(task, encoding):
    task = TASK_CLASSES[task](split)
    made = Trainer(task, encoding_class(encoding), settings, 0, torch.device("cpu"))
    next(made.steps())
    return made

for line in sys.stdin:
    own, started = trainer(*line.split()), time.thread_time()
    own.train_epoch()
    print(time.thread_time() - started, flush=True)
"""


def start(folder: Path, backbone: str) -> "subprocess.Popen[str]":
    command = [sys.executable, "-c", _TRAINER, backbone]
    environment = process_environment(threads=1) | {"PYTHONPATH": str(folder)}
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, cwd=folder, env=environment, stdin=pipe, stdout=pipe, text=True
    )


def epoch_seconds(process: "subprocess.Popen[str]", task: str, encoding: str) -> float:
    assert process.stdin and process.stdout
    print(task, encoding, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def main(commit: str = RELEASE) -> None:
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True)
    speed_ups, costs = [], []
    with tempfile.TemporaryDirectory() as earlier, ExitStack() as stack:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(earlier, filter="data")
        versions = (Path(earlier), "plain"), (ROOT, "plain"), (ROOT, "strong")
        processes = [stack.enter_context(start(*version)) for version in versions]
        for task, encoding in product(TASKS, ENCODINGS):
            rounds = [[epoch_seconds(p, task, encoding) for p in processes] for _ in range(ROUNDS)]
            speed_ups.append(statistics.median(then / plain for then, plain, _ in rounds))
            costs.append(statistics.median(strong / plain for _, plain, strong in rounds))
            print(
                f"{task}, {encoding}: {speed_ups[-1]:.2f}x as fast as {commit}; "
                f"strong costs {costs[-1]:.2f}x plain",
                flush=True,
            )
    speed_up, cost = map(statistics.geometric_mean, (speed_ups, costs))
    print(f"geometric mean: {speed_up:.2f}x as fast as {commit}; strong costs {cost:.2f}x plain")


if __name__ == "__main__":
    main(*sys.argv[1:])
