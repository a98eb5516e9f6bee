"""FuXi-Linear's temporal channel, without the rest of its architecture."""

import math
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from bench import Choice, Dims, Encoding, Layer, SearchSpace, Tokens, register_encoding


class Turns(NamedTuple):
    """The angle of every query-key time gap in each head, with its cosine and sine."""

    angle: Tensor  # [B, H, S, S]: 2πΔt/P
    cos: Tensor
    sin: Tensor


@register_encoding("fuxi-linear")
class FuxiLinear(Encoding):
    """A sum of the values, weighted by a damped wave of the time gap, added to the output.

    The weights read no content. Half of a head's values take the cosine, and half take the sine. We
    add this channel to attention's output, whereas the authors concatenate the two.
    """

    paper = "FuXi-Linear 2026, arXiv:2602.23671"
    formula = "output + α Σ γ^(2πΔt/P) · (cos, sin)(2πΔt/P) · vⱼ; P = 2¹⁰, 2¹³, … s by head"
    search_space: ClassVar[SearchSpace] = {"first_exponent": Choice(10, 13, 16, 19)}

    def __init__(self, dims: Dims, first_exponent: int = 10, stride: int = 3) -> None:
        super().__init__(dims)
        exponents = (first_exponent + stride * torch.arange(dims.heads)).clamp(0, 40)
        self.period = nn.Buffer(2 ** exponents[:, None, None])
        self.gamma_logit = nn.Parameter(0.02 * torch.randn(dims.layers, dims.heads, 1, 1))
        self.alpha = nn.Parameter(0.02 * torch.randn(dims.layers, 2, dims.heads, 1, 1))

    def relations(self, query: Tokens, key: Tokens) -> Turns:
        elapsed = query.elapsed(key)[:, None]
        per_second = math.tau / self.period
        phase = elapsed % self.period * per_second
        return Turns(elapsed * per_second, phase.cos(), phase.sin())

    def layer_values(self, layer: Layer, weights: Tensor) -> Tensor:
        angle, cos, sin = layer.relations
        log_gamma = nn.functional.logsigmoid(self.gamma_logit[layer.index])
        decay = (log_gamma * angle).exp() * layer.visible
        alpha_cos, alpha_sin = self.alpha[layer.index]
        v_cos, v_sin = layer.v.transpose(1, 2).tensor_split(2, dim=-1)
        by_cos = alpha_cos * ((decay * cos) @ v_cos)
        by_sin = alpha_sin * ((decay * sin) @ v_sin)
        return torch.cat([by_cos, by_sin], dim=-1).transpose(1, 2)
