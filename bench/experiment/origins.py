"""The tasks that a run's settings make of a log: one, or one for each rolling origin."""

from dataclasses import replace

from bench.data.events import EventLog
from bench.data.placebo import with_placebo
from bench.experiment.training import TASK_CLASSES
from bench.store.settings import Settings
from bench.tasks.task import Task


def tasks_for(log: EventLog, task: str, settings: Settings) -> list[Task]:
    cls = TASK_CLASSES[task]
    # Next-item is given no labels, and the order of a page is all that it has to go by.
    hides_ties = settings.tied_labels == "hidden" and not cls.ahead
    keep_span = settings.placebo_span == "true"
    splits = (replace(split, hides_ties=hides_ties) for split in settings.splits_of(log))
    return [cls(with_placebo(split, settings.placebo, keep_span)) for split in splits]
