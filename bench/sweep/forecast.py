"""The time that a plan's runs will take, estimated from a few training steps."""

import math
from dataclasses import replace
from operator import attrgetter

import numpy as np
import torch

from bench.data.windows import shuffled_batches
from bench.grouping import grouped
from bench.nn.encoding import Encoding
from bench.nn.torch_state import torch_state
from bench.records.records import RunRecord
from bench.records.setup import SEARCHED, RunSpec
from bench.records.store import Store
from bench.sweep.memory import jobs_that_fit
from bench.sweep.plan import Plan, Run, adapted, plan
from bench.sweep.request import Request
from bench.tasks.registry import task_class
from bench.terminal import duration, say
from bench.training.environment import describe_environment
from bench.training.timing import training_seconds
from bench.training.trainer import Trainer, reseed

_USUAL_STEPS, _USUAL_EPOCHS = 350, 2
"""A run lasts about so many steps and epochs together, and then its patience."""
_WITH_SCORING, _RIVAL_PASSES = 1.3, 3
"""Validation and the test beside training; a rival's time, in epochs over the whole log."""
_AROUND_A_RUN, _AROUND_A_COMMAND = 0.5, 10.0
"""Seconds, for the checks; for the workers' start and the report."""
_SLOW_STEP = 0.4
"""Seconds."""


def runs_left(requests: list[Request], store: Store) -> tuple[list[str], str]:
    """The titles of the runs that are left, and a sentence on how long they would all take."""
    titles: list[str] = []
    asked, seconds, jobs = 0, 0.0, 1
    for request in requests:
        request = adapted(request, store)
        planned = plan(request, store)
        request = replace(request, jobs=jobs_that_fit(request, planned))
        for notice in planned.notices:
            say(notice)
        titles += [title for search in planned.searches for title in search.titles]
        titles += [run.title for run in planned.finals_left]
        asked += request.trials * len(planned.searches) + len(planned.finals)
        seconds += _seconds_left(request, planned, store)
        jobs = max(jobs, request.jobs)
    return titles, (
        f"{len(titles)} runs to do, {asked - len(titles)} already finished. "
        f"About {duration(seconds)} with {jobs} job(s) on this machine."
    )


def _seconds_left(request: Request, planned: Plan, store: Store) -> float:
    device, total = request.local_device, 0.0
    for runs in grouped(planned.runs_left, lambda run: run.table).values():
        trainings = [run.spec for run in runs if not run.spec.is_rival]
        rivals = len(runs) - len(trainings)
        known = _like_runs_took(trainings[0], store, device) if trainings else 0.0
        of_training, of_rival = _timed(runs[0], device) if rivals or not known else (known, 0.0)
        total += len(trainings) * (known or of_training) + rivals * of_rival
    return total and _AROUND_A_COMMAND + total / min(request.jobs, len(planned.runs_left))


def _like_runs_took(spec: RunSpec, store: Store, device: torch.device) -> float:
    """Return the mean seconds of similar runs on this machine, or 0 if the store has none."""
    here = describe_environment(device)

    def is_like(record: RunRecord) -> bool:
        work = attrgetter("fingerprint", "task")
        changed = record.spec.settings.departures(spec.settings)
        is_same_work = work(record.spec) == work(spec) and changed.keys() <= set(SEARCHED)
        return is_same_work and here.items() <= record.environment.items()

    like = [record.seconds for record in store.results() if record.curves and is_like(record)]
    return sum(like) / len(like) if like else 0.0


def _timed(run: Run, device: torch.device) -> tuple[float, float]:
    """The seconds of a training and of a rival in this run's table, from a few steps here."""
    table, settings = run.table, run.table.setup.settings
    with torch_state(settings.threads):
        trainer = Trainer(task_class(run.spec.task)(table.split), Encoding, settings, 0, device)
        windows = trainer.windows(reseed(0, "estimate"))
        epoch = _seconds_per_target(trainer) * windows.targets
    epoch *= settings.origins if settings.split == "rolling" else 1
    steps = len(shuffled_batches(windows, settings.batch_size, reseed(0, "estimate")))
    usual = _USUAL_STEPS / steps + _USUAL_EPOCHS + settings.patience
    epochs = min(settings.epochs, usual if settings.patience else math.inf)
    return _AROUND_A_RUN + _WITH_SCORING * epochs * epoch, _AROUND_A_RUN + _RIVAL_PASSES * epoch


def _seconds_per_target(trainer: Trainer) -> float:
    """Batches grow from one window, and stop short of their full size once a step is slow."""
    rng = reseed(0, "estimate")
    windows, full_size = trainer.windows(rng), trainer.settings.batch_size
    full_size = full_size or max(1, int(windows.steps_per_batch / windows.length.mean()))

    def timed(rows: np.ndarray) -> tuple[float, int]:
        return training_seconds(trainer, windows[rows]), windows[rows].targets

    size = 1
    timed(windows.length.argsort()[:1])  # warms up
    while size < full_size and timed(rng.integers(len(windows), size=size))[0] < _SLOW_STEP:
        size = min(2 * size, full_size)
    seconds, targets = 0.0, 0
    for rows in shuffled_batches(windows, size, rng)[:10]:
        taken, count = timed(rows)
        seconds, targets = seconds + taken, targets + count
        if seconds > 3 * _SLOW_STEP:
            break
    return seconds / targets
