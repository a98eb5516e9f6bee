"""The usual trick of practice, and the cheapest use of a clock: add the gap to the input.

Files load in the order of their names, so this one comes after those of its two parents.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from bench import DAY, Dims, Tokens, encoding_class, register_encoding

KNOTS = 12
LONGEST = math.log1p(365 * DAY)


class GapTerm(nn.Module):
    """W · h(ln(1 + gap)), where h is linear between knots from 0 to a year. W starts at 0."""

    def __init__(self, dims: Dims) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(KNOTS, dims.model))

    def forward(self, query: Tokens, key: Tokens) -> Tensor:
        """The gap runs to the request where the query has its time, else from the event before."""
        if query.one_ahead:
            gap = query.if_timed(key.if_timed(query.time - key.time))
        else:
            gap = key.since_previous()
        place = (gap.clamp(min=0).float().log1p() / LONGEST).clamp(max=1) * (KNOTS - 1)
        knots = torch.arange(KNOTS, device=place.device)
        hats = (1 - (place[..., None] - knots).abs()).clamp(min=0)  # [B, S, KNOTS]
        return hats @ self.weight


@register_encoding("gap-embedding")
class GapEmbedding(encoding_class("rope")):  # type: ignore[misc]
    """RoPE, and a learned vector for the time since the last event."""

    paper = "common practice"
    formula = "RoPE; x + W · h(ln(1 + gap)), with h linear between 12 knots up to a year"

    def __init__(self, dims: Dims, **options: Any) -> None:
        super().__init__(dims, **options)
        self.gap = GapTerm(dims)

    def embed(self, x: Tensor, query: Tokens, key: Tokens) -> Tensor:
        return x.add(self.gap(query, key))


@register_encoding("fade-rope-gap")
class FadeRopeGap(encoding_class("fade-rope")):  # type: ignore[misc]
    """`fade-rope`, and a learned vector for the time since the last event."""

    formula = "fade-rope; x + W · h(ln(1 + gap)), as in gap-embedding"

    def __init__(self, dims: Dims, **options: Any) -> None:
        super().__init__(dims, **options)
        self.gap = GapTerm(dims)

    def embed(self, x: Tensor, query: Tokens, key: Tokens) -> Tensor:
        return x.add(self.gap(query, key))
