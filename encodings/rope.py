"""Rotary position embedding (RoPE), a partial variant, and RoPE with clock features as input."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from bench import (
    Choice,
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
    `linear` (Chen et al. 2023), `ntk`, or `yarn` (Peng et al. 2023). `gated` multiplies the angles
    by a learned λ, as a control for the gate λ of SIREN-RoPE.
    """

    paper = "Su et al. 2021, arXiv:2104.09864"
    formula = "angle = p · θₖ, θₖ = 10000^(−2k/d)"
    search_space: ClassVar[SearchSpace] = {"base": Range(100.0, 100000.0, log=True)}

    def __init__(
        self,
        dims: Dims,
        base: float = 10000.0,
        scaling: str = "none",
        factor: float = 1.0,
        gated: bool = False,
    ) -> None:
        super().__init__(dims)
        if base <= 0 or factor < 1:
            raise ValueError("base must be above 0, and factor at least 1")
        if scaling not in ("none", "linear", "ntk", "yarn"):
            raise ValueError(f"scaling is {scaling!r}, but must be none, linear, ntk or yarn")
        self.base = base
        self.scaling = scaling
        self.gate = nn.Parameter(torch.ones(())) if gated else None
        self.theta = nn.Buffer(torch.empty(dims.planes), persistent=False)
        self.stretch(factor)

    def stretch(self, factor: float) -> None:
        """Set the frequencies for windows `factor` times as long, by the method in `scaling`."""
        dims = self.dims
        theta = rope_frequencies(dims, self.base)
        if self.scaling == "linear":
            theta = theta / factor
        elif self.scaling == "ntk":
            exponent = dims.planes / max(1, dims.planes - 1)
            theta = rope_frequencies(dims, self.base * factor**exponent)
        elif self.scaling == "yarn":
            theta = torch.lerp(theta, theta / factor, self.yarn_ramp())
            self.logit_scale = (1 + 0.1 * math.log(factor)) ** 2  # once each for query and key
        self.theta.copy_(theta)

    def yarn_ramp(self) -> Tensor:
        """Return the share, from 0 to 1, by which YaRN interpolates each plane's frequency.

        It rises from 0 at the plane that turns 32 times in a training window to 1 at the plane that
        turns once.
        """
        dims = self.dims

        def plane(turns: int) -> float:
            return dims.planes * math.log(dims.max_length / (math.tau * turns), self.base)

        low = max(math.floor(plane(32)), 0)
        high = min(math.ceil(plane(1)), dims.head - 1)
        width = high - low if high != low else 0.001
        return ((torch.arange(dims.planes) - low) / width).clamp(0, 1)

    def angles(self, tokens: Tokens) -> Tensor:
        theta = self.theta if self.gate is None else self.gate * self.theta
        return tokens.order[..., None, None] * theta

    def scalars(self) -> dict[str, float]:
        return {} if self.gate is None else {"lambda": self.gate.item()}


@register_encoding("p-rope")
class PartialRope(Encoding):
    """RoPE whose slowest planes do not rotate, and so match by content alone.

    We know the method only second-hand. The default `share` is that of Gemma's global layers.
    """

    paper = "Barbero et al. 2024, arXiv:2410.06205 (second-hand)"
    formula = "angle = p · θₖ for k < ⌊share · d/2⌋, otherwise 0"
    search_space: ClassVar[SearchSpace] = {**Rope.search_space, "share": Choice(0.25, 0.5, 0.75)}

    def __init__(self, dims: Dims, share: float = 0.25, base: float = 10000.0) -> None:
        super().__init__(dims)
        if not 0 <= share <= 1 or base <= 0:
            raise ValueError("share must lie between 0 and 1, and base above 0")
        rotates = torch.arange(dims.planes) < int(share * dims.head / 2)
        self.theta = nn.Buffer(rope_frequencies(dims, base) * rotates)

    def angles(self, tokens: Tokens) -> Tensor:
        return tokens.order[..., None, None] * self.theta


@register_encoding("time-features")
class TimeFeatures(Rope):
    """RoPE, with the time of day, the time of week and a trend projected into the input.

    We give the five clock features of the event, and those of the request, a projection each.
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
        clocks = torch.cat([query.if_timed(query.clock), key.if_timed(key.clock)], dim=-1)
        term: Tensor = self.project(clocks.to(self.project.weight.dtype))
        return x + self.scale * term
