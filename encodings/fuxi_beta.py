"""FuXi-β's time bias, without the rest of its architecture."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from bench import Dims, Encoding, Range, SearchSpace, Tokens, register_encoding


@register_encoding("fuxi-beta")
class FuxiBeta(Encoding):
    """A logit bias that is a learned power law of the time gap, in each layer.

    The power law takes the place of a table of buckets.
    """

    paper = "FuXi-β 2025, as in its group's code: USTC-StarTeam/fuxi-linear"
    formula = "logit + a · (1 + Δt)^−b"
    search_space: ClassVar[SearchSpace] = {"initial_b": Range(0.2, 1.0)}

    def __init__(self, dims: Dims, initial_b: float = 0.6) -> None:
        super().__init__(dims)
        self.a = nn.Parameter(torch.empty(dims.layers).uniform_(-0.2, 0.2))
        self.b = nn.Parameter(initial_b + torch.empty(dims.layers).uniform_(-0.2, 0.2))

    def relations(self, query: Tokens, key: Tokens) -> Tensor:
        """Return ln(1 + Δt) for every query-key pair, as `[B, 1, S, S]`."""
        return query.gap(key).log1p()[:, None]

    def logits(self, layer: int, logits: Tensor, q: Tensor, relations: Tensor) -> Tensor:
        return logits + self.a[layer] * (-self.b[layer] * relations).exp()
