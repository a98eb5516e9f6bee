"""Timing a step, and comparing the time of two encodings' steps."""

import time
from collections.abc import Callable, Sequence
from statistics import median

import torch

from bench.data.windows import Windows, shuffled_batches
from bench.training.environment import synchronise
from bench.training.trainer import Trainer, reseed

FEWEST_ROUNDS, MOST_ROUNDS = 5, 40

TimeStep = Callable[[Trainer, Windows], float]


def seconds_of(
    action: Callable[[], object],
    device: torch.device,
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    """Return how many seconds an action takes, including the work that it leaves on the device."""
    started = clock()
    action()
    synchronise(device)
    return max(clock() - started, 1e-9)


def training_seconds(trainer: Trainer, windows: Windows) -> float:
    """Take one training step on these windows, and return its time without that of batching."""
    trainer.model.train()
    batches, targets = trainer.batches(windows), max(1, windows.targets)
    return seconds_of(lambda: trainer.step(batches, targets), trainer.device, trainer.clock)


def inference_seconds(trainer: Trainer, windows: Windows) -> float:
    """Predict the targets of these windows, and return the time without that of batching."""
    trainer.model.eval()
    batches = trainer.batches(windows)

    def predict() -> None:
        with torch.no_grad(), trainer.autocast():
            for batch in batches:
                trainer.task.predict(trainer.model, batch)

    return seconds_of(predict, trainer.device, trainer.clock)


def sample_batches(trainer: Trainer) -> list[Windows]:
    """Return the windows of some training batches, which are the same for every encoding."""
    rng = reseed(0, "costs")
    windows = trainer.windows(rng)
    batches = shuffled_batches(windows, trainer.settings.batch_size, rng)
    return [windows[rows] for rows in batches[:MOST_ROUNDS]]


def time_ratio(
    time_step: TimeStep,
    trainer: Trainer,
    reference: Trainer,
    batches: Sequence[Windows],
    seconds: float,
) -> float:
    """Return the time of one trainer's step divided by the reference's, as a median over rounds.

    The two take turns, so the ratio holds while the machine's speed drifts. Rounds go on until
    they have filled `seconds`, within the limits on their number.
    """
    until = time.monotonic() + seconds
    ratios = []
    for number in range(1 + MOST_ROUNDS):
        if number > FEWEST_ROUNDS and time.monotonic() > until:
            break
        windows = batches[number % len(batches)]
        # The second of a pair finds more in the cache, so each goes first in turn.
        if number % 2:
            reference_time = time_step(reference, windows)
            own_time = time_step(trainer, windows)
        else:
            own_time = time_step(trainer, windows)
            reference_time = time_step(reference, windows)
        ratios.append(own_time / reference_time)
    return median(ratios[1:])  # the first round only warms up
