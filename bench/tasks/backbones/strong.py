"""The plain transformer, with what it needs to match plain counting.

An encoding can then no longer win by making up for the backbone. docs/protocol.md has each part.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from bench.nn.attention import Attention
from bench.nn.backbone import Architecture, Block, Transformer, split_heads
from bench.nn.layers import run_layers
from bench.tasks.backbones import register_backbone
from bench.tasks.batch import Batch
from bench.tasks.engagement.task import LabelModel, head_of, hide_items
from bench.tasks.next_item.task import NextItemModel
from bench.tasks.task import Blueprint, Task

HIDDEN_ITEM_SHARE = 0.5
MIN_EVENTS_FOR_EMBEDDING = 100
"""A rarer item is known by its rate alone; an embedding would only learn its labels by heart."""


class EvidenceAttention(nn.Module):
    """Attention that may attend to nothing, and may favour the keys of the query's own item."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.nothing = nn.Parameter(torch.ones(heads))
        self.same_item = nn.Parameter(torch.linspace(3.0, 0.0, heads))

    def forward(
        self, attention: Attention, layer: int, q: Tensor, k: Tensor, v: Tensor, x: Tensor
    ) -> Tensor:
        q, k, v = split_heads(self.heads, q, k, v)
        return attention.or_nothing(layer, q, k, v, self.nothing, self.same_item, x).flatten(2)


class EvidenceBlock(Block):
    def __init__(self, shape: Architecture, layer: int) -> None:
        super().__init__(shape, layer)
        self.no_history = None
        self.evidence = EvidenceAttention(shape.heads)

    def attend(self, attention: Attention, q: Tensor, k: Tensor, v: Tensor, x: Tensor) -> Tensor:
        mixed: Tensor = self.evidence(attention, self.layer, q, k, v, x)
        return mixed


class ResidualEngagementModel(LabelModel):
    """Starts from the item's training rate, and learns what the user's history adds to it."""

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
        x = self.items(item) + run_layers([self.count_input], batch.counted - self.centre)
        actions = run_layers([self.actions], 2 * (batch.labels - offset.sigmoid()))

        attention = self.attention(batch)
        state = self.backbone(self.encoding.embed(x, batch.query, batch.key), attention, actions)
        q = k = run_layers([self.similarity], state)
        pooled = self.pooling(attention, self.backbone.shape.layers, q, k, actions, state)
        change = run_layers([self.head], batch.at_targets(torch.cat([state, pooled], dim=-1)))
        return change.float() + batch.at_targets(offset)


class PointerModel(NextItemModel):
    """Mixes the softmax over the catalogue with a pointer at the window's own events.

    Where seen items are excluded there is nothing to point at, and it is the plain model.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        shape = blueprint.shape
        self.points = not blueprint.excludes_seen
        if self.points:
            self.query_key = nn.Linear(shape.width, 2 * shape.width)
            self.gates = nn.Linear(shape.width, 1 + shape.heads)  # the catalogue, then each head

    @classmethod
    def extra_passes(cls, task: Task) -> int:
        return int(not task.excludes_seen)

    def pointer_inputs(self, batch: Batch, attention: Attention) -> tuple[Tensor, ...]:
        """The states, the pointer's queries and keys, and `[B, S, 1 + H]` log shares."""
        states = self.states(batch, attention)
        both, gates = (run_layers([layer], states) for layer in (self.query_key, self.gates))
        q, k = split_heads(self.backbone.shape.heads, *both.chunk(2, dim=-1))
        # Along a short last axis, log_softmax is many times slower.
        log_shares = gates.float().movedim(-1, 0).log_softmax(0).movedim(0, -1)
        return states, q, k, log_shares

    def mixture(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """For each target: its state, the catalogue's log share, and `[T, S]` pointer weights."""
        shape, attention = self.backbone.shape, self.attention(batch)
        states, q, k, log_shares = self.pointer_inputs(batch, attention)
        weights = attention.logits(shape.layers, q, k, x=states).float().softmax(-1)  # [B, H, S, S]
        pointer = (weights * log_shares[..., 1:].exp().transpose(1, 2)[..., None]).sum(1)
        state, log_share, pointer = map(batch.at_targets, (states, log_shares[..., 0], pointer))
        return state, log_share, pointer

    def loss(self, batch: Batch) -> Tensor:
        if not self.points:
            return super().loss(batch)
        # Only the weight on each target's own item is needed, which spares the S × S weights.
        attention = self.attention(batch)
        states, q, k, log_shares = self.pointer_inputs(batch, attention)
        targets = batch.item.new_zeros(batch.item.shape)
        targets.view(-1)[batch.scored] = batch.target_item
        weights = attention.weight_on(self.backbone.shape.layers, q, k, targets, states)
        on_target = (weights * log_shares[..., 1:].exp()).sum(-1)
        state, log_share, on_target = map(batch.at_targets, (states, log_shares[..., 0], on_target))
        pointed = on_target.clamp(min=1e-30).log()
        # −log(share · softmax + pointed), with the share taken out of the sum.
        return self.cross_entropy(state, batch, also=pointed - log_share) - log_share.sum()

    def scorer(self, batch: Batch) -> Callable[[slice], Tensor]:
        if not self.points:
            return super().scorer(batch)
        state, log_share, pointer = self.mixture(batch)
        items, catalogue = batch.window_items, self.catalogue
        pointer = pointer * (items > 0)

        def scores_of(rows: slice) -> Tensor:
            scores = (state[rows].float() @ catalogue.T).softmax(1)
            scores *= log_share[rows, None].exp()
            return scores.scatter_add_(1, (items[rows] - 1).clamp(min=0), pointer[rows])

        return scores_of

    def as_probabilities(self, scores: Tensor) -> Tensor:
        return scores if self.points else super().as_probabilities(scores)


@register_backbone("strong")
class Strong(Transformer):
    """The plain transformer, with item rates, evidence that can be counted, and a pointer."""

    task_models: ClassVar[Mapping[str, Any]] = {
        "engagement": ResidualEngagementModel,
        "next-item": PointerModel,
    }
    patience_steps = 150

    @staticmethod
    def block(shape: Architecture, layer: int) -> nn.Module:
        return EvidenceBlock(shape, layer) if shape.has_actions else Block(shape, layer)
