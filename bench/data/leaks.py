"""Guards against logs in which something that a model reads gives a label away."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bench.clock import HOUR
from bench.data.events import EventLog
from bench.data.features import MAX_VALUES
from bench.errors import InputError

_PREDICTIVE_AUC = 0.85
_SAMPLE = 200_000
_FEWEST_OF_A_CLASS = 25
"""With fewer, chance alone could stop a command."""
_LONGEST_GAPS = (HOUR, np.inf)
"""Pauses between sessions can drown short events, so the short gaps are also tried alone."""
_TELLING_LEAD, _TELLING_ERRORS = 0.08, 4
"""How far, in AUC and in its standard errors, the gap before must lead the gap after.

On the public logs with labels, the largest lead that chance cannot explain is about 0.05.
"""


class _Input(NamedTuple):
    """Something besides its user, item and time that a model is told about a target."""

    name: str
    """The name by which `trusted_features` confirms it."""
    title: str
    removal: str
    """The advice on how to do without it."""
    columns: np.ndarray
    is_category: bool


def refuse_leaking_inputs(log: EventLog, trusted: str) -> None:
    """Raise `InputError` if a feature, the category or the UTC offset alone predicts a label."""
    if not log.label_names:
        return
    sample = np.random.default_rng(0).choice(len(log), min(len(log), _SAMPLE), replace=False)
    names = [name.strip() for name in trusted.split(",") if name.strip()]
    for given in _inputs(log, sample):
        if given.name in names:
            continue
        binned = [_bins(column, given.is_category) for column in given.columns.T]
        for label, values in zip(log.label_names, log.labels_at(sample).T, strict=True):
            auc = max(_held_out_auc(bins, values) for bins in binned)
            if auc >= _PREDICTIVE_AUC:
                confirmed = shlex.quote("trusted_features=" + ",".join([*names, given.name]))
                raise InputError(
                    f"The {given.title} alone predicts the label {label!r} (AUC {auc:.2f}). If it "
                    f"is measured after the event, {given.removal}. If it is known before, confirm "
                    f"that with --set {confirmed}."
                )


def _inputs(log: EventLog, events: np.ndarray) -> Iterator[_Input]:
    if log.features is not None:
        ends = np.cumsum([feature.width for feature in log.feature_columns])
        parts = np.split(log.features[events], ends[:-1], axis=1)
        for feature, columns in zip(log.feature_columns, parts, strict=True):
            title, is_category = f"feature {feature.name!r}", feature.kind == "category"
            yield _Input(feature.name, title, "leave it out", columns, is_category)
    roles = [
        ("category", "category", log.category, log.item[events]),
        ("utc_offset", "UTC offset", log.utc_offset, log.user_of(events)),
    ]
    for role, title, column, owner in roles:
        if column is not None and not _is_fixed_for(owner, column[events]):
            removal = f"leave it out with --columns {role}=none"
            yield _Input(role, title, removal, column[events, None], is_category=True)


def _is_fixed_for(owner: np.ndarray, values: np.ndarray) -> bool:
    """Return whether each owner, such as an item, has one value over its several events.

    Such a value is known before any event, however well it predicts a label.
    """
    owners, first, of_event = np.unique(owner, return_index=True, return_inverse=True)
    return 2 * len(owners) <= len(owner) and bool((values == values[first][of_event]).all())


def label_told_by_gap(log: EventLog) -> str:
    """Return a label that the gap before its event tells better than the gap after, or "".

    Where an event is stamped at its end, the gap before it holds how long it lasted.
    """
    events = np.arange(min(len(log), _SAMPLE))
    gaps = np.diff(log.time[events]) + np.diff(log.fraction(events))
    is_between_pages = (np.diff(log.user_of(events)) == 0) & (gaps >= 1)
    for longest in _LONGEST_GAPS:
        earlier = np.flatnonzero(is_between_pages & (gaps <= longest))
        bins = _bins(gaps[earlier], is_category=False)
        for name, label in zip(log.label_names, log.labels_at(events).T, strict=True):
            by_gap_before = _held_out_auc(bins, label[earlier + 1])
            by_gap_after = max(0.5, _held_out_auc(bins, label[earlier]))
            chance = _TELLING_ERRORS * np.sqrt(2) * _standard_error(label[earlier + 1])
            if by_gap_before - by_gap_after >= max(_TELLING_LEAD, chance):
                return name
    return ""


def _standard_error(label: np.ndarray) -> float:
    """Return the standard error that chance gives `_held_out_auc` for this label."""
    ones, zeros = (max(1, int((label[1::2] == value).sum())) for value in (1, 0))
    return float(np.sqrt((1 / ones + 1 / zeros) / 12))


def _bins(column: np.ndarray, is_category: bool) -> np.ndarray:
    values, bins = np.unique(column, return_inverse=True)
    if is_category or len(values) <= MAX_VALUES:
        return bins
    ranks = np.append(0, np.bincount(bins).cumsum())[bins]
    return np.where(np.isnan(column), MAX_VALUES, ranks * MAX_VALUES // len(column))


def _held_out_auc(bins: np.ndarray, label: np.ndarray) -> float:
    """Return the AUC, on half of the rows, of each bin's rate in the others; or ½ for few rows."""
    bins, label = bins[~np.isnan(label)], label[~np.isnan(label)]
    if min(label[1::2].sum(), (1 - label[1::2]).sum()) < _FEWEST_OF_A_CLASS:
        return 0.5
    size = bins.max() + 1
    positives = np.bincount(bins[::2], label[::2], size) + label[::2].mean()
    rates = positives / (np.bincount(bins[::2], minlength=size) + 1)
    rank = np.unique(rates, return_inverse=True)[1][bins[1::2]]
    ones, zeros = np.bincount(rank, label[1::2]), np.bincount(rank, 1 - label[1::2])
    return float(ones @ (zeros.cumsum() - zeros / 2) / (ones.sum() * zeros.sum()))
