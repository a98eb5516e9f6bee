"""SIREN-RoPE as in its authors' code, which departs from their paper."""

import math
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn

from bench import (
    DAY,
    Choice,
    Dims,
    Encoding,
    Layer,
    Range,
    SearchSpace,
    Tokens,
    register_encoding,
    rope_frequencies,
    rotate,
)

INPUTS = 6
HIDDEN_LAYERS = 3
WEEK = 7 * DAY


class Branches(nn.Module):
    """The function f: the sum of a sine network and a ReLU network."""

    def __init__(self, width: int, outputs: int, omega0: float) -> None:
        super().__init__()
        self.omega0 = omega0
        hidden = [width] * HIDDEN_LAYERS
        sizes = list(pairwise([INPUTS, *hidden, outputs]))
        self.sine = nn.ModuleList(nn.Linear(*size) for size in sizes)
        self.relu = nn.ModuleList(nn.Linear(*size) for size in sizes)
        for index, layer in enumerate(self.sine):
            bound = 1 / INPUTS if index == 0 else math.sqrt(6 / width) / omega0
            nn.init.uniform_(layer.get_parameter("weight"), -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        waves = ramps = x
        for index in range(HIDDEN_LAYERS):
            waves = (self.omega0 * self.sine[index](waves)).sin()
            ramps = self.relu[index](ramps).relu()
        f: Tensor = self.sine[-1](waves) + self.relu[-1](ramps)
        return f


@register_encoding("siren-rope-authors")
class SirenRopeAuthors(Encoding):
    """SIREN-RoPE as in its authors' code, with narrower networks that also read the position.

    Positions count backwards, and the pooling pass has a second pair of networks. We count back
    from the end of a full window, so that no angle tells how many events follow. We also count the
    year from the start of training, whereas the authors count it from 2025.
    """

    paper = "Cheng, Sun and Lu 2026, in their code: hailingc/siren_rope@8bdbd83"
    formula = "angle = f(r / L, year, UTC day and week)ₖ · ωₖ + λ · r · θₖ, r = L − 1 − p"
    search_space: ClassVar[SearchSpace] = {
        "width": Choice(16, 32, 64),
        "base": Range(100.0, 100000.0, log=True),
        "omega0": Range(1.0, 30.0, log=True),
    }

    def __init__(
        self, dims: Dims, omega0: float = 10.0, width: int = 16, base: float = 100000.0
    ) -> None:
        super().__init__(dims)
        if min(omega0, width, base) <= 0:
            raise ValueError("omega0, width and base must be above 0")
        pairs = 2 if dims.pooling else 1
        self.networks = nn.ModuleList(Branches(width, dims.planes, omega0) for _ in range(pairs))
        self.omega = nn.Parameter(torch.full((dims.planes,), math.pi))
        self.gate = nn.Parameter(torch.ones(()))
        self.theta = nn.Buffer(rope_frequencies(dims, base))

    def angles_by(self, network: nn.Module, tokens: Tokens) -> Tensor:
        """Return the `[B, S, 1, planes]` angles of the tokens, with `network` as the function f."""
        length = self.dims.max_length
        reverse = length - 1 - tokens.position
        year = (tokens.time - self.dims.time_origin) / (365 * DAY)
        day = tokens.time % DAY * (math.tau / DAY)
        week = tokens.time % WEEK * (math.tau / WEEK)
        inputs = [reverse / length, year, day.sin(), day.cos(), week.sin(), week.cos()]
        f = tokens.if_timed(network(torch.stack(inputs, dim=-1).to(self.omega.dtype)))
        return (f * self.omega + self.gate * reverse[..., None] * self.theta)[:, :, None]

    def relations(self, query: Tokens, key: Tokens) -> list[list[Tensor]]:
        """Return, for each network, the keys' angles, and then the queries' if they differ."""
        sides = [key] if query is key else [key, query]
        return [[self.angles_by(network, side) for side in sides] for network in self.networks]

    def layer_qk(self, layer: Layer) -> tuple[Tensor, Tensor]:
        is_last_pass = layer.index == self.dims.layers - 1
        angles = layer.relations[-1] if is_last_pass else layer.relations[0]
        q, k = rotate(layer.q, layer.k, angles[0])
        if len(angles) > 1:  # the queries have their own angles
            q, _ = rotate(layer.q, layer.q, angles[1])
        return q, k

    def scalars(self) -> dict[str, float]:
        return {"lambda": self.gate.item()}
