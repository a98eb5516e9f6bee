"""An encoding's time over the baseline's, from steps in which the two take turns."""

import time
from collections.abc import Callable
from statistics import median

import torch

from bench.data.windows import Windows, shuffled_batches
from bench.errors import describe
from bench.nn.torch_state import torch_state
from bench.plugins.deadline import SLOW, deadline
from bench.records.records import Finding
from bench.records.setup import RunSpec
from bench.results.folder import OutputFolder
from bench.results.leaderboard import Leaderboard
from bench.results.overall import Overall
from bench.runner.environment import synchronise
from bench.runner.job import origin_tasks
from bench.runner.request import Request, TableRequest
from bench.runner.training import Trainer, reseed
from bench.tasks.batch import Batch
from bench.tasks.task import Task
from bench.terminal import say

_ROUNDS, _SECONDS = (5, 40), 5.0
"""The least and the most rounds, and the time after which the least is enough."""
_SECONDS_AMONG_MANY = 0.5

Asked = tuple[Leaderboard, Request, TableRequest]


def cost_ratios(
    task: Task, leader: RunSpec, other: RunSpec, device: torch.device
) -> dict[str, float]:
    """Medians over rounds in which the two take turns on one batch."""
    with torch_state(leader.settings.threads):
        trainers = [Trainer.of(spec, task, device) for spec in (leader, other)]
        batches = _batches(trainers[0])
        actions = {"training": _train, "inference": _infer}
        return {kind: _ratio(step, trainers, batches, _SECONDS) for kind, step in actions.items()}


def time_for_overall(ranking: Overall, asked: list[Asked], folder: OutputFolder) -> None:
    """Stores the training costs that a ranking of several logs lacks."""
    if len(ranking.boards) < 2 or not asked:
        return
    board, request, table = asked[0]
    baseline = board.row(board.baseline)
    untimed = {entry.method for entry in ranking.standings if entry.is_complete}
    untimed -= {board.baseline, *ranking.costs}
    methods = [method for method in table.encodings if method.name in untimed]
    if not methods or not baseline or baseline.is_rival or time.monotonic() > request.deadline:
        return
    say(f"Timing {len(methods)} encodings beside {board.baseline}, at {board.name.task}.")
    folder.tracker.wait()  # timings need a quiet machine
    reference, device = baseline.finished[0].spec, request.local_device
    task = origin_tasks(table.data.log, reference.task, reference.settings)[-1]
    with torch_state(reference.settings.threads):
        other = Trainer.of(reference, task, device)
        batches = _batches(other)
        for method in methods:
            row = board.row(method.name)
            assert row
            try:
                with deadline(SLOW, method.code.files):
                    trainer = Trainer.of(row.finished[0].spec, task, device)
                    ratio = _ratio(_train, [trainer, other], batches, _SECONDS_AMONG_MANY)
            except Exception as error:  # a plug-in's fault costs only its own figure
                say(f"{method.name} could not be timed ({describe(error)}).")
                continue
            content = {"variant": row.variant, "reference": baseline.variant, "training": ratio}
            folder.store.add(Finding(f"cost-{row.variant}-{baseline.variant}", "cost", content))


def _batches(trainer: Trainer) -> list[Windows]:
    rng = reseed(0, "costs")
    windows = trainer.windows(rng)
    rows = shuffled_batches(windows, trainer.settings.batch_size, rng)[: _ROUNDS[1]]
    return [windows[chosen] for chosen in rows]


def _train(trainer: Trainer, batches: list[Batch]) -> None:
    trainer.model.train()
    trainer.step(batches, max(1, sum(len(batch.events) for batch in batches)))


def _infer(trainer: Trainer, batches: list[Batch]) -> None:
    trainer.model.eval()
    with torch.no_grad(), trainer.autocast():
        for batch in batches:
            trainer.task.predict(trainer.model, batch)


def _ratio(
    action: Callable[[Trainer, list[Batch]], None],
    trainers: list[Trainer],
    batches: list[Windows],
    seconds: float,
) -> float:
    """Return the median of the first trainer's time for an action over the second's."""

    def timed(trainer: Trainer, windows: Windows) -> float:
        trainer.model.train()  # a batch for training has all that inference needs too
        inputs, now = trainer.batches(windows), trainer.clock
        started = now()
        action(trainer, inputs)
        synchronise(trainer.device)
        return max(now() - started, 1e-9)

    ratios: list[float] = []
    until = time.monotonic() + seconds
    while len(ratios) <= _ROUNDS[0] or (len(ratios) <= _ROUNDS[1] and time.monotonic() < until):
        windows = batches[len(ratios) % len(batches)]
        # The second of a pair finds more in the cache, so each goes first in turn.
        in_turn = reversed(trainers) if len(ratios) % 2 else trainers
        taken = {trainer: timed(trainer, windows) for trainer in in_turn}
        ratios.append(taken[trainers[0]] / taken[trainers[1]])
    return median(ratios[1:])  # the first round warms up
