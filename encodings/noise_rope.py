"""A control for learned rotations. It tests if a gain needs the clock, or only noisy angles."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from bench import Dims, Encoding, Range, SearchSpace, Tokens, register_encoding, rope_frequencies


@register_encoding("noise-rope")
class NoiseRope(Encoding):
    """RoPE with a random angle added for each event and plane, in training only."""

    paper = "ours, as a control"
    formula = "angle = p · θₖ + N(0, scale²) in training; rope at test"
    search_space: ClassVar[SearchSpace] = {
        "scale": Range(0.05, 2.0, log=True),
        "base": Range(100.0, 100000.0, log=True),
    }
    is_control = True

    def __init__(self, dims: Dims, scale: float = 0.5, base: float = 10000.0) -> None:
        super().__init__(dims)
        if scale < 0 or base <= 0:
            raise ValueError("scale must be 0 or more, and base above 0")
        self.scale = scale
        self.theta = nn.Buffer(rope_frequencies(dims, base), persistent=False)

    def angles(self, tokens: Tokens) -> Tensor:
        by_order = tokens.order[..., None, None] * self.theta
        if not self.training:
            return by_order
        noise = torch.randn(*tokens.position.shape, 1, self.dims.planes, device=by_order.device)
        return by_order + self.scale * noise
