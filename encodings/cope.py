"""Contextual position encoding (CoPE): the query decides which keys count towards a distance."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from bench import Choice, Dims, Encoding, SearchSpace, register_encoding


@register_encoding("cope")
class Cope(Encoding):
    """Learned vectors for a distance that counts only the keys that the query gates in.

    The distance is fractional, so the vectors are interpolated between whole positions. We use one
    table per layer, which the heads share and which starts at zero.
    """

    paper = "Golovneva et al. 2024, arXiv:2405.18719"
    formula = "logit + qᵢ·E[pᵢⱼ], pᵢⱼ = Σ σ(logit) over the keys from j to i, at most 16"
    search_space: ClassVar[SearchSpace] = {"max_position": Choice(8, 16, 32, 64)}

    def __init__(self, dims: Dims, max_position: int = 16) -> None:
        super().__init__(dims)
        self.max_position = max_position
        self.table = nn.Parameter(torch.zeros(dims.layers, dims.head, max_position + 1))

    def logits(self, layer: int, logits: Tensor, q: Tensor, relations: None) -> Tensor:
        gates = logits.sigmoid()  # 0 at masked keys
        position = gates.flip(-1).cumsum(-1).flip(-1).clamp(max=self.max_position)
        whole = position.detach().floor().clamp(max=self.max_position - 1)
        products = q @ self.table[layer]  # [B, H, S, max_position + 1]
        index = whole.long()
        slope = products.diff(dim=-1).gather(-1, index)
        return logits + products.gather(-1, index) + slope * (position - whole)
