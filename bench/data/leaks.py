"""Checks for label leakage: an input of the model that gives a target's label away."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bench.clock import HOUR
from bench.data.events import EventLog
from bench.data.features import MAX_VALUES
from bench.errors import InputError

_PREDICTIVE_AUC = 0.85
"""An input that reaches this AUC on its own is suspected of leaking the label."""
_SAMPLE_SIZE = 200_000
_FEWEST_OF_A_CLASS = 25
"""The fewest positives and negatives for a check. With fewer, chance alone could stop a command."""
_LONGEST_GAPS = (HOUR, np.inf)
"""The longest gap in seconds that each pass of the gap check includes.

Pauses between sessions can drown the signal of short events, so short gaps are also tried alone.
"""
_MIN_AUC_LEAD = 0.08
"""To count as a leak, the gap before an event must beat the gap after it by this much AUC.

On the public logs with labels, the largest lead that chance cannot explain is about 0.05.
"""
_MIN_STANDARD_ERRORS = 4
"""To count as a leak, the lead in AUC must also be at least this many standard errors."""


class _Input(NamedTuple):
    """An input that a model gets about a target, other than the target's user, item and time."""

    name: str
    """The name by which the user lists the input in `trusted_features`."""
    title: str
    """The words for the input in an error message."""
    removal: str
    """The advice on how to leave the input out."""
    columns: np.ndarray
    is_category: bool


def refuse_leaking_inputs(log: EventLog, trusted: str) -> None:
    """Raise `InputError` if a feature, the category or the UTC offset alone predicts a label.

    `trusted` names the inputs that are not checked, with commas between them.
    """
    if not log.label_names:
        return
    sample = np.random.default_rng(0).choice(len(log), min(len(log), _SAMPLE_SIZE), replace=False)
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
    """Yield the inputs that could leak a label, with their values at these events.

    These are the features, a category that varies within an item, and a UTC offset that varies
    within a user.
    """
    if log.features is not None:
        ends = np.cumsum([feature.width for feature in log.feature_columns])
        parts = np.split(log.features[events], ends[:-1], axis=1)
        for feature, columns in zip(log.feature_columns, parts, strict=True):
            title = f"feature {feature.name!r}"
            is_category = feature.kind == "category"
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
    """Return whether all the events of each owner, such as an item, have the same value.

    Such a value is known before any event, however well it predicts a label. The answer is False if
    owners average fewer than two events, which is too few to tell.
    """
    owners, first, of_event = np.unique(owner, return_index=True, return_inverse=True)
    return 2 * len(owners) <= len(owner) and bool((values == values[first][of_event]).all())


def label_told_by_gap(log: EventLog) -> str:
    """Return the name of a label that leaks through the time gap before its event, or "".

    A label leaks if the gap before the event predicts it clearly better than the gap after does.
    This happens where events are stamped at their end, so that the gap before holds their duration.
    """
    events = np.arange(min(len(log), _SAMPLE_SIZE))
    gaps = np.diff(log.time[events]) + np.diff(log.fraction(events))
    is_between_pages = (np.diff(log.user_of(events)) == 0) & (gaps >= 1)
    for longest in _LONGEST_GAPS:
        earlier = np.flatnonzero(is_between_pages & (gaps <= longest))
        bins = _bins(gaps[earlier], is_category=False)
        for name, label in zip(log.label_names, log.labels_at(events).T, strict=True):
            by_gap_before = _held_out_auc(bins, label[earlier + 1])
            by_gap_after = max(0.5, _held_out_auc(bins, label[earlier]))
            chance = _MIN_STANDARD_ERRORS * np.sqrt(2) * _standard_error(label[earlier + 1])
            if by_gap_before - by_gap_after >= max(_MIN_AUC_LEAD, chance):
                return name
    return ""


def _standard_error(label: np.ndarray) -> float:
    """Return the standard error of an AUC on the odd rows, if the predictions were random."""
    test_label = label[1::2]
    ones = max(1, int((test_label == 1).sum()))
    zeros = max(1, int((test_label == 0).sum()))
    return float(np.sqrt((1 / ones + 1 / zeros) / 12))


def _bins(column: np.ndarray, is_category: bool) -> np.ndarray:
    """Return a bin number for each value of the column.

    A category, or a column with few distinct values, gets one bin per value. Any other column gets
    `MAX_VALUES` quantile bins, and one more for missing values.
    """
    values, bins = np.unique(column, return_inverse=True)
    if is_category or len(values) <= MAX_VALUES:
        return bins
    ranks = np.append(0, np.bincount(bins).cumsum())[bins]
    return np.where(np.isnan(column), MAX_VALUES, ranks * MAX_VALUES // len(column))


def _held_out_auc(bins: np.ndarray, label: np.ndarray) -> float:
    """Return the AUC with which a row's bin predicts its label, or 0.5 if there are too few rows.

    Each bin's label rate is estimated on the even rows, and is scored on the odd rows.
    """
    is_given = ~np.isnan(label)
    bins, label = bins[is_given], label[is_given]
    fit_bins, fit_label = bins[::2], label[::2]
    test_bins, test_label = bins[1::2], label[1::2]
    if min(test_label.sum(), (1 - test_label).sum()) < _FEWEST_OF_A_CLASS:
        return 0.5
    size = bins.max() + 1
    positives = np.bincount(fit_bins, fit_label, size) + fit_label.mean()
    rates = positives / (np.bincount(fit_bins, minlength=size) + 1)
    _, rank_of_bin = np.unique(rates, return_inverse=True)
    rank = rank_of_bin[test_bins]
    ones = np.bincount(rank, test_label)
    zeros = np.bincount(rank, 1 - test_label)
    return float(ones @ (zeros.cumsum() - zeros / 2) / (ones.sum() * zeros.sum()))
