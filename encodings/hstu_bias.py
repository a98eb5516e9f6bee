"""HSTU's relative attention bias, without the rest of its architecture."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from bench import Dims, Encoding, Range, SearchSpace, Tokens, register_encoding


@register_encoding("hstu-bias")
class HstuBias(Encoding):
    """Learned scalars per distance and per logarithmic time gap, in each layer."""

    paper = "Zhai et al. 2024, arXiv:2402.17152"
    formula = "logit + W_pos[n] + W_time[min(128, ⌊ln(max(1, Δt)) / 0.301⌋)]"
    search_space: ClassVar[SearchSpace] = {"bucket_width": Range(0.15, 1.2, log=True)}

    def __init__(self, dims: Dims, buckets: int = 128, bucket_width: float = 0.301) -> None:
        super().__init__(dims)
        if bucket_width <= 0:
            raise ValueError("bucket_width must be above 0")
        self.buckets = buckets
        self.bucket_width = bucket_width
        self.by_distance = nn.Parameter(0.02 * torch.randn(dims.layers, dims.max_length))
        self.by_time = nn.Parameter(0.02 * torch.randn(dims.layers, buckets + 1))

    def relations(self, query: Tokens, key: Tokens) -> tuple[Tensor, Tensor]:
        distance = query.distance(key).clamp(max=self.dims.max_length - 1)
        bucket = (query.elapsed(key).clamp(min=1).float().log() / self.bucket_width).long()
        return distance, bucket.clamp(max=self.buckets)

    def logits(
        self, layer: int, logits: Tensor, q: Tensor, relations: tuple[Tensor, Tensor]
    ) -> Tensor:
        distance, bucket = relations
        bias = _look_up(self.by_distance[layer], distance) + _look_up(self.by_time[layer], bucket)
        return logits + bias[:, None]


def _look_up(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]`, with a faster backward pass."""
    return table.gather(0, index.flatten()).view(index.shape)
