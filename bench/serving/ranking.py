"""Next-item requests, many users at a time."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import pad

from bench.clock import MICRO
from bench.data.live import QUIET, faded
from bench.serving.counts import Counts
from bench.serving.network import Network, as_tensors
from bench.serving.windows import Requests, time_inputs
from bench.tasks.next_item.task import NextItemModel

_STEPS, _SCORES = 1 << 13, 1 << 22
"""The most of each in a batch."""
_TRENDING = np.array([0, 1, 1 / 30])
"""For a new user: the day's count, and the month's as a rate per day."""


class Ranking:
    def __init__(self, network: Network, counts: Counts, requests: Requests, length: int) -> None:
        self.network, self.requests, self.length = network, requests, length
        # An earlier request takes the counts as they stand, as does one that has no time.
        is_live = requests.now >= counts.until and network.knows_request_time
        self.cutoff = requests.now - MICRO if is_live else counts.until
        self.trends = counts.trends_at(self.cutoff)
        self.is_counted = requests.events.micros <= min(self.cutoff, counts.until)
        self.visible = requests.visible

    def batches(self) -> Iterator[tuple[int, "Ranking"]]:
        """Each with its first user."""
        events = self.requests.events
        rows = min(_STEPS // self.length, _SCORES // self.trends.shape[1])
        for first in range(0, len(events.users), max(1, rows)):
            users = slice(first, first + max(1, rows))
            of_users = slice(*events.user.searchsorted([users.start, users.stop]))
            part = events[of_users]
            part = replace(part, users=events.users[users], user=part.user - first)
            batch = copy(self)
            batch.requests = replace(self.requests, events=part)
            batch.is_counted, batch.visible = self.is_counted[of_users], self.visible[users]
            yield first, batch

    def probabilities(self, popularity: np.ndarray) -> np.ndarray:
        """`[users, catalogue]`. Without a history they follow the trends, or else `popularity`."""
        model, size = self.network.model, self.trends.shape[1]
        assert isinstance(model, NextItemModel)
        scores = np.zeros((len(self.visible), size), np.float32)
        if self.visible.any():
            inputs, lengths = self.inputs()
            batch = self.network.batch(inputs, lambda _, shares: self.live_scores(shares), lengths)
            found = model.as_probabilities(model.scorer(batch)(slice(None)))
            scores = pad(found, (0, size - found.shape[1])).numpy()
        trending = _TRENDING @ self.trends
        trending = trending if trending.any() else np.pad(popularity, (0, size - len(popularity)))
        scores[self.visible == 0] = trending / trending.sum()
        return scores

    def inputs(self) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
        """The windows, padded on the right, and their lengths."""
        requests, events, sizes = self.requests, self.requests.events, self.requests.sizes
        start = requests.window_starts(1, self.length)
        lengths = (self.visible - start).clip(min=0)
        steps = np.arange(lengths.max() + 1)
        is_event = steps < lengths[:, None]
        rows = np.where(is_event, (sizes.cumsum() - sizes + start)[:, None] + steps, -1)
        offsets, of_requests = requests.utc_offsets()
        micros = np.append(events.micros, requests.now)[rows]
        offsets = np.where(is_event, np.append(offsets, 0)[rows], np.c_[of_requests])
        arrays = time_inputs(micros, offsets)
        for name in ("item", "category", "features"):
            arrays[name] = getattr(events, name)[rows[:, :-1]]
        return as_tensors(arrays), torch.from_numpy(lengths.clip(min=1))

    def live_scores(self, weights: torch.Tensor) -> torch.Tensor:
        """As `Live.scores`: the trends less each user's own part, and that user's history."""
        events, sizes, size = self.requests.events, self.requests.sizes, self.trends.shape[1]
        is_seen = np.arange(len(events)) < (sizes.cumsum() - sizes + self.visible)[events.user]
        known = events.item > 0
        pairs, pair = np.unique((events.user * size + events.item - 1)[known], return_inverse=True)
        row, column = np.divmod(pairs, size)
        ages = (self.cutoff - events.micros).clip(min=0)
        of_user = [np.bincount(pair, w[known], len(pairs)) for w in faded(ages) * self.is_counted]
        of_user = np.minimum(of_user, self.trends[:, column])
        own_totals = np.stack([np.bincount(row, weight, len(sizes)) for weight in of_user], 1)
        totals = self.trends.sum(1) - own_totals
        per_count = weights[:, :-1].numpy() / (totals.clip(min=0) + QUIET)
        scores = per_count @ self.trends
        per_event = weights[:, -1].numpy() / self.visible.clip(min=1)
        repeats = np.bincount(pair, is_seen[known], len(pairs))
        scores[row, column] += per_event[row] * repeats - (per_count[row] * of_user.T).sum(1)
        return torch.from_numpy(scores.clip(min=0).astype(np.float32))


def best_columns(scores: np.ndarray, k: int) -> np.ndarray:
    """`[rows, k or fewer]`, the highest first."""
    k = min(k, scores.shape[1])
    top = np.argpartition(-scores, k - 1, axis=1)[:, :k] if k else np.zeros((len(scores), 0), int)
    return np.take_along_axis(top, np.lexsort((top, -np.take_along_axis(scores, top, 1))), 1)
