"""The baseline with no encoding, and the two encodings that add a position vector to the input."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from bench import Dims, Encoding, NotApplicable, Range, SearchSpace, Tokens, register_encoding


@register_encoding("none")
class NoEncoding(Encoding):
    """No encoding: the causal mask is the model's only sign of order."""

    paper = "Haviv et al. 2022, arXiv:2203.16634"
    formula = "the causal mask alone"


@register_encoding("sinusoidal")
class Sinusoidal(Encoding):
    """Fixed sines and cosines of the position, added to the input.

    `scale` is our addition: item embeddings start small, and a full-size wave would drown them.
    """

    paper = "Vaswani et al. 2017, arXiv:1706.03762"
    formula = "x + scale · (sin, cos)(p · 10000^(−2k/width))"
    search_space: ClassVar[SearchSpace] = {"scale": Range(0.01, 1.0, log=True)}

    def __init__(self, dims: Dims, scale: float = 0.1) -> None:
        super().__init__(dims)
        self.scale = scale
        self.frequency = nn.Buffer(10000.0 ** -(torch.arange(0, dims.model, 2) / dims.model))

    def embed(self, x: Tensor, query: Tokens, key: Tokens) -> Tensor:
        phase = key.order[..., None] * self.frequency
        wave = torch.stack([phase.sin(), phase.cos()], dim=-1).flatten(-2)
        return x + self.scale * wave[..., : self.dims.model]


@register_encoding("learned")
class Learned(Encoding):
    """A learned vector per position, added to the input."""

    paper = "Kang and McAuley 2018 (SASRec), arXiv:1808.09781"
    formula = "x + E[p]"
    search_space: ClassVar[SearchSpace] = {"initial_std": Range(0.005, 0.5, log=True)}

    def __init__(self, dims: Dims, initial_std: float = 0.02) -> None:
        super().__init__(dims)
        self.table = nn.Parameter(torch.randn(dims.max_length, dims.model) * initial_std)

    def embed(self, x: Tensor, query: Tokens, key: Tokens) -> Tensor:
        if x.shape[1] > len(self.table) and key.position.max() >= len(self.table):
            raise NotApplicable(f"its table has {len(self.table)} positions, not {x.shape[1]}")
        return x + nn.functional.embedding(key.order, self.table)
