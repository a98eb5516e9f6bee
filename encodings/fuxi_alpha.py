"""FuXi-α's time channel, without the rest of its architecture."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from bench import Dims, Encoding, Layer, Range, SearchSpace, Tokens, register_encoding


@register_encoding("fuxi-alpha")
class FuxiAlpha(Encoding):
    """A sum of the values, weighted per logarithmic time gap, added to attention's output.

    The weights are learned. We add this channel to the output, whereas the authors concatenate the
    two.
    """

    paper = "Ye et al. 2025, arXiv:2502.03036"
    formula = "output + Σ W_time[min(128, ⌊ln(max(1, Δt)) / 0.301⌋)] · vⱼ"
    search_space: ClassVar[SearchSpace] = {"bucket_width": Range(0.15, 1.2, log=True)}

    def __init__(self, dims: Dims, buckets: int = 128, bucket_width: float = 0.301) -> None:
        super().__init__(dims)
        if bucket_width <= 0:
            raise ValueError("bucket_width must be above 0")
        self.buckets = buckets
        self.bucket_width = bucket_width
        self.by_time = nn.Parameter(0.02 * torch.randn(dims.layers, buckets + 1))

    def relations(self, query: Tokens, key: Tokens) -> Tensor:
        """Return the `[B, S, S]` logarithmic bucket of the time gap of every query-key pair."""
        bucket = (query.elapsed(key).clamp(min=1).float().log() / self.bucket_width).long()
        return bucket.clamp(max=self.buckets)

    def layer_values(self, layer: Layer, weights: Tensor) -> Tensor:
        bucket = layer.relations
        by_time = self.by_time[layer.index].gather(0, bucket.flatten()).view(bucket.shape)
        return (by_time * layer.visible[:, 0] @ layer.v.flatten(2)).view(layer.v.shape)
