"""`--dry-run`: about how long a plan's runs would take."""

import time
from itertools import islice

import torch

from bench.experiment.environment import devices_for, synchronise
from bench.experiment.training import TASK_CLASSES, Trainer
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
        next(trainer.steps())
        started = time.perf_counter()
        targets = sum(count for _, count in islice(trainer.steps(), 10))
        synchronise(device)
    # Counting every event allows for validation.
    epoch = (time.perf_counter() - started) * len(table.data.log) / targets
    epoch *= settings.origins if settings.split == "rolling" else 1
    if not settings.patience:
        return epoch * settings.epochs
    return epoch * min(settings.epochs, USUAL_EPOCHS + settings.patience)
