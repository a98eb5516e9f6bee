"""Measuring what an encoding costs, as the time of its step divided by the baseline's."""

import time
from collections.abc import Sequence

import torch

from bench.errors import describe
from bench.nn.torch_state import torch_state
from bench.plugins.deadline import SLOW, deadline
from bench.records.findings import StepCost
from bench.records.setup import RunSpec
from bench.results.leaderboard import Leaderboard
from bench.results.overall import Overall, costs_in
from bench.storage import digest
from bench.sweep.execute import Sweep
from bench.sweep.request import Request
from bench.tasks.task import Task
from bench.terminal import say
from bench.tools.driver import Driver
from bench.training.environment import describe_environment
from bench.training.job import origin_tasks
from bench.training.timing import inference_seconds, sample_batches, time_ratio, training_seconds
from bench.training.trainer import Trainer

_SECONDS_FOR_ONE = 5.0
"""How long the rounds of a timing may go on when a single encoding is timed."""
_SECONDS_AMONG_MANY = 0.5
"""How long the rounds of each timing may go on when all of a ranking's encodings are timed."""


def cost_ratios(
    task: Task, spec: RunSpec, baseline: RunSpec, device: torch.device
) -> dict[str, float]:
    """Return a run's step time divided by the baseline's, for `training` and for `inference`."""
    with torch_state(spec.settings.threads):
        trainer = Trainer.of(spec, task, device)
        reference = Trainer.of(baseline, task, device)
        batches = sample_batches(trainer)
        steps = {"training": training_seconds, "inference": inference_seconds}
        return {
            kind: time_ratio(time_step, trainer, reference, batches, _SECONDS_FOR_ONE)
            for kind, time_step in steps.items()
        }


def record_step_costs(sweeps: Sequence[Sweep], driver: Driver) -> None:
    """Measure and store the missing training costs of each overall ranking of several logs.

    A ranking's encodings are timed on the first of its tables that these sweeps have asked for.
    """
    for ranking in driver.tables().overall:
        requested = [
            (board, sweep.request)
            for board in ranking.boards
            for sweep in sweeps
            if sweep.request.table_for(board.setup)
        ]
        if len(ranking.boards) > 1 and requested:
            board, request = requested[0]
            _record_costs_on(board, request, ranking, driver)


def _record_costs_on(
    board: Leaderboard, request: Request, ranking: Overall, driver: Driver
) -> None:
    """Time the ranking's encodings against the baseline on one table, and store their costs.

    An encoding is skipped if it lacks results on some of the ranking's tables, or if it already has
    a cost from this machine and these kernels.
    """
    table = request.table_for(board.setup)
    baseline = board.row(board.baseline)
    if not (table and baseline) or baseline.is_rival or time.monotonic() > request.deadline:
        return
    device = request.local_device
    here = describe_environment(device)
    timed_here = [cost for cost in driver.store.findings(StepCost) if cost.environment == here]
    untimed = {entry.method for entry in ranking.standings if entry.is_complete}
    untimed -= {board.baseline, *costs_in(ranking.boards, timed_here)}
    methods = [method for method in table.encodings if method.name in untimed]
    if not methods:
        return

    say(f"Timing {len(methods)} encodings beside {board.baseline}, at {board.name.task}.")
    driver.wait_until_quiet()
    baseline_run = baseline.finished[0]
    task = origin_tasks(table.data.log, board.setup.task, baseline_run.spec.settings)[-1]
    with torch_state(baseline_run.spec.settings.threads):
        reference = Trainer.of(baseline_run.spec, task, device)
        batches = sample_batches(reference)
        for method in methods:
            row = board.row(method.name)
            assert row
            try:
                with deadline(SLOW, method.code.files):
                    trainer = Trainer.of(row.finished[0].spec, task, device)
                    ratio = time_ratio(
                        training_seconds, trainer, reference, batches, _SECONDS_AMONG_MANY
                    )
            except Exception as error:  # a plug-in's fault costs only its own figure
                say(f"{method.name} could not be timed ({describe(error)}).")
                continue
            cost = StepCost(
                id=f"cost-{digest(row.variant, baseline.variant, here)}",
                run_id=row.finished[0].id,
                reference_run_id=baseline_run.id,
                training=ratio,
                environment=here,
            )
            driver.store.add(cost)
