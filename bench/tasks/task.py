"""What the one training loop needs from a task."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from torch import Tensor, nn

from bench.data.clock import DAY, HOUR, MINUTE
from bench.data.events import USER_BUCKETS
from bench.data.split import PARTS, Part, Split
from bench.model.backbone import Architecture
from bench.model.encoding import Encoding
from bench.tasks.batch import Batch
from bench.tasks.catalogue import TASKS
from bench.tasks.metrics import Measure

# Each slice's name and its inclusive upper bound.
HISTORY_SLICES = {"0-4": 4, "5-19": 19, "20-99": 99, "100 or more": np.inf}
GAP_SLICES = {"up to a minute": MINUTE, "up to an hour": HOUR, "up to a day": DAY, "longer": np.inf}


@dataclass
class Scores:
    """A part's results. Influences are summed per bucket of users."""

    metrics: dict[str, float | None] = field(default_factory=dict)
    slices: dict[str, float] = field(default_factory=dict)
    """The primary metric on some of the targets."""
    slice_targets: dict[str, int] = field(default_factory=dict)
    influence: dict[str, np.ndarray] = field(default_factory=dict)
    """For metrics and slices alike."""
    notes: list[str] = field(default_factory=list)


class Model(nn.Module, ABC):
    encoding: Encoding

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """Summed over the batch's targets."""


class Task(ABC):
    name: ClassVar[str]
    ahead: ClassVar[int]
    """0 where a step predicts its own event, 1 where it predicts the next."""
    extra_passes: ClassVar[int] = 0
    """Attention passes beyond the backbone's blocks."""

    def __init__(self, split: Split) -> None:
        self.split = split

    @property
    def primary(self) -> str:
        return TASKS[self.name].primary

    def obstacle(self) -> str | None:
        """Why this task cannot run on this data, if it cannot."""
        for part, title in zip(PARTS, ("training", "validation", "test"), strict=True):
            if not self.split.size(part) or not len(self.targets(part)):
                return (
                    f"its {title} part has no target that can be scored; it needs more events, "
                    "at more distinct times, or another --set split"
                )
        return None

    @abstractmethod
    def targets(self, part: Part) -> np.ndarray:
        """The events of a part that are scored."""

    @abstractmethod
    def model(self, shape: Architecture, encoding: Encoding, negatives: int = 0) -> Model: ...

    @abstractmethod
    def predict(self, model: Model, batch: Batch) -> np.ndarray:
        """One entry per target, for `measure`."""

    @abstractmethod
    def predict_trivially(self, baseline: str, events: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def measure(self, events: np.ndarray, predictions: np.ndarray) -> dict[str, Measure | None]: ...

    @abstractmethod
    def notes(self, events: np.ndarray) -> list[str]:
        """What a reader of results on these test targets should know."""

    def score(self, events: np.ndarray, predictions: np.ndarray) -> Scores:
        log = self.split.log
        user = log.user_of(events)
        bucket = log.user_bucket[user]
        scores = Scores(notes=self.notes(events))
        for metric, measure in self.measure(events, predictions).items():
            scores.metrics[metric] = measure.value if measure else None
            if measure:
                scores.influence[metric] = _per_bucket(bucket, measure)

        history = events - log.offsets[user]
        time = log.time if self.split.true_time is None else self.split.true_time
        gap = np.where(history > 0, time[events] - time[events - 1], np.inf)
        for title, values, slices in (
            ("history", history, HISTORY_SLICES),
            ("gap", gap, GAP_SLICES),
        ):
            which = np.searchsorted(list(slices.values()), values)
            for index, name in enumerate(f"{title}: {each}" for each in slices):
                rows = which == index
                if rows.any() and (
                    part := self.measure(events[rows], predictions[rows])[self.primary]
                ):
                    scores.slices[name], scores.slice_targets[name] = part.value, int(rows.sum())
                    scores.influence[name] = _per_bucket(bucket[rows], part)
        return scores


def _per_bucket(bucket: np.ndarray, measure: Measure) -> np.ndarray:
    return np.bincount(bucket, measure.influence, USER_BUCKETS).astype(np.float32)
