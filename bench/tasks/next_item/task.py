"""The field's task: rank the whole catalogue for the next event."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from bench.data.split import Part
from bench.grouping import ranges
from bench.nn.attention import Attention
from bench.tasks.batch import Batch
from bench.tasks.metric import Measure, Metric, require_finite
from bench.tasks.next_item.softmax import full_cross_entropy, rows_per_chunk, sampled_cross_entropy
from bench.tasks.rival import Rival
from bench.tasks.task import Blueprint, Model, Task

RARE_REPEATS = 0.01
"""Seen items are excluded where fewer training events than this share repeat a user's item."""


class NextItemModel(Model):
    """SASRec, with tied item embeddings."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        shape, counts = blueprint.shape, torch.from_numpy(blueprint.item_counts)
        self.negatives = blueprint.negatives
        self.items = nn.Embedding(len(counts) + 1, shape.width)
        nn.init.normal_(self.items.weight, std=0.02)
        nn.init.zeros_(self.items.weight[0])  # the unknown item, which training never meets
        self.backbone = blueprint.backbone(shape)
        proposal = counts.sqrt()
        self.proposal = nn.Buffer((proposal / proposal.sum()).float(), persistent=False)
        self.encoding = blueprint.encoding

    @property
    def catalogue(self) -> Tensor:
        """Row i is item i + 1."""
        return self.items.weight[1:]

    def states(self, batch: Batch, attention: Attention) -> Tensor:
        """`[B, S, width]`, whose products with the catalogue are the scores."""
        x = self.items(batch.item) * self.backbone.shape.width**0.5
        states: Tensor = self.backbone(self.encoding.embed(x, batch.query, batch.key), attention)
        return states

    def forward(self, batch: Batch) -> Tensor:
        """`[T, width]`: the targets' states."""
        return batch.at_targets(self.states(batch, self.attention(batch)))

    def loss(self, batch: Batch) -> Tensor:
        return self.cross_entropy(self(batch), batch)

    def cross_entropy(self, state: Tensor, batch: Batch, also: Tensor | None = None) -> Tensor:
        """`also` is the logarithm of a probability to add to each target's."""
        target = batch.target_item - 1
        if not self.negatives:
            return full_cross_entropy(state, self.catalogue, target, also)
        sample = torch.multinomial(self.proposal, self.negatives, replacement=True)
        return sampled_cross_entropy(state, self.catalogue, target, sample, self.proposal, also)

    def scorer(self, batch: Batch) -> Callable[[slice], Tensor]:
        """A function that gives some of the targets' `[rows, items]` scores."""
        state, catalogue = self(batch).float(), self.catalogue
        return lambda rows: state[rows] @ catalogue.T

    def as_probabilities(self, scores: Tensor) -> Tensor:
        return scores.softmax(-1)


class NextItem(Task):
    name = "next-item"
    steps_ahead = 1
    shows_labels = False
    plain_model = NextItemModel

    def targets(self, part: Part) -> np.ndarray:
        starts, ends = self.split.bounds(part)
        events = ranges(np.maximum(starts, self.split.log.offsets[:-1] + 1).clip(max=ends), ends)
        return events if part == "train" else events[self.split.item(events) > 0]

    @cached_property
    def excludes_seen(self) -> bool:
        training = self.split.training_events
        pairs = np.sort(training.user.astype(np.int64) * (self.split.items + 1) + training.item)
        return bool((pairs[1:] == pairs[:-1]).sum() < RARE_REPEATS * len(pairs))

    def predict(self, model: Model, batch: Batch) -> np.ndarray:
        assert isinstance(model, NextItemModel)
        scores_of, device = model.scorer(batch), batch.item.device
        with torch.autocast(device.type, enabled=False):  # bfloat16 scores would tie
            return self.ranks(scores_of, batch.events, device)

    def ranks(
        self, scores_of: Callable[[slice], Tensor], events: np.ndarray, device: torch.device
    ) -> np.ndarray:
        """Each target's rank, a chunk at a time. A tie counts against the target."""
        split = self.split
        ranks = np.empty(len(events), np.int64)
        step = rows_per_chunk(split.items, device)
        for rows in (slice(start, start + step) for start in range(0, len(events), step)):
            scores, chunk = scores_of(rows), events[rows]
            require_finite(torch.stack(scores.aminmax()).cpu().numpy())
            if self.excludes_seen:
                first = split.log.offsets[split.log.user_of(chunk)]
                row = np.arange(len(chunk)).repeat(chunk - first)
                seen = split.item(ranges(first, chunk))
                where = torch.from_numpy((row * split.items + seen - 1)[seen > 0]).to(device)
                scores.view(-1).index_fill_(0, where, -torch.inf)
            target = torch.from_numpy(split.item(chunk) - 1).to(device)[:, None]
            ranks[rows] = scores.ge_(scores.gather(1, target)).sum(1).cpu().numpy()
        return ranks

    def predict_by_rival(self, rival: Rival, events: np.ndarray) -> np.ndarray:
        def scores_of(rows: slice) -> Tensor:
            scores = np.array(rival.predict(events[rows].copy()), np.float64, order="C")
            wanted = (len(events[rows]), self.split.items)
            if scores.shape != wanted:
                raise ValueError(f"`predict` returns the shape {scores.shape}, not {wanted}")
            return torch.from_numpy(scores)

        return self.ranks(scores_of, events, torch.device("cpu"))

    def measure_one(
        self, metric: Metric, events: np.ndarray, predictions: np.ndarray
    ) -> dict[str, Measure | None]:
        return {metric.name: metric.measure(predictions)}

    def notes(self, origins: Sequence[Self]) -> list[str]:
        kept = sum(len(task.targets("test")) for task in origins)
        total = sum(task.split.size("test") for task in origins)
        seen = "excluded" if self.excludes_seen else "ranked too, since users repeat items"
        return [
            f"{kept:,} test targets among {self.split.items:,} items; {total - kept:,} "
            f"({1 - kept / total:.0%}) dropped as unseen in training or without history. "
            f"Seen items are {seen}."
        ]
