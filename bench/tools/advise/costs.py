"""What an encoding costs in one run's own model and batches, beside another."""

import time
from collections.abc import Callable
from statistics import median

import torch

from bench.data.windows import shuffled_batches
from bench.nn.torch_state import torch_state
from bench.records.spec import RunSpec
from bench.runner.environment import synchronise
from bench.runner.training import Trainer, reseed
from bench.tasks.batch import Batch
from bench.tasks.task import Task

_ROUNDS, _SECONDS = (5, 40), 5.0
"""The least and the most rounds, and the time after which the least is enough."""


def cost_ratios(task: Task, own: RunSpec, other: RunSpec, device: torch.device) -> dict[str, float]:
    """Medians over rounds in which the two take turns on one batch."""
    with torch_state(own.settings.threads):
        trainers = [Trainer.of(spec, task, device) for spec in (own, other)]
        rng = reseed(0, "costs")
        windows = trainers[0].windows(rng)
        rows = shuffled_batches(windows, own.settings.batch_size, rng)[: _ROUNDS[1]]
        batches = [trainers[0].batch(windows[each]) for each in rows]
        return {
            "training": _ratio(_train, trainers, batches),
            "inference": _ratio(_infer, trainers, batches),
        }


def _train(trainer: Trainer, batch: Batch) -> None:
    trainer.model.train()
    trainer.step(batch, max(1, len(batch.events)))


def _infer(trainer: Trainer, batch: Batch) -> None:
    trainer.model.eval()
    with torch.no_grad(), trainer.autocast():
        trainer.task.predict(trainer.model, batch)


def _ratio(
    action: Callable[[Trainer, Batch], None], trainers: list[Trainer], batches: list[Batch]
) -> float:
    def seconds(trainer: Trainer, batch: Batch) -> float:
        now = trainer.clock
        started = now()
        action(trainer, batch)
        synchronise(trainer.device)
        return max(now() - started, 1e-9)

    ratios: list[float] = []
    deadline = time.monotonic() + _SECONDS
    while len(ratios) <= _ROUNDS[0] or (len(ratios) <= _ROUNDS[1] and time.monotonic() < deadline):
        batch = batches[len(ratios) % len(batches)]
        # The second of a pair finds the batch in the cache, so each goes first in turn.
        taken = {each: seconds(each, batch) for each in trainers[:: (-1) ** len(ratios)]}
        ratios.append(taken[trainers[0]] / taken[trainers[1]])
    return median(ratios[1:])  # the first round warms up
