"""Rivals that only count training events."""

import numpy as np

from bench.data.events import ranges
from bench.tasks.rival import Events, Rival, register_rival

PRIOR_EVENTS = 10
"""How many events the smoothing is worth."""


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


@register_rival("smoothed-rates")
class SmoothedRates(Rival):
    """Adds the log odds of the item's training rate and of the user's rate so far."""

    task = "engagement"

    def predict(self, targets: np.ndarray) -> np.ndarray:
        return np.stack([self._logits(targets, label) for label in self.events.labels.T], axis=1)

    def _logits(self, targets: np.ndarray, label: np.ndarray) -> np.ndarray:
        events, train = self.events, self.events.train
        rate = (label[train].sum() + 0.5) / (len(train) + 1)
        item = events.item[targets]
        item_count = np.bincount(events.item[train], minlength=events.items + 1)[item]
        item_sum = np.bincount(events.item[train], label[train], events.items + 1)[item]
        first, visible = events.first[targets], events.visible[targets]
        before = np.append(0, label.cumsum(dtype=np.int32))
        logits: np.ndarray = (
            _log_odds(item_sum, item_count, rate)
            + _log_odds(before[visible] - before[first], visible - first, rate)
            - np.log(rate / (1 - rate))
        )
        return logits


def _log_odds(positives: np.ndarray, count: np.ndarray, prior: float) -> np.ndarray:
    smoothed = (positives + PRIOR_EVENTS * prior) / (count + PRIOR_EVENTS)
    odds: np.ndarray = np.log(smoothed / (1 - smoothed))
    return odds
