"""Sums over the events of a group, such as an item's, that had arrived by each request."""

from dataclasses import dataclass

import numpy as np

from bench.data.knowledge import NEVER

_FORGOTTEN = 40.0
"""After so many timescales, an event's weight is below what float64 can add."""


class Groups:
    """Events sorted by their group, and within a group by their arrival."""

    def __init__(self, group: np.ndarray, arrivals: np.ndarray | None = None) -> None:
        """`group` numbers the groups from 0. `arrivals` lists the events in order of arrival."""
        self._size = max(1, len(group))
        in_order = group if arrivals is None else group[arrivals]
        self._keys = in_order.astype(np.int64) * self._size + np.arange(len(group))
        self._keys.sort()
        ranks = (self._keys % self._size).astype(np.int32)
        self.events: np.ndarray = ranks if arrivals is None else arrivals[ranks]
        self._starts = np.append(0, np.bincount(group).cumsum()).astype(np.int32)

    def prefixes(self, group: np.ndarray, arrived: np.ndarray) -> "Prefixes":
        """Return each request's events: those of its `group` among the first `arrived` of all."""
        first = self._starts.take(group, mode="clip")
        end = self._keys.searchsorted(group.astype(np.int64) * self._size + arrived)
        return Prefixes(self, first, end.astype(np.int32))

    def own_prefixes(self, arrived: np.ndarray) -> "Prefixes":
        """Return `prefixes` for a request at every event, of that event's own group."""
        found = self.prefixes(self._keys // self._size, arrived[self.events])  # sorted, so fast
        first, end = np.empty_like(found.first), np.empty_like(found.end)
        first[self.events], end[self.events] = found.first, found.end
        return Prefixes(self, first, end)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Return the running totals of per-event values, after a first row of zeros."""
        dtype = np.float64 if values.dtype.kind == "f" else np.int32
        totals = np.zeros((len(values) + 1, *values.shape[1:]), dtype)
        np.cumsum(values[self.events], axis=0, dtype=dtype, out=totals[1:])
        return totals

    def log_faded_counts(self, times: np.ndarray, timescale: float) -> np.ndarray:
        """Return, for each of the sorted events, the logarithm of its group's count by then.

        Each event in that count has faded by exp(−Δt / timescale).
        """
        sorted_times = times[self.events]
        gaps = np.diff(sorted_times, prepend=sorted_times[0])
        gaps[self._starts[:-1]] = NEVER
        clock = (gaps / timescale).clip(max=_FORGOTTEN).cumsum()
        return np.asarray(np.logaddexp.accumulate(clock) - clock)


@dataclass(frozen=True, eq=False)
class Prefixes:
    """Request i knows the events `groups.events[first[i]:end[i]]`.

    Every sum is read off a running total before `end`. A total less the target's own value would
    leak that value through the rounding error.
    """

    groups: Groups
    first: np.ndarray
    end: np.ndarray

    @property
    def count(self) -> np.ndarray:
        """How many events each request knows."""
        return np.asarray(self.end - self.first)

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Return each request's sum of the per-event values."""
        return self.sum_from(self.groups.totals(values))

    def sum_from(self, totals: np.ndarray) -> np.ndarray:
        """Return each request's sum, given `Groups.totals`."""
        return np.asarray(totals[self.end] - totals[self.first])

    def decayed_sum(self, values: np.ndarray, decay: float) -> np.ndarray:
        """Return the sums of `[events, columns]`, each weighted by `decay` per step back."""
        from scipy.signal import lfilter

        totals = lfilter([1.0], [1.0, -decay], values[self.groups.events], axis=0)
        totals = np.vstack([np.zeros(values.shape[1]), totals])
        return np.asarray(totals[self.end] - decay ** self.count[:, None] * totals[self.first])

    def back(self, values: np.ndarray, steps: int) -> np.ndarray:
        """Return the row of `[events, columns]` from so many events ago, or else NaN."""
        found = values[self.groups.events[(self.end - steps).clip(min=0)]]
        return np.where(self.count[:, None] >= steps, found, np.nan)

    def ages(self, times: np.ndarray, now: np.ndarray) -> np.ndarray:
        """Return the time from each request's last event until its `now`, or else `NEVER`."""
        last = self.groups.events[self.end - 1]
        return np.where(self.end > self.first, now - times[last], NEVER)

    def faded_count(self, log_counts: np.ndarray, scaled_ages: np.ndarray) -> np.ndarray:
        """Return each request's count from `Groups.log_faded_counts`, and `ages` in timescales."""
        return np.asarray(np.exp(log_counts[self.end - 1] - scaled_ages))
