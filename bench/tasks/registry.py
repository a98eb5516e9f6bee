"""The tasks by name. Reading this registry does not import PyTorch."""

import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bench.tasks.task import Task


@dataclass(frozen=True)
class TaskInfo:
    """What is known about a task without importing its models."""

    title: str
    description: str
    metrics: tuple[str, ...]
    """The names of the metrics that every run gets, with the primary metric first."""
    class_path: str

    @property
    def primary(self) -> str:
        """The name of the metric by which runs are validated, tuned and ranked."""
        return self.metrics[0]


TASKS = {
    "engagement": TaskInfo(
        title="Predicting engagement",
        description="given the history, an item and its time, predict each action on it",
        metrics=("ne", "auc"),
        class_path="bench.tasks.engagement.task:Engagement",
    ),
    "next-item": TaskInfo(
        title="Ranking the next item",
        description="given the history and the time, rank the whole catalogue",
        metrics=("ndcg_at_10", "hr_at_10", "mrr"),
        class_path="bench.tasks.next_item.task:NextItem",
    ),
}


def task_class(name: str) -> "type[Task]":
    """Return the class of the task with this name, and import it if need be."""
    cls: type[Task] = pkgutil.resolve_name(TASKS[name].class_path)
    return cls
