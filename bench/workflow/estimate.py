"""`--dry-run`: the runs that a command would do, and about how long they would take."""

import time
from dataclasses import dataclass
from itertools import islice

import torch

from bench.experiment.environment import devices_for, synchronise
from bench.experiment.job import torch_state
from bench.experiment.records import RecordStore
from bench.experiment.training import TASK_CLASSES, Trainer
from bench.model.encoding import Encoding
from bench.workflow.grid import entrants, final_runs, study_for
from bench.workflow.selection import Arena, Selection

USUAL_EPOCHS = 6
"""About where the best epoch lies, for an estimate with no earlier run to go by."""


@dataclass(frozen=True)
class Forecast:
    titles: list[str]
    finished: int
    seconds: float
    """Summed over the runs, as if they ran one after another."""


def forecast(selection: Selection, trials: int, finals: bool) -> Forecast:
    store = RecordStore(selection.request.out)
    selection.name_apart([record.spec for record in store.finals() + store.trials()])
    pending: list[tuple[Arena, str, bool]] = []
    finished, still_tuning = 0, set()
    for arena, name in entrants(selection):
        study = study_for(selection, arena, name)
        done = {
            t.spec.trial
            for t in store.trials()
            if t.spec.study == study.id and t.status != "failed"
        }
        left = [number for number in range(trials) if number not in done]
        finished += trials - len(left)
        pending += [(arena, f"{arena.data.name} {arena.task} {name} trial {n}", True) for n in left]
        if left:
            still_tuning.add((arena.data.name, arena.task, name))
    for arena, spec in final_runs(selection, store) if finals else ():
        if store.result_for(spec) and (spec.dataset, spec.task, spec.encoding) not in still_tuning:
            finished += 1
        else:
            pending.append((arena, spec.title, not spec.trivial))

    seconds = 0.0
    for arena in selection.arenas:
        if count := sum(trains for own, _, trains in pending if own is arena):
            seconds += count * _seconds_per_run(selection, arena, store)
    return Forecast([title for _, title, _ in pending], finished, seconds)


def _seconds_per_run(selection: Selection, arena: Arena, store: RecordStore) -> float:
    """From like runs in the folder, or else from timing a few steps here."""
    spec, settings = selection.spec(arena, ""), selection.settings
    like = [
        record.seconds
        for record in store.finals() + store.trials()
        if record.curves
        and (record.spec.fingerprint, record.spec.task) == (spec.fingerprint, spec.task)
        and record.spec.setup.replace("+tuned", "") == spec.setup
    ]
    if like:
        return sum(like) / len(like)
    device = torch.device(
        "cpu" if selection.request.scheduler else devices_for(selection.request.device)[0]
    )
    with torch_state(settings.threads):
        trainer = Trainer(TASK_CLASSES[arena.task](arena.split), Encoding, settings, 0, device)
        next(trainer.steps())
        started = time.perf_counter()
        targets = sum(count for _, count in islice(trainer.steps(), 10))
        synchronise(device)
    # Counting every event allows for validation.
    epoch = (time.perf_counter() - started) * (len(arena.data.log)) / targets
    return epoch * (
        min(settings.epochs, USUAL_EPOCHS + settings.patience)
        if settings.patience
        else settings.epochs
    )
