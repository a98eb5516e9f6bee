"""The tasks and their usual metrics by name, without importing PyTorch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TaskInfo:
    description: str
    metrics: tuple[str, ...]
    """The primary metric comes first; it decides early stopping, tuning and table order."""

    @property
    def primary(self) -> str:
        return self.metrics[0]


TASKS = {
    "engagement": TaskInfo(
        "given the history, an item and its time, predict each action on it",
        ("ne", "auc"),
    ),
    "next-item": TaskInfo(
        "given the history and the time, rank the whole catalogue",
        ("ndcg_at_10", "hr_at_10", "mrr"),
    ),
}

COSTS = ("parameters", "encoding_parameters", "train_targets_per_s")
