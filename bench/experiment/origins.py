"""The tasks that a run's settings make of a log: one, or one for each rolling origin."""

from dataclasses import replace

from bench.data.events import EventLog
from bench.data.placebo import with_placebo
from bench.experiment.training import TASK_CLASSES
from bench.store.settings import Settings
from bench.tasks.task import Task


def origin_tasks(log: EventLog, task: str, settings: Settings) -> list[Task]:
    cls = TASK_CLASSES[task]
    # Next-item is given no labels, and the order of a page is all that it has to go by.
    hides_ties = settings.tied_labels == "hidden" and not cls.ahead
    keep_span = settings.placebo_span == "true"
    splits = [split.hiding_ties() if hides_ties else split for split in settings.splits_of(log)]
    if not cls.ahead:
        splits = [split.awaiting_labels() for split in splits]
    return [cls(with_placebo(split, settings.placebo, keep_span)) for split in splits]


def pooled(tasks: list[Task]) -> Task:
    """The last origin's task, with every origin's test labels: a placebo moves each one's own."""
    last = tasks[-1]
    log = last.split.log
    if all(task.split.log.labels is log.labels for task in tasks):
        return last
    labels = log.labels.copy()
    oracle = None if log.oracle is None else log.oracle.copy()
    for task in tasks:
        events, own = task.targets("test"), task.split.log
        labels[events] = own.labels[events]
        if oracle is not None and own.oracle is not None:
            oracle[events] = own.oracle[events]
    return type(last)(replace(last.split, log=replace(log, labels=labels, oracle=oracle)))
