"""The tasks that a run's settings make of a log: one, or one for each rolling origin."""

from dataclasses import replace

from bench.data.events import EventLog
from bench.data.placebo import with_placebo
from bench.records.settings import Settings
from bench.tasks.engagement.task import Engagement
from bench.tasks.next_item.task import NextItem
from bench.tasks.task import Task

TASK_CLASSES: dict[str, type[Task]] = {task.name: task for task in (Engagement, NextItem)}


def origin_tasks(log: EventLog, task: str, settings: Settings) -> list[Task]:
    cls = TASK_CLASSES[task]
    splits = map(cls.hiding, settings.splits_of(log))
    return [cls(with_placebo(split, settings.placebo)) for split in splits]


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
