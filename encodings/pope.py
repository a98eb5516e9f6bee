"""PoPE: content sets each dimension's magnitude, and position alone sets its phase."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from bench import Dims, Encoding, Layer, Range, SearchSpace, register_encoding


@register_encoding("pope")
class Pope(Encoding):
    """Queries and keys in polar form: content sets the magnitude, and position the phase.

    Each dimension becomes a plane, so queries and keys get twice as wide. We know the method
    through its port in x-transformers, whose offsets δ start at 0.
    """

    paper = "PoPE 2025, arXiv:2509.10534 (second-hand)"
    formula = "logit Σ softplus(q) · softplus(k) · cos((j − i) · θ + δ), δ in [−2π, 0]"
    search_space: ClassVar[SearchSpace] = {"base": Range(100.0, 100000.0, log=True)}

    def __init__(self, dims: Dims, base: float = 10000.0) -> None:
        super().__init__(dims)
        self.theta = nn.Buffer(base ** -(torch.arange(dims.head) / dims.head))
        self.delta = nn.Parameter(torch.zeros(dims.layers, dims.heads, dims.head))

    def layer_qk(self, layer: Layer) -> tuple[Tensor, Tensor]:
        def cartesian(x: Tensor, phase: Tensor) -> Tensor:
            return torch.cat([softplus(x) * phase.cos(), softplus(x) * phase.sin()], dim=-1)

        delta = self.delta[layer.index].clamp(-math.tau, 0)
        query_phase = layer.query.order[..., None, None] * self.theta
        key_phase = layer.key.order[..., None, None] * self.theta
        return cartesian(layer.q, query_phase), cartesian(layer.k, key_phase + delta)
