"""Rivals at next-item: counts of training events, and votes by the user's recent ones."""

from functools import partial
from itertools import product, starmap
from typing import ClassVar, NamedTuple

import numpy as np

from bench.clock import DAY, MINUTE
from bench.errors import NotApplicable
from bench.grouping import ranges
from bench.tasks.rival import Events, Rival, register_rival


def popularity(events: Events) -> np.ndarray:
    """`[items]`, below 1, so that it can break the ties of whole counts."""
    counts = np.bincount(events.item[events.train])[1:]
    shares: np.ndarray = counts / (counts.max() + 1)
    return shares


@register_rival("popularity")
class Popularity(Rival):
    """Ranks items by how often training saw them."""

    task = "next-item"

    def __init__(self, events: Events) -> None:
        super().__init__(events)
        self.popularity = popularity(events)

    def predict(self, targets: np.ndarray) -> np.ndarray:
        return np.tile(self.popularity, (len(targets), 1))


@register_rival("markov")
class Markov(Popularity):
    """Ranks items by how often they followed the previous one, then by popularity."""

    def __init__(self, events: Events) -> None:
        super().__init__(events)
        later = events.train[events.train > events.first[events.train]]
        pairs = events.item[later - 1] * events.items + events.item[later] - 1
        self.pairs, self.counts = np.unique(pairs, return_counts=True)

    def predict(self, targets: np.ndarray) -> np.ndarray:
        size = self.events.items
        previous = self.events.item[targets - 1]
        starts, ends = np.searchsorted(self.pairs, [previous * size, (previous + 1) * size])
        found = ranges(starts, ends)
        row = np.arange(len(targets)).repeat(ends - starts)
        scores = super().predict(targets)
        scores[row, self.pairs[found] % size] += self.counts[found]
        return scores


VOTERS = 50
MAX_VALIDATION_TARGETS = 20_000
_CLOCK_GRID = (0.0, 0.25, 0.5, 1.0), (0.0, 1.0, 2.0, 3.0, 5.0), (0.0, 0.1, 0.2, 0.4)


class Weighting(NamedTuple):
    """A vote weighs (steps back)^−a · exp(b · cos(2πΔ / day)) · (1 + Δ / 60 s)^−c."""

    a: float
    b: float = 0.0
    c: float = 0.0


class Ballots:
    """The votes for some targets, ready to be counted under any weighting."""

    def __init__(self, events: Events, targets: np.ndarray) -> None:
        steps_back = np.arange(1, VOTERS + 1)
        voter = targets[:, None] - steps_back
        has_vote = (voter >= events.first[targets, None]) & (events.item[voter.clip(min=0)] > 0)
        row, column = np.nonzero(has_vote)
        voter = voter[has_vote]
        elapsed = events.request_time[targets[row]] - events.time[voter]
        self.terms = np.stack([
            -np.log(steps_back[column]),
            np.cos(2 * np.pi * (elapsed % DAY) / DAY),
            -np.log1p(elapsed / MINUTE),
        ])  # fmt: skip
        cells = row * events.items + events.item[voter] - 1
        candidates, self.candidate_of = np.unique(cells, return_inverse=True)
        self.row, self.column = np.divmod(candidates, events.items)

    def count(self, weighting: Weighting) -> np.ndarray:
        """The summed weight of each candidate: a target's `row`, and an item's `column`."""
        weights = np.exp(np.array(weighting) @ self.terms)
        return np.bincount(self.candidate_of, weights, len(self.row))


@register_rival("habit")
class Habit(Rival):
    """Each of the user's last 50 events votes for its item, the later ones more."""

    task = "next-item"
    grid: ClassVar[list[Weighting]] = [Weighting(a) for a in (0.0, 0.25, 0.5, 0.75, 1.0, 1.5)]

    def __init__(self, events: Events) -> None:
        if events.excludes_seen:
            raise NotApplicable("users do not repeat items")
        super().__init__(events)
        self.popularity = popularity(events)
        targets = events.valid[:: 1 + len(events.valid) // MAX_VALIDATION_TARGETS]
        ballots = Ballots(events, targets)
        self.weighting = max(self.grid, key=partial(self._gain, ballots, targets))

    def _scores(self, ballots: Ballots, weighting: Weighting) -> np.ndarray:
        """Above the popularity of any item that has no vote, and with popularity to break ties."""
        tie_break = 1e-9 * self.popularity[ballots.column]
        scores: np.ndarray = 100 + np.log(ballots.count(weighting)) + tie_break
        return scores

    def _gain(self, ballots: Ballots, targets: np.ndarray, weighting: Weighting) -> float:
        """The summed NDCG@10 of the targets that got a vote. No weighting moves the others."""
        scores = self._scores(ballots, weighting)
        is_target = ballots.column + 1 == self.events.item[targets[ballots.row]]
        of_target = np.full(len(targets), np.inf)
        of_target[ballots.row[is_target]] = scores[is_target]
        ranks = np.bincount(ballots.row, scores >= of_target[ballots.row], len(targets))
        return float((1 / np.log2(1 + ranks[(ranks > 0) & (ranks <= 10)])).sum())

    def predict(self, targets: np.ndarray) -> np.ndarray:
        ballots = Ballots(self.events, targets)
        scores = np.tile(self.popularity, (len(targets), 1))
        scores[ballots.row, ballots.column] = self._scores(ballots, self.weighting)
        return scores


@register_rival("habit-clock")
class HabitWithClock(Habit):
    """`habit`, with more weight for events at the same time of day, and for recent ones."""

    clockless = "habit"
    grid: ClassVar[list[Weighting]] = list(starmap(Weighting, product(*_CLOCK_GRID)))
