"""The features of events, and their scaling, which is fitted on the training events."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

MAX_VALUES = 32
"""How many of a category's most frequent values get a column. The rest count as unknown."""
_MAX_DEVIATIONS = 5.0
"""Standardised values are clipped to this size, since an outlier would swamp a small network."""


@dataclass(frozen=True)
class Feature:
    """The description of one feature of the events.

    The feature takes up `width` columns of `EventLog.features`, where NaN marks a missing value.
    """

    name: str
    kind: Literal["number", "category", "vector"]
    width: int = 1
    values: list[str] = field(default_factory=list)
    """The values of a categorical feature. The feature's column holds indices into this list."""


@dataclass(frozen=True)
class Scaling:
    """The transformation of one feature column into model inputs: standardisation or one-hot."""

    mean: float = 0.0
    deviation: float = 1.0
    one_hot: list[int] | None = None
    """The category values that get an input each, or None if the column is numeric."""

    @classmethod
    def fitted(cls, column: np.ndarray, is_category: bool) -> "Scaling":
        """Fit a scaling to a column of training values, ignoring the missing ones.

        A category is one-hot encoded over its most frequent values. A number is standardised.
        """
        known = column[np.isfinite(column)].astype(np.float64)
        if is_category:
            values, counts = np.unique(known.astype(np.int64), return_counts=True)
            most_frequent = np.argsort(-counts, kind="stable")[:MAX_VALUES]
            return cls(one_hot=values[most_frequent].tolist())
        if not len(known):
            return cls()
        deviation = float(known.std())
        return cls(float(known.mean()), deviation if deviation else 1.0)

    @property
    def width(self) -> int:
        """The number of model inputs that the column becomes."""
        return 1 if self.one_hot is None else len(self.one_hot)

    def __call__(self, column: np.ndarray) -> np.ndarray:
        """Return the column's model inputs, of shape `[..., width]`. Missing values give zeros."""
        if self.one_hot is not None:
            return np.asarray(column[..., None] == np.array(self.one_hot))
        standard = (column[..., None] - self.mean) / self.deviation
        return np.asarray(np.nan_to_num(standard).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS))


def fit_scalings(features: list[Feature], training: np.ndarray) -> list[Scaling]:
    """Fit one `Scaling` to each column of the training events' `[events, columns]` features."""
    kinds = [feature.kind for feature in features for _ in range(feature.width)]
    columns = zip(training.T, kinds, strict=True)
    return [Scaling.fitted(column, kind == "category") for column, kind in columns]


def scaled(scalings: list[Scaling], values: np.ndarray) -> np.ndarray:
    """Scale raw `[..., columns]` features, and return them as float32 `[..., inputs]`."""
    parts = [scaling(values[..., index]) for index, scaling in enumerate(scalings)]
    no_columns = values[..., :0]  # gives the result its shape if there are no features
    return np.concatenate([no_columns, *parts], axis=-1, dtype=np.float32)
