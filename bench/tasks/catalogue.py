"""The tasks and their metrics by name, without importing PyTorch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TaskInfo:
    description: str
    metrics: tuple[str, ...]
    """The primary metric comes first; it decides early stopping, tuning and table order."""
    baselines: tuple[str, ...]

    @property
    def primary(self) -> str:
        return self.metrics[0]


TASKS = {
    "engagement": TaskInfo(
        "given the history, an item and its time, predict each action on it",
        ("ne", "auc"),
        ("smoothed-rates",),
    ),
    "next-item": TaskInfo(
        "given the history and the time, rank the whole catalogue",
        ("ndcg_at_10", "hr_at_10", "mrr"),
        ("popularity", "markov"),
    ),
}

DEFAULT_BASELINE = "rope"
COSTS = ("parameters", "encoding_parameters", "train_targets_per_s")


def lower_is_better(metric: str) -> bool:
    return metric == "ne" or metric.startswith("ne_")


def as_loss(metric: str, value: float) -> float:
    """The value, signed so that lower is better."""
    return value if lower_is_better(metric) else -value
