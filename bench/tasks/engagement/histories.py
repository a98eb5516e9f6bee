"""Sums over what each event may see of its user's history, and of that with its own item."""

import numpy as np

from bench.grouping import ranges
from bench.tasks.rival import Events

USER_PRIOR, PAIR_PRIOR = 5.0, 1.0
"""How many events the smoothing of a user's rate is worth, and that of a user-item pair's."""


class Runs:
    """Events sorted into runs, one per user or per pair of a user and an item.

    Target i may see `order[first[i]:end[i]]`. Every feature is read off a running total before
    `end`. A total less the target's own value would leak its label through the rounding error.
    """

    def __init__(self, order: np.ndarray, first: np.ndarray, end: np.ndarray) -> None:
        self.order, self.first, self.end = order, first, end
        self.count = (end - first)[:, None]

    @classmethod
    def by_group(cls, group: np.ndarray, of_target: np.ndarray, visible: np.ndarray) -> "Runs":
        """Each target sees the events of its own group among the first `visible` of all."""
        size = len(group) + 1
        keys = np.sort(group * size + np.arange(len(group)))
        first = of_target * size
        return cls(keys % size, keys.searchsorted(first), keys.searchsorted(first + visible))

    def sum(self, values: np.ndarray, decay: float = 1.0) -> np.ndarray:
        """Of `[events, columns]`, each weighted by `decay` to the power of its steps back."""
        if decay == 1:
            totals = values[self.order].cumsum(axis=0)
        else:
            from scipy.signal import lfilter

            totals = lfilter([1.0], [1.0, -decay], values[self.order], axis=0)
        totals = np.vstack([np.zeros(values.shape[1]), totals])
        summed: np.ndarray = totals[self.end] - decay**self.count * totals[self.first]
        return summed

    def back(self, values: np.ndarray, steps: int) -> np.ndarray:
        """The value so many events ago, or NaN."""
        found = values[self.order[(self.end - steps).clip(min=0)]]
        return np.where(self.count >= steps, found, np.nan)


class Histories:
    """The events of some targets' users. Arrays here are indexed by position among those."""

    def __init__(self, events: Events, targets: np.ndarray) -> None:
        firsts = np.unique(events.first[targets])
        lasts = targets[np.searchsorted(events.first[targets], firsts, side="right") - 1]
        self.rows = ranges(firsts, lasts + 1)
        self.targets = np.searchsorted(self.rows, targets)
        visible = self.targets - (targets - events.visible[targets])
        first = self.targets - (targets - events.first[targets])
        self.of_user = Runs(np.arange(len(self.rows)), first, visible)
        pairs = events.user[self.rows] * events.catalogue + events.catalogue_item[self.rows]
        pair = np.unique(pairs, return_inverse=True)[1]
        self.of_pair = Runs.by_group(pair, pair[self.targets], visible)
