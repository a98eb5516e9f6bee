"""Learned vectors for the relation between a query and a key, added to keys and values.

Neither encoding builds a `[B, S, S, d]` tensor. Each query is multiplied by every key vector once,
and the products are gathered. Attention weights are summed per relation before they multiply the
value vectors.
"""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from bench import (
    Choice,
    Dims,
    Encoding,
    Layer,
    NotApplicable,
    SearchSpace,
    Tokens,
    register_encoding,
)


class Relations(NamedTuple):
    """The table row for every query-key pair, and the position of every key."""

    bucket: Tensor  # [B or 1, 1, S, S]
    position: Tensor  # [B or 1, 1, S]


@register_encoding("shaw")
class Shaw(Encoding):
    """Learned vectors per clipped distance, added to keys and values.

    Each layer has its own tables, which its heads share.
    """

    paper = "Shaw et al. 2018, arXiv:1803.02155"
    formula = "logit qᵢ·(kⱼ + Aᴷ[r])/√d, output Σ aᵢⱼ(vⱼ + Aⱽ[r]); r = min(n, 16)"
    search_space: ClassVar[SearchSpace] = {"clip": Choice(4, 8, 16, 32)}

    def __init__(self, dims: Dims, clip: int = 16) -> None:
        super().__init__(dims)
        self.clip = clip
        self.key_table = nn.Parameter(0.02 * torch.randn(dims.layers, clip + 1, dims.head))
        self.value_table = nn.Parameter(0.02 * torch.randn(dims.layers, clip + 1, dims.head))

    def relation(self, query: Tokens, key: Tokens) -> Tensor:
        """Return the `[B or 1, S, S]` table row of every query-key pair, before clipping."""
        return query.distance(key)

    def relations(self, query: Tokens, key: Tokens) -> Relations:
        index = self.relation(query, key).clamp(max=self.clip)
        return Relations(index[:, None], key.order[:, None])

    def layer_logits(self, layer: Layer, logits: Tensor) -> Tensor:
        keys = self.key_table[layer.index].T * layer.scale
        products = layer.q.transpose(1, 2) @ keys  # [B, H, S, clip + 1]
        return logits.add(products.gather(-1, layer.relations.bucket.expand_as(logits)))

    def values(self, layer: int, weights: Tensor, relations: Relations) -> Tensor:
        bins = weights.new_zeros(*weights.shape[:-1], self.clip + 1)
        bins.scatter_add_(-1, relations.bucket.expand_as(weights), weights)
        return bins @ self.value_table[layer]


@register_encoding("tisasrec")
class TiSASRec(Shaw):
    """Learned key and value vectors per time gap, in the user's own unit, and per position.

    This is Shaw's form, with the user's smallest non-zero gap as the unit. The original takes that
    gap over the whole history, which reveals later events. We take the smallest gap in the window
    up to the query.
    """

    paper = "Li, Wang and McAuley 2020, doi:10.1145/3336191.3371786"
    formula = "Shaw's, with r = min(256, ⌊Δt / smallest gap⌋), plus Pᴷ[j] and Pⱽ[j]"
    search_space: ClassVar[SearchSpace] = {"clip": Choice(32, 64, 128, 256, 512)}

    def __init__(self, dims: Dims, clip: int = 256) -> None:
        super().__init__(dims, clip)
        shape = (dims.layers, dims.max_length, dims.head)
        self.key_position = nn.Parameter(0.02 * torch.randn(shape))
        self.value_position = nn.Parameter(0.02 * torch.randn(shape))

    def unit(self, key: Tokens) -> Tensor:
        """Return the `[B, S, 1]` smallest non-zero gap in seconds up to each query, or else 1."""
        no_gap = torch.iinfo(torch.int64).max
        gap = key.since_previous()
        gap = torch.where(gap > 0, gap, no_gap)
        earlier = key.previous(gap.cummin(dim=1).values)
        smallest = torch.where(earlier > 0, earlier.minimum(gap), gap)[..., None]
        return torch.where(smallest == no_gap, 1, smallest)

    def relation(self, query: Tokens, key: Tokens) -> Tensor:
        max_length = self.dims.max_length
        if key.time.shape[1] > max_length and key.position.max() >= max_length:
            raise NotApplicable(f"its table has {max_length} positions")
        return query.elapsed(key) // self.unit(key)

    def layer_logits(self, layer: Layer, logits: Tensor) -> Tensor:
        position = self.key_position[layer.index][layer.relations.position] * layer.scale
        products = layer.q.transpose(1, 2) @ position.transpose(2, 3)
        return super().layer_logits(layer, logits).add(products)

    def values(self, layer: int, weights: Tensor, relations: Relations) -> Tensor:
        position = self.value_position[layer][relations.position]
        return super().values(layer, weights, relations) + weights @ position
