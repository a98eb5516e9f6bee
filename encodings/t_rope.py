"""T-RoPE: queries and keys rotate with the date, at separately learned speeds."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from bench import (
    DAY,
    Choice,
    Dims,
    Encoding,
    Layer,
    SearchSpace,
    Tokens,
    register_encoding,
    rotate,
)


@register_encoding("t-rope")
class TRope(Encoding):
    """Rotation by Unix time, with a learned speed per layer and plane for queries and for keys.

    We know the method only second-hand, and without its initial values. We start a at 1 and b at
    −1, so that scores begin as a function of the time gap. Each is learned as an offset, in radians
    at the end of the training period. If they were learned directly, one optimiser step would turn
    the fastest plane by 10⁵ radians.
    """

    paper = "T-RoPE 2026, arXiv:2609.30576 (second-hand)"
    formula = "query angle aₖ · t / βₖ, key angle −bₖ · t / βₖ; βₖ from 10² to 10⁸ s"
    search_space: ClassVar[SearchSpace] = {"initial_b": Choice(-1.0, 1.0)}

    def __init__(self, dims: Dims, initial_b: float = -1.0) -> None:
        super().__init__(dims)
        self.initial_b = initial_b
        self.beta = nn.Buffer(torch.logspace(2, 8, dims.planes))
        self.a_offset = nn.Parameter(torch.zeros(dims.layers, dims.planes))
        self.b_offset = nn.Parameter(torch.zeros(dims.layers, dims.planes))

    def turn(self, tokens: Tokens, initial: float, offset: Tensor) -> Tensor:
        """Return the `[B, S, 1, planes]` angles `initial` · t / β, plus a learned part.

        That part is proportional to Unix time t, and is `offset` at the end of the training period.
        """
        t = tokens.if_timed(DAY * tokens.days_since(0))[..., None, None]
        return initial * t / self.beta + offset * t / (self.dims.time_origin + self.dims.time_span)

    def layer_qk(self, layer: Layer) -> tuple[Tensor, Tensor]:
        for_queries = self.turn(layer.query, 1.0, self.a_offset[layer.index])
        for_keys = -self.turn(layer.key, self.initial_b, self.b_offset[layer.index])
        q, _ = rotate(layer.q, layer.q, for_queries)
        k, _ = rotate(layer.k, layer.k, for_keys)
        return q, k
