"""An event's features: numbers, categories and vectors, scaled on the training events."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

MAX_VALUES = 32
"""Only a category's most frequent values get a column; the rest count as unknown."""
_LIMIT = 5.0
"""Standard deviations. An outlier beyond them would swamp a small network."""
_PREDICTIVE_AUC = 0.85
_SAMPLE = 200_000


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


def leak_warnings(
    features: list[Feature], values: np.ndarray, label_names: list[str], labels: np.ndarray
) -> list[str]:
    """For each feature of which one column alone all but gives a label away."""
    rows = np.random.default_rng(0).permutation(len(values))[:_SAMPLE]
    ends = np.cumsum([feature.width for feature in features])
    warnings = []
    for feature, columns in zip(features, np.split(values[rows], ends[:-1], axis=1), strict=True):
        binned = [_bins(column, feature.kind == "category") for column in columns.T]
        for name, label in zip(label_names, labels[rows].T, strict=True):
            auc = max(_held_out_auc(bins, label) for bins in binned)
            if auc >= _PREDICTIVE_AUC:
                warnings.append(
                    f"Warning: the feature {feature.name!r} alone predicts the label {name!r} "
                    f"(AUC {auc:.2f}). If it is not known before the outcome, leave it out."
                )
    return warnings


def _bins(column: np.ndarray, is_category: bool) -> np.ndarray:
    values, bins = np.unique(column, return_inverse=True)
    if is_category or len(values) <= MAX_VALUES:
        return bins
    ranks = np.append(0, np.bincount(bins).cumsum())[bins]
    return np.where(np.isnan(column), MAX_VALUES, ranks * MAX_VALUES // len(column))


def _held_out_auc(bins: np.ndarray, label: np.ndarray) -> float:
    """Of each bin's rate in one half of the rows, on the other half."""
    from sklearn.metrics import roc_auc_score

    if len(label) < 2 or label[1::2].min() == label[1::2].max():
        return 0.5
    size = bins.max() + 1
    positives = np.bincount(bins[::2], label[::2], size) + label[::2].mean()
    rates = positives / (np.bincount(bins[::2], minlength=size) + 1)
    return float(roc_auc_score(label[1::2], rates[bins[1::2]]))
