"""Live counts: what everyone had done by the time of each request, under `Knowledge`'s rule.

Each is made by sorting the events once or twice, and takes a few numbers per event.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from bench.clock import DAY, HOUR, MICRO
from bench.data.knowledge import NEVER
from bench.data.neighbours import Neighbours
from bench.data.split import Split
from bench.grouping import ranges

PRIOR_EVENTS = 10
"""How many events the smoothing of an item's rate toward the overall rate is worth."""
TIMESCALES = np.array([HOUR, DAY, 30 * DAY]) * float(MICRO)
"""In a trend, an event fades as exp(−Δt/τ), for each of these τ."""
EXPERTS = len(TIMESCALES) + 1
"""The trends, and then the user's own history."""
QUIET = 0.01
"""Added to a trend's total, so that one with nothing left but rounding error gives no shares."""
_FORGOTTEN = 40.0
"""After so many timescales, an event's weight is below what float64 can add."""


def smoothed(positives: np.ndarray, count: np.ndarray, overall: np.ndarray) -> np.ndarray:
    return np.asarray((positives + PRIOR_EVENTS * overall) / (count + PRIOR_EVENTS))


def faded(elapsed: np.ndarray) -> np.ndarray:
    """`[timescales, ...]`: the weights of events so many microseconds old."""
    return np.asarray(np.exp(-elapsed / TIMESCALES[:, None]))


def trend_shares(of_item: np.ndarray, of_all: np.ndarray) -> np.ndarray:
    return np.asarray(of_item.clip(min=0) / (of_all.clip(min=0) + QUIET))


class _Groups:
    """The events sorted by group, and within one by `order`, of which each request knows a prefix.

    The request of `events[i]` knows `events[first[i]:end[i]]` of its own group.
    """

    def __init__(self, group: np.ndarray, order: np.ndarray, known: np.ndarray) -> None:
        size = len(order)
        keys = group[order].astype(np.int64) * size + np.arange(size)
        keys.sort()
        self.events = order[keys % size]
        group_keys = keys - keys % size
        self.first = keys.searchsorted(group_keys).astype(np.int32)
        self.end = keys.searchsorted(group_keys + known[self.events]).astype(np.int32)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Of whole numbers, so that no rounding error carries a value that is not known."""
        totals = np.append(np.int32(0), values[self.events].cumsum(dtype=np.int32))
        return self._by_event(totals[self.end] - totals[self.first])

    @property
    def counts(self) -> np.ndarray:
        return self._by_event(self.end - self.first)

    def add_faded(self, to: np.ndarray, sign: int, times: np.ndarray, now: np.ndarray) -> None:
        """Adds each request's faded count of its group to `to`, `[timescales, events]`."""
        times, last = times[self.events], self.end - 1
        age = np.where(self.end > self.first, now[self.events] - times[last], NEVER)
        gaps = np.diff(times, prepend=times[0])
        gaps[self.first] = NEVER
        del times
        for row, timescale in zip(to, TIMESCALES, strict=True):
            clock = (gaps / timescale).clip(max=_FORGOTTEN).cumsum()
            log_counts = np.logaddexp.accumulate(clock) - clock
            row[self.events] += sign * np.exp(log_counts[last] - age / timescale)

    def _by_event(self, values: np.ndarray) -> np.ndarray:
        placed = np.empty_like(values)
        placed[self.events] = values
        return placed


@dataclass(frozen=True)
class Trend:
    """Everyone's faded counts at one moment."""

    time: int
    known: int
    """How many events are in them."""
    counts: np.ndarray
    """`[timescales, catalogue]`."""


class Live:
    """The catalogue numbers the items from 1: training's, then the others as they appear."""

    def __init__(self, split: Split) -> None:
        self.split = split
        self.knowledge = split.knowledge
        self._trends: list[Trend] = []

    @cached_property
    def _order(self) -> np.ndarray:
        return self.knowledge.counted_at.argsort(kind="stable").astype(np.int32)

    @cached_property
    def _times(self) -> np.ndarray:
        return np.asarray(self.knowledge.counted_at[self._order])

    @cached_property
    def _known(self) -> np.ndarray:
        """How many events of `_order` each request knows."""
        known = np.empty(len(self._order), np.int32)
        known[self._order] = self._times.searchsorted(self.knowledge.cutoff[self._order], "right")
        return known

    @cached_property
    def _arrivals(self) -> tuple[np.ndarray, np.ndarray]:
        """The log's codes of the items that training has not seen, and when each is first seen."""
        numbers = self.split.item_numbers
        first = np.full(len(numbers), NEVER)
        np.minimum.at(first, self.split.log.item, self.knowledge.counted_at)
        codes = np.flatnonzero(numbers == 0)
        codes = codes[first[codes].argsort(kind="stable")]
        return codes, first[codes]

    @cached_property
    def codes(self) -> np.ndarray:
        """The log's code of each item of the catalogue."""
        return np.append(np.flatnonzero(self.split.item_numbers), self._arrivals[0])

    @cached_property
    def item(self) -> np.ndarray:
        """Each event's item, by its number in the catalogue."""
        return np.asarray((self.codes.argsort() + 1).astype(np.int32)[self.split.log.item])

    def catalogue_size(self, events: np.ndarray) -> np.ndarray:
        """How many of the catalogue's items had been seen by each of these requests."""
        if self.split.kind == "leave-one-out":
            return np.full(len(events), len(self.codes))
        arrived = self._arrivals[1].searchsorted(self.knowledge.cutoff[events], "right")
        row, history = self.histories(events)
        size: np.ndarray = self.split.items + arrived
        np.maximum.at(size, row, self.item[history])
        return size

    def histories(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All that these requests see of their own users: each one's row, and the event."""
        log = self.split.log
        first, end = log.offsets[log.user_of(events)], self.knowledge.visible[events]
        return np.arange(len(events)).repeat(end - first), ranges(first, end)

    @cached_property
    def item_rates(self) -> np.ndarray:
        """`[events, labels]`: the smoothed rate of each event's item, before its request."""
        log, by_item = self.split.log, _Groups(self.item, self._order, self._known)
        rates, counts = np.empty(log.labels.shape, np.float32), by_item.counts
        for index, overall in enumerate(self.split.label_rates):
            given = counts if log.labelled is None else by_item.sums(log.labelled[:, index])
            rates[:, index] = smoothed(by_item.sums(log.labels[:, index]), given, overall)
        return rates

    @cached_property
    def shares(self) -> np.ndarray:
        """`[events, EXPERTS]`: what `scores` gives each event's own item, by each expert alone."""
        log, user = self.split.log, self.split.log.user
        pair = np.unique(user.astype(np.int64) * len(self.codes) + log.item, return_inverse=True)[1]
        pair, visible = pair.astype(np.int32), self.knowledge.visible
        of_item = self._of_others(self.item, pair)
        shares = np.empty((len(log), EXPERTS), np.float32)
        for index, totals in enumerate(self._trend_totals):
            shares[:, index] = trend_shares(of_item[index], totals)
        del of_item
        repeats = _Groups(pair, np.arange(len(log), dtype=np.int32), visible).counts
        shares[:, -1] = repeats / (visible - log.offsets[user]).clip(min=1)
        return shares

    @cached_property
    def _trend_totals(self) -> np.ndarray:
        user = self.split.log.user
        return self._of_others(np.zeros_like(user), user)

    def _of_others(self, group: np.ndarray, of_user: np.ndarray) -> np.ndarray:
        """`[timescales, events]`: each request's faded count of its group, less its user's part.

        On a sparse log, the user's own events would hand their clock to a model that has none.
        """
        counts = np.zeros((len(TIMESCALES), len(group)), np.float32)
        clocks = self.knowledge.counted_at, self.knowledge.cutoff
        for sign, members in ((1, group), (-1, of_user)):
            _Groups(members, self._order, self._known).add_faded(counts, sign, *clocks)
        return counts

    def scores(self, events: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`[events, catalogue]`: the experts' shares of each item, under `[events, EXPERTS]`."""
        log, cutoff = self.split.log, self.knowledge.cutoff[events]
        per_count = weights[:, :-1] / (self._trend_totals[:, events].T.clip(min=0) + QUIET)
        scores = np.empty((len(events), len(self.codes)))
        in_time = cutoff.argsort()
        for row, counts in zip(in_time, self._trends_at(cutoff[in_time]), strict=True):
            np.dot(per_count[row], counts, out=scores[row])

        user = log.user_of(events)
        row = np.arange(len(events)).repeat(np.diff(log.offsets)[user])
        of_user = ranges(log.offsets[user], log.offsets[user + 1])
        is_counted = self.knowledge.counted_at[of_user] <= cutoff[row]
        row, of_user = row[is_counted], of_user[is_counted]
        ages = cutoff[row] - self.knowledge.counted_at[of_user]
        np.subtract.at(
            scores, (row, self.item[of_user] - 1), (per_count[row].T * faded(ages)).sum(0)
        )
        scores.clip(min=0, out=scores)

        row, history = self.histories(events)
        per_event = weights[:, -1] / np.bincount(row, minlength=len(events)).clip(min=1)
        np.add.at(scores, (row, self.item[history] - 1), per_event[row])
        return scores

    def _trends_at(self, times: np.ndarray) -> Iterator[np.ndarray]:
        """`Trend.counts` at each of these ascending times, in one array that is used again.

        They go on from the last trend that was asked for, or else from the earliest.
        """
        nothing = Trend(times[0], 0, np.zeros((len(TIMESCALES), len(self.codes))))
        start = next((trend for trend in self._trends if trend.time <= times[0]), nothing)
        counts, known = start.counts.copy(), self._times.searchsorted(times, "right")
        arrived, new = np.diff(known, prepend=start.known), slice(start.known, known[-1])
        weights = faded(times.repeat(arrived) - self._times[new]).T.ravel()
        cells = self.item[self._order[new], None] - 1 + np.arange(0, counts.size, counts.shape[1])
        cells, flat = cells.ravel(), counts.ravel()
        bounds = pairwise([0, *(arrived.cumsum() * len(counts)).tolist()])
        fades = faded(np.diff(times, prepend=start.time)).T[:, :, None]
        earliest = None if start is nothing else self._trends[-1]
        for time, count, fade, (first, end) in zip(times, known, fades, bounds, strict=True):
            counts *= fade
            np.add.at(flat, cells[first:end], weights[first:end])
            earliest = earliest or Trend(time, count, counts.copy())
            yield counts
        self._trends = [Trend(time, count, counts), *filter(None, [earliest])]

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.split.training_events, self.split.items)
