"""Selective RoPE: each event decides how far the rotation advances."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from bench import (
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

KERNEL_SIZE = 4


class Steps(nn.Module):
    """The network that computes one layer's φ: how far each event advances each plane."""

    def __init__(self, dims: Dims, rank: int, phase_bias: bool, phase_gate: bool) -> None:
        super().__init__()
        self.heads = dims.heads
        width = dims.heads * dims.planes
        self.down = nn.Linear(dims.model, rank, bias=False)
        self.up = nn.Linear(rank, width, bias=False)
        self.convolution = nn.Conv1d(width, width, KERNEL_SIZE, groups=width, bias=False)
        self.log_bias = nn.Parameter(torch.zeros(dims.heads, dims.planes)) if phase_bias else None
        self.gate = nn.Linear(dims.model, dims.heads) if phase_gate else None

    def forward(self, x: Tensor, tokens: Tokens) -> Tensor:
        """Return φ as `[B, S, heads, planes]`, from the layer's `[B, S, model]` input `x`."""
        x = normalize(x.unflatten(-1, (self.heads, -1)), dim=-1).flatten(2)
        projected = self.up(self.down(x))
        # The causal convolution is written out, so that it reads only the events that each sees.
        taps = self.convolution.weight[:, 0].flip(1).unbind(1)
        phi: Tensor = taps[0] * projected
        for back in range(1, KERNEL_SIZE):
            phi = phi + taps[back] * tokens.previous(projected, back)
        phi = phi.unflatten(-1, (self.heads, -1))
        if self.log_bias is not None:
            phi = phi + self.log_bias.exp()
        return phi if self.gate is None else phi * self.gate(x).sigmoid()[..., None]


@register_encoding("selective-rope")
class SelectiveRope(Encoding):
    """RoPE whose step per event is computed from the layer's input, instead of being 1."""

    paper = "Movahedi et al. 2025, arXiv:2511.17388"
    formula = "angle = θₖ · Σ φₗₖ over l ≤ i, φ = conv(W₂W₁x)"
    search_space: ClassVar[SearchSpace] = {
        "base": Range(100.0, 500000.0, log=True),
        "phase_bias": Choice(False, True),
        "phase_gate": Choice(False, True),
    }

    def __init__(
        self,
        dims: Dims,
        rank: int = 32,
        base: float = 500000.0,
        phase_bias: bool = False,
        phase_gate: bool = False,
    ) -> None:
        super().__init__(dims)
        self.steps = nn.ModuleList(
            Steps(dims, rank, phase_bias, phase_gate) for _ in range(dims.layers)
        )
        self.theta = nn.Buffer(rope_frequencies(dims, base))

    def layer_qk(self, layer: Layer) -> tuple[Tensor, Tensor]:
        steps = self.steps[layer.index](layer.x, layer.key)
        return rotate(layer.q, layer.k, self.theta * layer.key.running_sum(steps))
