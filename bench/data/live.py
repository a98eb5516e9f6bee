"""Live counts: what everyone had done by the time of each request, under `Knowledge`'s rule.

Each is made by sorting the events once or twice, and takes a few numbers per event.
"""

from dataclasses import dataclass
from functools import cached_property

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
_REQUESTS, _ARRIVALS = 32, 1024
"""Requests share one trend, until there are so many of them, or so many events between them."""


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
        return np.asarray(np.maximum(self.split.items + arrived, self._newest_seen[events]))

    @cached_property
    def _newest_seen(self) -> np.ndarray:
        """The highest item that each request sees of its own user, or less than 1."""
        floor = self.split.log.user.astype(np.int64) * (len(self.codes) + 1)
        highest = np.append(0, np.maximum.accumulate(floor + self.item))
        return np.asarray((highest[self.knowledge.visible] - floor).clip(min=0), np.int32)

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
        log, cutoff, known = self.split.log, self.knowledge.cutoff[events], self._known[events]
        per_count = weights[:, :-1].T / (self._trend_totals[:, events].clip(min=0) + QUIET)
        scores, in_time = np.empty((len(events), len(self.codes))), cutoff.argsort()

        def add(row: np.ndarray, counted: np.ndarray, values: np.ndarray) -> None:
            np.add.at(scores.ravel(), row * len(self.codes) + self.item[counted] - 1, values)

        def weight(row: np.ndarray, counted: np.ndarray) -> np.ndarray:
            ages = cutoff[row] - self.knowledge.counted_at[counted]
            return np.asarray(np.einsum("tp,tp->p", per_count.take(row, 1), faded(ages)))

        group = np.arange(len(events)) // _REQUESTS + known[in_time] // _ARRIVALS
        for rows in np.split(in_time, 1 + np.flatnonzero(np.diff(group))):
            trend = self._trend_at(cutoff[rows[0]], known[rows[0]])
            scores[rows] = (per_count[:, rows] * faded(cutoff[rows] - trend.time)).T @ trend.counts
            row = rows.repeat(known[rows] - trend.known)
            since = self._order[ranges(np.full(len(rows), trend.known), known[rows])]
            add(row, since, weight(row, since))

        user = log.user_of(events)
        row = np.arange(len(events)).repeat(log.offsets[user + 1] - log.offsets[user])
        of_user = ranges(log.offsets[user], log.offsets[user + 1])
        is_counted = self.knowledge.counted_at[of_user] <= cutoff[row]
        row, of_user = row[is_counted], of_user[is_counted]
        add(row, of_user, -weight(row, of_user))
        scores.clip(min=0, out=scores)

        row, history = self.histories(events)
        per_event = weights[:, -1] / np.bincount(row, minlength=len(events)).clip(min=1)
        add(row, history, per_event[row])
        return scores

    def _trend_at(self, time: int, known: int) -> Trend:
        """It goes on from the last one that was asked for, or else from the earliest."""
        start = next((trend for trend in self._trends if trend.time <= time), None)
        start = start or Trend(time, 0, np.zeros((len(TIMESCALES), len(self.codes))))
        counts, new = start.counts * faded(np.array([time - start.time])), slice(start.known, known)
        for row, weights in zip(counts, faded(time - self._times[new]), strict=True):
            np.add.at(row, self.item[self._order[new]] - 1, weights)
        trend = Trend(time, known, counts)
        self._trends = [trend, min([trend, *self._trends], key=lambda each: each.time)]
        return trend

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.split.training_events, self.split.items)
