"""Sums over the events of a group, such as an item's, that had arrived by each request."""

from dataclasses import dataclass

import numpy as np

from bench.data.knowledge import NEVER

_FORGOTTEN = 40.0
"""After so many timescales, an event's weight is below what float64 can add."""


class Groups:
    """An index of events by group, such as by item, for sums over a group's earlier events.

    `events` lists the event indices by group, and within a group in their order of arrival.
    """

    def __init__(self, group: np.ndarray, arrivals: np.ndarray | None = None) -> None:
        """Index the events by `group`, which holds each event's group number from 0.

        `arrivals` lists the event indices in order of arrival. By default they arrive in order.
        """
        self._size = max(1, len(group))
        in_order = group if arrivals is None else group[arrivals]
        self._keys = in_order.astype(np.int64) * self._size + np.arange(len(group))
        self._keys.sort()
        ranks = (self._keys % self._size).astype(np.int32)
        self.events: np.ndarray = ranks if arrivals is None else arrivals[ranks]
        self._starts = np.append(0, np.bincount(group).cumsum()).astype(np.int32)

    def prefixes(self, group: np.ndarray, arrived: np.ndarray) -> "Prefixes":
        """Return, for each request i, the known events of the group `group[i]`.

        Request i knows the first `arrived[i]` events to arrive, counted over all groups.
        """
        first = self._starts.take(group, mode="clip")
        end = self._keys.searchsorted(group.astype(np.int64) * self._size + arrived)
        return Prefixes(self, first, end.astype(np.int32))

    def own_prefixes(self, arrived: np.ndarray) -> "Prefixes":
        """Return, for each event i, the known events of that event's own group.

        Event i knows the first `arrived[i]` events to arrive, counted over all groups.
        """
        found = self.prefixes(self._keys // self._size, arrived[self.events])  # sorted, so fast
        first = np.empty_like(found.first)
        first[self.events] = found.first
        end = np.empty_like(found.end)
        end[self.events] = found.end
        return Prefixes(self, first, end)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Return the cumulative sums of per-event values in group order, after a row of zeros."""
        dtype = np.float64 if values.dtype.kind == "f" else np.int32
        totals = np.zeros((len(values) + 1, *values.shape[1:]), dtype)
        np.cumsum(values[self.events], axis=0, dtype=dtype, out=totals[1:])
        return totals

    def log_faded_counts(self, times: np.ndarray, timescale: float) -> np.ndarray:
        """Return the logarithm of each group's faded event count at each of the group's events.

        The result is in the order of `events`. In a faded count, an event that is Δt old has the
        weight exp(−Δt / timescale).
        """
        sorted_times = times[self.events]
        gaps = np.diff(sorted_times, prepend=sorted_times[0])
        gaps[self._starts[:-1]] = NEVER
        clock = (gaps / timescale).clip(max=_FORGOTTEN).cumsum()
        return np.asarray(np.logaddexp.accumulate(clock) - clock)


@dataclass(frozen=True, eq=False)
class Prefixes:
    """The events of one group that each request knows, with sums and look-ups over them.

    Request i knows the events `groups.events[first[i]:end[i]]`. Every sum is read from a running
    total that stops before `end`. Subtracting the target's own value from a later total would leak
    that value through the rounding error.
    """

    groups: Groups
    first: np.ndarray
    end: np.ndarray

    @property
    def count(self) -> np.ndarray:
        """How many events each request knows."""
        return np.asarray(self.end - self.first)

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Return the sum of the per-event `values` over each request's known events."""
        return self.sum_from(self.groups.totals(values))

    def sum_from(self, totals: np.ndarray) -> np.ndarray:
        """Return the sum over each request's known events, from the result of `Groups.totals`."""
        return np.asarray(totals[self.end] - totals[self.first])

    def decayed_sum(self, values: np.ndarray, decay: float) -> np.ndarray:
        """Return the decayed sum of `[events, columns]` values over each request's known events.

        The latest event has the weight 1, and each step back multiplies the weight by `decay`.
        """
        from scipy.signal import lfilter

        totals = lfilter([1.0], [1.0, -decay], values[self.groups.events], axis=0)
        totals = np.vstack([np.zeros(values.shape[1]), totals])
        return np.asarray(totals[self.end] - decay ** self.count[:, None] * totals[self.first])

    def back(self, values: np.ndarray, steps: int) -> np.ndarray:
        """Return the row of `[events, columns]` values from `steps` events before each request.

        One step is the latest known event. A request that knows fewer events gets NaN.
        """
        found = values[self.groups.events[(self.end - steps).clip(min=0)]]
        return np.where(self.count[:, None] >= steps, found, np.nan)

    def ages(self, times: np.ndarray, now: np.ndarray) -> np.ndarray:
        """Return the time from each request's latest known event to `now`, or `NEVER` if none."""
        last = self.groups.events[self.end - 1]
        return np.where(self.end > self.first, now - times[last], NEVER)

    def faded_count(self, log_counts: np.ndarray, scaled_ages: np.ndarray) -> np.ndarray:
        """Return the exponentially faded count of each request's known events.

        `log_counts` is the result of `Groups.log_faded_counts`. `scaled_ages` is the result of
        `ages`, divided by the same timescale.
        """
        return np.asarray(np.exp(log_counts[self.end - 1] - scaled_ages))
