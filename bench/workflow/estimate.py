"""`--dry-run`: about how long a plan's runs would take."""

import time

import numpy as np
import torch

from bench.data.windows import shuffled_batches
from bench.experiment.environment import devices_for, synchronise
from bench.experiment.training import TASK_CLASSES, Trainer, reseed
from bench.grouping import grouped
from bench.model.encoding import Encoding
from bench.model.torch_state import torch_state
from bench.store.settings import SEARCHED
from bench.store.spec import RunSpec
from bench.store.store import Store
from bench.workflow.plan import Plan, Run
from bench.workflow.request import Request

USUAL_EPOCHS = 6
"""About where the best epoch lies, for an estimate with no earlier run to go by."""
_SLOW_STEP = 0.4
"""Seconds."""


def seconds_left(request: Request, planned: Plan, store: Store) -> float:
    trials = [search.untuned for search in planned.searches for _ in search.numbers_left]
    trained = [run for run in (*trials, *planned.finals_left) if not run.method.is_rival]
    device = torch.device("cpu" if request.scheduler else devices_for(request.device)[0])
    total = 0.0
    for runs in grouped(trained, lambda run: run.table).values():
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
