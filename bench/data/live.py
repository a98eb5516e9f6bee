"""Live counts: what everyone had done by the time of each request, under `Knowledge`'s rule.

Each is made by sorting the events once or twice, and takes a few numbers per event.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bench.clock import DAY, HOUR, MICRO
from bench.data.knowledge import NEVER
from bench.data.neighbours import Neighbours
from bench.data.prefixes import Groups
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
_REQUESTS, _ARRIVALS = 32, 1024
"""Requests share one trend, until there are so many of them, or so many events between them."""


def smoothed(positives: np.ndarray, count: np.ndarray, overall: np.ndarray) -> np.ndarray:
    return np.asarray((positives + PRIOR_EVENTS * overall) / (count + PRIOR_EVENTS))


def faded(elapsed: np.ndarray) -> np.ndarray:
    """`[timescales, ...]`: the weights of events so many microseconds old."""
    return np.asarray(np.exp(-elapsed / TIMESCALES[:, None]))


def trend_shares(of_item: np.ndarray, of_all: np.ndarray) -> np.ndarray:
    return np.asarray(of_item.clip(min=0) / (of_all.clip(min=0) + QUIET))


@dataclass(frozen=True)
class Trend:
    """Everyone's faded counts at one moment."""

    time: int
    known: int
    """How many events are in them."""
    counts: np.ndarray
    """`[timescales, catalogue]`."""


@dataclass(frozen=True, eq=False)
class _Pairs:
    """The distinct pairs of a user and an item, sorted by user."""

    of_event: np.ndarray
    item: np.ndarray
    offsets: np.ndarray
    """User u owns the pairs `offsets[u]:offsets[u + 1]`."""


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
        return np.asarray((highest[self.split.sight.visible] - floor).clip(min=0), np.int32)

    @cached_property
    def _pairs(self) -> "_Pairs":
        keys = self.split.log.user.astype(np.int64) * (len(self.codes) + 1) + self.item
        distinct, of_event = np.unique(keys, return_inverse=True)
        user, item = np.divmod(distinct, len(self.codes) + 1)
        offsets = user.searchsorted(np.arange(self.split.log.users + 1))
        return _Pairs(of_event.astype(np.int32), item.astype(np.int32), offsets)

    @cached_property
    def _pairs_by_row(self) -> Groups:
        return Groups(self._pairs.of_event)

    @cached_property
    def _pairs_by_time(self) -> tuple[Groups, list[np.ndarray]]:
        """The pairs' events as they are counted, and their faded counts for each timescale."""
        groups, times = Groups(self._pairs.of_event, self._order), self.knowledge.counted_at
        return groups, [groups.log_faded_counts(times, timescale) for timescale in TIMESCALES]

    def _seen_pairs(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the row, pair and count of each item in these requests' visible histories.

        The work goes by a user's distinct items, so it is bounded however long a history is.
        """
        user = self.split.log.user_of(events)
        first, end = self._pairs.offsets[user], self._pairs.offsets[user + 1]
        row, pair = np.arange(len(events)).repeat(end - first), ranges(first, end)
        count = self._pairs_by_row.prefixes(pair, self.split.sight.visible[events][row]).count
        is_seen = count > 0
        return row[is_seen], pair[is_seen], count[is_seen]

    def seen_items(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and the item of each distinct item in these requests' histories."""
        row, pair, _ = self._seen_pairs(events)
        return row, self._pairs.item[pair]

    @cached_property
    def item_rates(self) -> np.ndarray:
        """`[events, labels]`: the smoothed rate of each event's item, before its request."""
        log, of_item = self.split.log, Groups(self.item, self._order).own_prefixes(self._known)
        rates = np.empty(log.labels.shape, np.float32)
        for index, overall in enumerate(self.split.label_rates):
            given = of_item.count if log.labelled is None else of_item.sum(log.labelled[:, index])
            rates[:, index] = smoothed(of_item.sum(log.labels[:, index]), given, overall)
        return rates

    @cached_property
    def shares(self) -> np.ndarray:
        """`[events, EXPERTS]`: what `scores` gives each event's own item, by each expert alone."""
        log, visible = self.split.log, self.split.sight.visible
        of_item = self._of_others(self.item, self._pairs.of_event)
        shares = np.empty((len(log), EXPERTS), np.float32)
        for index, totals in enumerate(self._trend_totals):
            shares[:, index] = trend_shares(of_item[index], totals)
        del of_item
        repeats = self._pairs_by_row.own_prefixes(visible).count
        shares[:, -1] = repeats / (visible - log.offsets[log.user]).clip(min=1)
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
        times = self.knowledge.counted_at
        for sign, members in ((1, group), (-1, of_user)):
            groups = Groups(members, self._order)
            known = groups.own_prefixes(self._known)
            ages = known.ages(times, self.knowledge.cutoff)
            for row, timescale in zip(counts, TIMESCALES, strict=True):
                log_counts = groups.log_faded_counts(times, timescale)
                row += sign * known.faded_count(log_counts, ages / timescale)
        return counts

    def scores(self, events: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`[events, catalogue]`: the experts' shares of each item, under `[events, EXPERTS]`."""
        cutoff, known = self.knowledge.cutoff[events], self._known[events]
        per_count = weights[:, :-1].T / (self._trend_totals[:, events].clip(min=0) + QUIET)
        scores = self._everyones_counts(cutoff, known, per_count)

        row, pair, repeats = self._seen_pairs(events)
        groups, log_counts = self._pairs_by_time
        counted = groups.prefixes(pair, known[row])
        ages = counted.ages(self.knowledge.counted_at, cutoff[row])
        cells = row * len(self.codes) + self._pairs.item[pair] - 1
        of_others = scores.ravel()[cells]
        for weight, logs, timescale in zip(per_count, log_counts, TIMESCALES, strict=True):
            of_others -= weight[row] * counted.faded_count(logs, ages / timescale)
        per_event = weights[:, -1] / np.bincount(row, repeats, len(events)).clip(min=1)
        scores.ravel()[cells] = of_others.clip(min=0) + per_event[row] * repeats
        return scores

    def _everyones_counts(
        self, cutoff: np.ndarray, known: np.ndarray, per_count: np.ndarray
    ) -> np.ndarray:
        """Return `[requests, catalogue]` faded counts, weighted by `[timescales, requests]`."""
        scores, in_time = np.empty((len(cutoff), len(self.codes))), cutoff.argsort()
        group = np.arange(len(cutoff)) // _REQUESTS + known[in_time] // _ARRIVALS
        for rows in np.split(in_time, 1 + np.flatnonzero(np.diff(group))):
            trend = self._trend_at(cutoff[rows[0]], known[rows[0]])
            scores[rows] = (per_count[:, rows] * faded(cutoff[rows] - trend.time)).T @ trend.counts
            row = rows.repeat(known[rows] - trend.known)
            since = self._order[ranges(np.full(len(rows), trend.known), known[rows])]
            ages = cutoff[row] - self.knowledge.counted_at[since]
            added = np.einsum("tp,tp->p", per_count.take(row, 1), faded(ages))
            np.add.at(scores.ravel(), row * len(self.codes) + self.item[since] - 1, added)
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
