"""HSTU's relative attention bias, without the rest of its architecture."""

from typing import ClassVar

import torch
from torch import nn

from bench import BiasForm, DeclaredBias, Dims, Range, SearchSpace, register_encoding


@register_encoding("hstu-bias")
class HstuBias(DeclaredBias):
    """Learned logit biases per distance and per logarithmic time gap, in each layer."""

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

    def bias_form(self, layer: int) -> BiasForm:
        return BiasForm(self.by_distance[layer, None], self.by_time[layer, None], self.bucket_width)
