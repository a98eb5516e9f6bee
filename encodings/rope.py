"""Rotary position embedding, and the plainest way to give it time."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from bench import (
    Dims,
    Encoding,
    Range,
    SearchSpace,
    Tokens,
    register_encoding,
    rope_frequencies,
)


@register_encoding("rope")
class Rope(Encoding):
    """Queries and keys rotate by their position.

    `scaling` stretches the frequencies for windows `factor` times as long as `dims.max_length`:
    `linear` (Chen et al. 2023), `ntk`, or `yarn` (Peng et al. 2023).
    """

    paper = "Su et al. 2021, arXiv:2104.09864"
    formula = "angle = p · θₖ, θₖ = 10000^(−2k/d)"
    search_space: ClassVar[SearchSpace] = {"base": Range(100.0, 100000.0, log=True)}

    def __init__(
        self, dims: Dims, base: float = 10000.0, scaling: str = "none", factor: float = 1.0
    ) -> None:
        super().__init__(dims)
        if base <= 0 or factor < 1:
            raise ValueError("base must be above 0, and factor at least 1")
        theta = rope_frequencies(dims, base)
        if scaling == "linear":
            theta = theta / factor
        elif scaling == "ntk":
            theta = rope_frequencies(dims, base * factor ** (dims.planes / max(1, dims.planes - 1)))
        elif scaling == "yarn":
            turns = dims.max_length * theta / math.tau
            theta = torch.lerp(theta / factor, theta, ((turns - 1) / (32 - 1)).clamp(0, 1))
            self.logit_scale = (1 + 0.1 * math.log(factor)) ** 2  # once each for query and key
        elif scaling != "none":
            raise ValueError(f"scaling is {scaling!r}, but must be none, linear, ntk or yarn")
        self.theta = nn.Buffer(theta, persistent=False)

    def angles(self, tokens: Tokens) -> Tensor:
        return tokens.order[..., None, None] * self.theta


@register_encoding("time-features")
class TimeFeatures(Rope):
    """RoPE, with the five clock features projected into the input.

    Ours: the event's clock and the request's each get a projection.
    """

    paper = "Cheng, Sun and Lu 2026, arXiv:2604.24717 (a baseline there)"
    formula = "rope, and x + W · clock"
    search_space: ClassVar[SearchSpace] = {
        **Rope.search_space,
        "scale": Range(0.03, 3.0, log=True),
    }

    def __init__(self, dims: Dims, base: float = 10000.0, scale: float = 0.3) -> None:
        super().__init__(dims, base)
        self.scale = scale
        self.project = nn.Linear(2 * 5, dims.model, bias=False)

    def embed(self, x: Tensor, query: Tokens, key: Tokens) -> Tensor:
        clocks = torch.cat([each.if_timed(each.clock) for each in (query, key)], dim=-1)
        term: Tensor = self.project(clocks.to(self.project.weight.dtype))
        return x + self.scale * term
