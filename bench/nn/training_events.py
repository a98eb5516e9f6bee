"""What an encoding may learn from before training starts: the events, and their spectrum."""

import hashlib
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bench.clock import DAY, HOUR, resolution
from bench.grouping import sample_events

_BINS = 4096
"""The span of each user that counts: 85 days in half hours."""
_PADDED = 4 * _BINS
_USERS, _EVENTS = 2000, 500_000
_NEIGHBOURS = 60


@dataclass(frozen=True)
class Peak:
    period: float
    """Seconds."""
    strength: float
    """Power over the median power around it."""


@dataclass(frozen=True)
class Spectrum:
    frequency: np.ndarray
    """Cycles per second, ascending and evenly spaced."""
    strength: np.ndarray
    """Power over the median power around it, so about 1 where there is no rhythm."""
    noise: float = 0.0
    """The standard deviation of `strength` that chance alone gives."""

    def peaks(self, threshold: float = 1.5) -> list[Peak]:
        """Local maxima above both `threshold` and chance, strongest first."""
        strength = self.strength
        if len(strength) < 3:
            return []
        around = sliding_window_view(np.pad(strength, 12), 25).max(axis=1)
        floor = max(threshold, 1 + 5 * self.noise + 10 * self.noise**2)
        peaks = []
        for at in np.flatnonzero(((strength == around) & (strength > floor))[1:-1]) + 1:
            left, top, right = strength[at - 1 : at + 2]
            shift = 0.5 * (left - right) / min(left - 2 * top + right, -1e-12)  # a parabola's top
            frequency = self.frequency[at] + shift * (self.frequency[1] - self.frequency[0])
            peaks.append(Peak(float(1 / frequency), float(top)))
        return sorted(peaks, key=lambda peak: -peak.strength)


def user_spectrum(user: np.ndarray, time: np.ndarray, labels: np.ndarray) -> Spectrum:
    """From events sorted by user and time: a sample of users, and the latest span of each."""
    edges = np.concatenate([[0], np.flatnonzero(np.diff(user)) + 1, [len(user)]])
    several = np.diff(edges) >= 3
    events = sample_events(edges[:-1][several], edges[1:][several], _USERS, _EVENTS)
    if not len(events):
        return Spectrum(np.zeros(0), np.zeros(0))
    time, user = time[events], np.unique(user[events], return_inverse=True)[1]
    step = max(HOUR // 2, resolution(time))
    latest = time[np.append(np.flatnonzero(np.diff(user)), -1)]
    age = (latest[user] - time + step // 2) // step
    recent = age < _BINS
    user, age = user[recent], age[recent]

    signals = labels[events[recent]].T.astype(np.float32)
    power, weights = np.zeros(_PADDED // 2 + 1), []
    for values in signals[:3] if len(signals) else [None]:
        if values is not None:
            given = np.bincount(user, ~np.isnan(values)).clip(min=1)
            means = np.bincount(user, np.nan_to_num(values)) / given
            values = np.nan_to_num(values - means[user])
        series = np.zeros((user[-1] + 1, _BINS), np.float32)
        np.add.at(series, (user, age), 1 if values is None else values)
        # Roots and scaling keep one burst, or one busy user, from outweighing the rest.
        series = np.sign(series) * np.sqrt(np.abs(series))
        series = series[np.count_nonzero(series, axis=1) >= 2]
        energy = np.square(series).sum(axis=1)
        series *= energy[:, None] ** -0.25
        weights.append(np.sqrt(energy))
        for start in range(0, len(series), 128):
            transforms = np.fft.rfft(series[start : start + 128], _PADDED)
            power += np.square(np.abs(transforms)).sum(axis=0)
    weight = np.concatenate(weights)
    if not len(weight):
        return Spectrum(np.zeros(0), np.zeros(0))

    windows = sliding_window_view(np.pad(power, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
    strength = power / np.maximum(np.median(windows, axis=1), 1e-12)
    frequency = np.fft.rfftfreq(_PADDED, step)
    longest = min(45 * DAY, (age.max() + 1) * step / 3)  # three cycles or more
    shown = (frequency >= 1 / longest) & (frequency <= 1 / max(2 * HOUR, 2.5 * step))
    noise = np.sqrt(np.square(weight).sum()) / weight.sum()
    return Spectrum(frequency[shown], strength[shown], float(noise))


_SPECTRA: dict[tuple[bytes, ...], Spectrum] = {}
"""By a hash of their events, so that a table's runs share one."""


@dataclass(frozen=True, eq=False)
class TrainingEvents:
    """The training events and no others, as NumPy arrays sorted by user and time."""

    user: np.ndarray
    item: np.ndarray
    time: np.ndarray
    """int64 Unix seconds."""
    labels: np.ndarray
    """`[events, labels]`, 0 or 1; it has no columns where the data has no labels."""
    labelled: np.ndarray | bool = True
    """Whether each of `labels` is given. One that is missing is 0 there."""

    def copy(self) -> "TrainingEvents":
        """For a plug-in, which may then change its arrays without harm to later runs."""
        arrays = self.user, self.item, self.time, self.labels, self.labelled
        return TrainingEvents(*map(np.copy, arrays))

    @cached_property
    def spectrum(self) -> Spectrum:
        """The users' periodograms, summed: of label residuals, or else of activity."""
        labels = np.where(self.labelled, self.labels, np.float32("nan"))
        arrays = self.user, self.time, labels
        content = tuple(hashlib.sha256(array.ravel().data).digest() for array in arrays)
        if content not in _SPECTRA:
            _SPECTRA[content] = user_spectrum(*arrays)
        return deepcopy(_SPECTRA[content])
