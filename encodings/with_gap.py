"""Encodings that add the time gap to the input, which is cheap and is common in practice.

Files load in the order of their names, so this file comes after those of its two parent classes.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from bench import DAY, Dims, Tokens, encoding_class, register_encoding

KNOTS = 12
LAST_KNOT = math.log1p(365 * DAY)
"""The value of ln(1 + gap) at the last knot, which is a gap of one year."""


class GapTerm(nn.Module):
    """A learned vector for a time gap: W · h(ln(1 + gap)), where W starts at 0.

    h interpolates linearly between knots that run from 0 to a year.
    """

    def __init__(self, dims: Dims) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(KNOTS, dims.model))

    def forward(self, query: Tokens, key: Tokens) -> Tensor:
        """Return the `[B, S, model]` vector for each event's time gap.

        If the queries carry the time of the request, the gap runs from the event to that request.
        Otherwise it runs from the previous event to this one.
        """
        if query.one_ahead:
            gap = query.if_timed(key.if_timed(query.time - key.time))
        else:
            gap = key.since_previous()
        place = (gap.clamp(min=0).float().log1p() / LAST_KNOT).clamp(max=1) * (KNOTS - 1)
        knots = torch.arange(KNOTS, device=place.device)
        hats = (1 - (place[..., None] - knots).abs()).clamp(min=0)  # [B, S, KNOTS]
        return hats @ self.weight


@register_encoding("gap-embedding")
class GapEmbedding(encoding_class("rope")):  # type: ignore[misc]
    """RoPE, plus a learned input vector for the time since the last event."""

    paper = "common practice"
    formula = "RoPE; x + W · h(ln(1 + gap)), with h linear between 12 knots up to a year"

    def __init__(self, dims: Dims, **options: Any) -> None:
        super().__init__(dims, **options)
        self.gap = GapTerm(dims)

    def embed(self, x: Tensor, query: Tokens, key: Tokens) -> Tensor:
        return x.add(self.gap(query, key))


@register_encoding("fade-rope-gap")
class FadeRopeGap(encoding_class("fade-rope")):  # type: ignore[misc]
    """`fade-rope`, plus a learned input vector for the time since the last event."""

    formula = "fade-rope; x + W · h(ln(1 + gap)), as in gap-embedding"

    def __init__(self, dims: Dims, **options: Any) -> None:
        super().__init__(dims, **options)
        self.gap = GapTerm(dims)

    def embed(self, x: Tensor, query: Tokens, key: Tokens) -> Tensor:
        return x.add(self.gap(query, key))
