"""An event's features, scaled on the training events; and inputs that give a label away."""

import shlex
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from bench.errors import InputError

MAX_VALUES = 32
"""Only a category's most frequent values get a column; the rest count as unknown."""
_LIMIT = 5.0
"""Standard deviations. An outlier beyond them would swamp a small network."""
_PREDICTIVE_AUC = 0.85
SAMPLE = 200_000
_FEWEST_OF_A_CLASS = 25
"""With fewer, chance alone could stop a command."""
_LONGEST_EVENT = 3600
_TELLING_AUC, _TELLING_LEAD = 0.7, 0.1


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


def refuse_leaks(
    features: list[Feature], values: np.ndarray, labels: dict[str, np.ndarray], trusted: str
) -> None:
    """Raises `InputError` if one column of a feature that is not `trusted` gives a label away."""
    ends = np.cumsum([feature.width for feature in features])
    names = [name.strip() for name in trusted.split(",") if name.strip()]
    for feature, columns in zip(features, np.split(values, ends[:-1], axis=1), strict=True):
        binned = [_bins(column, feature.kind == "category") for column in columns.T]
        for name, label in labels.items():
            auc = max(_held_out_auc(bins, label) for bins in binned)
            if auc >= _PREDICTIVE_AUC and feature.name not in names:
                confirmed = shlex.quote("trusted_features=" + ",".join([*names, feature.name]))
                raise InputError(
                    f"The feature {feature.name!r} alone predicts the label {name!r} (AUC "
                    f"{auc:.2f}). If it is measured after the event, leave it out. If it is known "
                    f"before, confirm that with --set {confirmed}."
                )


def label_told_by_gap(gaps: np.ndarray, labels: dict[str, np.ndarray]) -> str:
    """The label that the gap before its event tells, and the gap after does not; or nothing.

    Where an event is stamped at its end, the gap before it is how long it lasted. `gaps` are
    the seconds from each event to the next, with NaN between two users.
    """
    pairs = np.flatnonzero((gaps >= 1) & (gaps <= _LONGEST_EVENT))
    if not len(pairs):
        return ""
    bins = _bins(gaps[pairs], is_category=False)
    for name, label in labels.items():
        after, before = (_held_out_auc(bins, label[pairs + step]) for step in (0, 1))
        if before >= _TELLING_AUC and before - after >= _TELLING_LEAD:
            return name
    return ""


def _bins(column: np.ndarray, is_category: bool) -> np.ndarray:
    values, bins = np.unique(column, return_inverse=True)
    if is_category or len(values) <= MAX_VALUES:
        return bins
    ranks = np.append(0, np.bincount(bins).cumsum())[bins]
    return np.where(np.isnan(column), MAX_VALUES, ranks * MAX_VALUES // len(column))


def _held_out_auc(bins: np.ndarray, label: np.ndarray) -> float:
    """Of each bin's rate in one half of the rows, on the other half. Too few of a class give ½."""
    bins, label = bins[~np.isnan(label)], label[~np.isnan(label)]
    if min(label[1::2].sum(), (1 - label[1::2]).sum()) < _FEWEST_OF_A_CLASS:
        return 0.5
    size = bins.max() + 1
    positives = np.bincount(bins[::2], label[::2], size) + label[::2].mean()
    rates = positives / (np.bincount(bins[::2], minlength=size) + 1)
    rank = np.unique(rates, return_inverse=True)[1][bins[1::2]]
    ones, zeros = np.bincount(rank, label[1::2]), np.bincount(rank, 1 - label[1::2])
    return float(ones @ (zeros.cumsum() - zeros / 2) / (ones.sum() * zeros.sum()))
