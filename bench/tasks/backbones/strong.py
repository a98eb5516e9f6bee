"""The plain transformer, with what it needs to match plain counting.

An encoding can then no longer win by making up for the backbone. docs/protocol.md has each part.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from bench.data.live import EXPERTS
from bench.nn.attention import Attention
from bench.nn.backbone import Architecture, Block, Transformer, split_heads
from bench.tasks.backbones import register_backbone
from bench.tasks.batch import Batch
from bench.tasks.engagement.task import LabelModel, head_of, hide_items
from bench.tasks.next_item.pointer import add_pointer
from bench.tasks.next_item.task import NextItemModel, Scorer
from bench.tasks.task import Blueprint

HIDDEN_ITEM_SHARE = 0.5
MIN_EVENTS_FOR_EMBEDDING = 100
"""A rarer item is known by its rate alone; an embedding would only learn its labels by heart."""


class EvidenceAttention(nn.Module):
    """Attention that may attend to nothing, and may favour the keys of the query's own item."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.sink = nn.Parameter(torch.ones(heads))
        self.same_item = nn.Parameter(torch.linspace(3.0, 0.0, heads))

    def forward(
        self, attention: Attention, layer: int, q: Tensor, k: Tensor, v: Tensor, x: Tensor
    ) -> Tensor:
        q, k, v = split_heads(self.heads, q, k, v)
        return attention.with_sink(layer, q, k, v, self.sink, self.same_item, x).flatten(2)


class EvidenceBlock(Block):
    def __init__(self, shape: Architecture, layer: int) -> None:
        super().__init__(shape, layer)
        self.no_history = None
        self.evidence = EvidenceAttention(shape.heads)

    def attend(self, attention: Attention, q: Tensor, k: Tensor, v: Tensor, x: Tensor) -> Tensor:
        mixed: Tensor = self.evidence(attention, self.layer, q, k, v, x)
        return mixed


class ResidualEngagementModel(LabelModel):
    """Starts from the item's live rate, and learns what the user's history adds to it."""

    reads_counts = True

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        shape = blueprint.shape
        rates = torch.tensor(blueprint.label_rates, dtype=torch.float32)
        labels, features = len(rates), 2 + 3 * len(rates)
        self.items = nn.Embedding(len(blueprint.item_counts) + 1, shape.width)
        nn.init.normal_(self.items.weight, std=0.05)
        counts = torch.from_numpy(np.append(0, blueprint.item_counts))
        self.has_embedding = nn.Buffer(counts >= MIN_EVENTS_FOR_EMBEDDING)
        self.count_input = nn.Linear(features, shape.width, bias=False)
        self.actions = nn.Linear(labels, shape.width)  # by its bias, events can be counted
        self.backbone = blueprint.backbone(shape)
        self.similarity = nn.Linear(shape.width, shape.width)
        self.pooling = EvidenceAttention(shape.heads)
        self.head = head_of(shape, labels)
        self.centre = nn.Buffer(nn.functional.pad(rates.logit(), (0, features - labels)))
        self.encoding = blueprint.encoding

    def forward(self, batch: Batch) -> Tensor:
        assert batch.counted is not None
        offset = batch.counted[..., : batch.labels.shape[-1]]
        item = batch.item * self.has_embedding[batch.item]
        item = hide_items(item, HIDDEN_ITEM_SHARE) if self.training else item
        x = self.items(item) + self.count_input(batch.counted - self.centre)
        actions = self.actions(2 * (batch.labels - offset.sigmoid()).nan_to_num())

        attention = self.attention(batch)
        state = self.backbone(self.encoding.embed(x, batch.query, batch.key), attention, actions)
        q = k = self.similarity(state)
        pooled = self.pooling(attention, self.backbone.shape.layers, q, k, actions, state)
        change: Tensor = self.head(batch.at_targets(torch.cat([state, pooled], dim=-1)))
        return change.float() + batch.at_targets(offset)


class MixtureModel(NextItemModel):
    """A gate shares the probability among the softmax, the live counts, and a pointer's heads.

    The pointer weighs the window's events, and the encoding steers it. As habit, a head gives each
    weight to that event's item; as neighbours, it spreads the weight over the item's neighbours.
    """

    reads_counts = True

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        shape = blueprint.shape
        assert blueprint.neighbours
        self.neighbour_items = nn.Buffer(torch.from_numpy(blueprint.neighbours[0]))
        self.neighbour_weights = nn.Buffer(torch.from_numpy(blueprint.neighbours[1]))
        self.query_key = nn.Linear(shape.width, 2 * shape.width)
        self.experts = [1, 2 * shape.heads, EXPERTS]
        """The gate's outputs: the softmax, habit and neighbours, and the live counts."""
        self.gates = nn.Linear(shape.width, sum(self.experts))

    @classmethod
    def extra_passes(cls) -> int:
        return 1

    def mixture(self, batch: Batch, votes: Tensor | None = None) -> tuple[Tensor, ...]:
        """For each target: its state, the softmax's log share, the `[T, 2, heads]` shares of habit
        and of neighbours, those of the live counts, and what `Attention.at_steps` gives."""
        shape, attention = self.backbone.shape, self.attention(batch)
        states = self.states(batch, attention)
        both, gates = self.query_key(states), self.gates(states)
        q, k = split_heads(shape.heads, *both.chunk(2, dim=-1))
        last_pass = self.encoding.dims.layers - 1
        pointed = attention.at_steps(last_pass, q, k, batch.scored, votes, states)
        # Along a short last axis, log_softmax is many times slower.
        log_shares = batch.at_targets(gates).float().T.log_softmax(0).T
        _, pointer, live = log_shares.exp().split(self.experts, dim=-1)
        pointer = pointer.unflatten(1, (2, -1))
        return batch.at_targets(states), log_shares[:, 0], pointer, live, pointed

    def loss(self, batch: Batch) -> Tensor:
        experts, item = batch.experts, batch.item
        assert experts and experts.of_target is not None
        if self.training:
            # A window of new items must still be served, so each hides a random share of its own.
            share = torch.rand(len(item), 1, device=item.device)
            batch = replace(batch, item=hide_items(item, share))
        state, log_share, pointer, live, votes = self.mixture(batch, experts.votes)
        counted = (pointer * votes.mT).sum((1, 2)) + (live * experts.of_target).sum(1)
        # −log(share · softmax + counted), with the share taken out of the sum.
        also = counted.clamp(min=1e-30).log() - log_share
        return self.cross_entropy(state, batch, also) - log_share.sum()

    def scorer(self, batch: Batch) -> Scorer:
        experts, catalogue = batch.experts, self.catalogue
        assert experts
        state, log_share, pointer, live, weights = self.mixture(batch)
        habit, neighbours = ((share[..., None] * weights).sum(1) for share in pointer.unbind(1))
        item, table = experts.item[batch.rows], (self.neighbour_items, self.neighbour_weights)

        def scores_of(rows: Any) -> Tensor:
            scores = experts.scores(rows, live[rows])
            softmax = (state[rows].float() @ catalogue.T).softmax(1)
            scores[:, : len(catalogue)].addcmul_(softmax, log_share[rows, None].exp())
            add_pointer(scores, item[rows], habit[rows], neighbours[rows], table)
            return scores

        return scores_of

    def as_probabilities(self, scores: Tensor) -> Tensor:
        return scores


@register_backbone("strong")
class Strong(Transformer):
    """The plain transformer, with live counts, evidence that can be counted, and a pointer."""

    task_models: ClassVar[Mapping[str, Any]] = {
        "engagement": ResidualEngagementModel,
        "next-item": MixtureModel,
    }
    patience_steps = 100

    @staticmethod
    def block(shape: Architecture, layer: int) -> nn.Module:
        return EvidenceBlock(shape, layer) if shape.has_actions else Block(shape, layer)
