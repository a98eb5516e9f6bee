"""Time2Vec: learned sinusoids of time, added to the input."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from bench import DAY, Choice, Dims, Encoding, Range, SearchSpace, Tokens, register_encoding


@register_encoding("time2vec")
class Time2Vec(Encoding):
    """Learned sines and one linear term of the time, added to the input.

    The time τ is in days since the training period began. We project the event's time and the
    request's time separately, and start the periods spread from 6 hours to 180 days.

    Each frequency is learned as an offset from its start, in radians per training period. In
    radians per day, one optimiser step would turn a late event's phase by several radians. A period
    therefore cannot move far, so `calendar` starts the nearest two at a day and a week.
    """

    paper = "Kazemi et al. 2019, arXiv:1907.05321"
    formula = "x + W · (w₀τ + φ₀, sin(wₖτ + φₖ))"
    search_space: ClassVar[SearchSpace] = {
        "sines": Choice(7, 15, 31, 63),
        "scale": Range(0.03, 3.0, log=True),
        "calendar": Choice(False, True),
    }

    def __init__(
        self, dims: Dims, sines: int = 15, scale: float = 0.3, calendar: bool = False
    ) -> None:
        super().__init__(dims)
        self.scale = scale
        periods = torch.logspace(math.log10(0.25), math.log10(180), sines)
        if calendar:
            for days in (1, 7):
                nearest = (periods / days).log().abs().argmin()
                periods[nearest] = days
        self.initial_frequency = nn.Buffer(torch.cat([torch.zeros(1), math.tau / periods]))
        self.frequency_per_span = nn.Parameter(torch.cat([torch.ones(1), torch.zeros(sines)]))
        self.phase = nn.Parameter(torch.cat([torch.zeros(1), math.tau * torch.rand(sines)]))
        self.project = nn.Linear(2 * (sines + 1), dims.model, bias=False)

    def features(self, tokens: Tokens) -> Tensor:
        """Return each event's `[B, S, 1 + sines]` vector: the linear term, and then the sines."""
        days = tokens.days_since(self.dims.time_origin)[..., None]
        spans = days * (DAY / self.dims.time_span)
        z = days * self.initial_frequency + spans * self.frequency_per_span + self.phase
        features = torch.cat([z[..., :1], z[..., 1:].sin()], dim=-1)
        return tokens.if_timed(features.to(self.phase.dtype))

    def embed(self, x: Tensor, query: Tokens, key: Tokens) -> Tensor:
        event = self.features(key)
        request = event if query is key else self.features(query)
        term: Tensor = self.project(torch.cat([request, event], dim=-1))
        return x + self.scale * term
