"""An event's features, scaled on the training events."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

MAX_VALUES = 32
"""Only a category's most frequent values get a column; the rest count as unknown."""
_LIMIT = 5.0
"""Standard deviations. An outlier beyond them would swamp a small network."""


@dataclass(frozen=True)
class Feature:
    """It takes `width` columns of a log's array, in which NaN is a missing value."""

    name: str
    kind: Literal["number", "category", "vector"]
    width: int = 1
    values: list[str] = field(default_factory=list)
    """A category's values; its column holds their numbers."""


@dataclass(frozen=True)
class Scaling:
    """How one column of the log's array becomes a model's inputs."""

    mean: float = 0.0
    deviation: float = 1.0
    one_hot: list[int] | None = None

    @classmethod
    def fitted(cls, column: np.ndarray, is_category: bool) -> "Scaling":
        known = column[np.isfinite(column)].astype(np.float64)
        if is_category:
            values, counts = np.unique(known.astype(np.int64), return_counts=True)
            return cls(one_hot=values[np.argsort(-counts, kind="stable")[:MAX_VALUES]].tolist())
        return cls(float(known.mean()), float(known.std()) or 1.0) if len(known) else cls()

    @property
    def width(self) -> int:
        return 1 if self.one_hot is None else len(self.one_hot)

    def __call__(self, column: np.ndarray) -> np.ndarray:
        """`[..., width]`. A missing value gives zeros."""
        if self.one_hot is not None:
            return np.asarray(column[..., None] == np.array(self.one_hot))
        standard = (column[..., None] - self.mean) / self.deviation
        return np.asarray(np.nan_to_num(standard).clip(-_LIMIT, _LIMIT))


def fit_scalings(features: list[Feature], training: np.ndarray) -> list[Scaling]:
    kinds = [feature.kind for feature in features for _ in range(feature.width)]
    columns = zip(training.T, kinds, strict=True)
    return [Scaling.fitted(column, kind == "category") for column, kind in columns]


def scaled(scalings: list[Scaling], values: np.ndarray) -> np.ndarray:
    """From `[..., columns]` to float32 `[..., inputs]`."""
    parts = [scaling(values[..., index]) for index, scaling in enumerate(scalings)]
    return np.concatenate([values[..., :0], *parts], axis=-1, dtype=np.float32)
