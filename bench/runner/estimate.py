"""`--dry-run`: a plan's runs, and about how long they would take."""

import time
from dataclasses import replace

import numpy as np
import torch

from bench.data.windows import shuffled_batches
from bench.grouping import grouped
from bench.nn.encoding import Encoding
from bench.nn.torch_state import torch_state
from bench.records.settings import SEARCHED
from bench.records.spec import RunSpec
from bench.records.store import Store
from bench.runner.environment import devices_for, synchronise
from bench.runner.memory import jobs_that_fit
from bench.runner.origins import TASK_CLASSES
from bench.runner.plan import Plan, Run, adapted, plan
from bench.runner.request import Request
from bench.runner.training import Trainer, reseed
from bench.terminal import duration, say

USUAL_EPOCHS = 6
"""About where the best epoch lies, for an estimate with no earlier run to go by."""
_SLOW_STEP = 0.4
"""Seconds."""


def estimate(request: Request, store: Store) -> tuple[list[str], str]:
    """The titles of the runs that are left, and a sentence on how long they would take."""
    request = adapted(request, store)
    planned = plan(request, store)
    request = replace(request, jobs=jobs_that_fit(request, planned))
    for notice in planned.notices:
        say(notice)
    titles = [title for search in planned.searches for title in search.titles]
    titles += [run.title for run in planned.finals_left]
    finished = request.trials * len(planned.searches) + len(planned.finals) - len(titles)
    time_left = duration(_seconds_left(request, planned, store))
    return titles, (
        f"{len(titles)} runs to do, {finished} already finished. "
        f"About {time_left} with {request.jobs} job(s) on this machine."
    )


def _seconds_left(request: Request, planned: Plan, store: Store) -> float:
    device = torch.device("cpu" if request.scheduler else devices_for(request.device)[0])
    total = 0.0
    for runs in grouped(planned.trainings_left, lambda run: run.table).values():
        total += len(runs) * (_like_runs_took(runs[0].spec, store) or _timed(runs[0], device))
    return total / request.jobs


def _like_runs_took(spec: RunSpec, store: Store) -> float:
    def is_like(other: RunSpec) -> bool:
        same_work = (other.fingerprint, other.task, other.device) == (
            spec.fingerprint,
            spec.task,
            spec.device,
        )
        return same_work and other.settings.departures(spec.settings).keys() <= set(SEARCHED)

    like = [record.seconds for record in store.results() if record.curves and is_like(record.spec)]
    return sum(like) / len(like) if like else 0.0


def _timed(run: Run, device: torch.device) -> float:
    """From a few steps here."""
    table, settings = run.table, run.spec.settings
    with torch_state(settings.threads):
        trainer = Trainer(TASK_CLASSES[run.spec.task](table.split), Encoding, settings, 0, device)
        # Counting every event allows for validation.
        epoch = _seconds_per_target(trainer) * len(table.data.log)
    epoch *= settings.origins if settings.split == "rolling" else 1
    if not settings.patience:
        return epoch * settings.epochs
    return epoch * min(settings.epochs, USUAL_EPOCHS + settings.patience)


def _seconds_per_target(trainer: Trainer) -> float:
    """Batches grow from one window, and stop short of their full size once a step is slow."""
    rng = reseed(0, "estimate")
    windows, full_size = trainer.windows(rng), trainer.settings.batch_size

    def timed(rows: np.ndarray) -> tuple[float, int]:
        started = time.perf_counter()
        batch = trainer.batch(windows[rows])
        trainer.step(batch, len(batch.events))
        synchronise(trainer.device)
        return time.perf_counter() - started, len(batch.events)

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
