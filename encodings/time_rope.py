"""Rotations by a fixed function of time, either alone or together with rotation by position."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from bench import (
    DAY,
    Dims,
    Encoding,
    NotApplicable,
    Range,
    SearchSpace,
    Tokens,
    register_encoding,
    rope_frequencies,
)

TO_ROPE = "Time-and-order RoPE 2025, arXiv:2510.20455"


def spread_periods(count: int, shortest_days: float, longest_days: float) -> Tensor:
    """Return `count` periods in whole seconds, spaced evenly on a logarithmic scale."""
    if not 1 <= shortest_days * DAY <= longest_days * DAY:
        raise ValueError("shortest_days must lie between one second and longest_days")
    low = math.log10(shortest_days * DAY)
    high = math.log10(longest_days * DAY)
    return torch.logspace(low, high, count, dtype=torch.float64).round().long()


def phases(tokens: Tokens, periods: Tensor) -> Tensor:
    """Return each event's angle 2π · t / P for each period P, as `[B, S, 1, periods]`.

    The remainder of t is taken in integers, so that no second is lost to rounding.
    """
    return tokens.time[..., None, None] % periods * (math.tau / periods)


@register_encoding("time-rope")
class TimeRope(Encoding):
    """RoPE on the timestamp instead of the position.

    The default periods, from 10 minutes to 4 years, are our choice.
    """

    paper = "Gao and Dai 2024 (RoTHP), arXiv:2405.06985"
    formula = "angle = 2π · t / Pₖ"
    search_space: ClassVar[SearchSpace] = {
        "shortest_days": Range(0.001, 2.0, log=True),
        "longest_days": Range(30.0, 10000.0, log=True),
    }

    def __init__(
        self, dims: Dims, shortest_days: float = 10 / 1440, longest_days: float = 1461.0
    ) -> None:
        super().__init__(dims)
        self.theta = nn.Buffer(rope_frequencies(dims), persistent=False)
        self.periods = nn.Buffer(spread_periods(dims.planes, shortest_days, longest_days))

    def angles(self, tokens: Tokens) -> Tensor:
        by_order = tokens.order[..., None, None] * self.theta
        return tokens.if_timed(phases(tokens, self.periods), by_order)


@register_encoding("to-rope")
class ToRope(Encoding):
    """RoPE on the position plus a fixed multiple of the time in days.

    The default multiple is that of the baseline in the SIREN-RoPE paper.
    """

    paper = TO_ROPE
    formula = "angle = (p + 0.01 · days) · θₖ"
    search_space: ClassVar[SearchSpace] = {"steps_per_day": Range(0.001, 100.0, log=True)}

    def __init__(self, dims: Dims, steps_per_day: float = 0.01, base: float = 10000.0) -> None:
        super().__init__(dims)
        self.steps_per_day = steps_per_day
        self.theta = nn.Buffer(rope_frequencies(dims, base), persistent=False)

    def angles(self, tokens: Tokens) -> Tensor:
        days = tokens.if_timed(tokens.days_since(self.dims.time_origin))
        return (tokens.order + self.steps_per_day * days)[..., None, None] * self.theta


@register_encoding("to-rope-dims")
class ToRopeDims(Encoding):
    """RoPE in which some planes rotate by time and the rest by position.

    We give time the slowest planes, with the same range of periods as in `time-rope`.
    """

    paper = TO_ROPE
    formula = "40% of the planes as time-rope, the rest as rope"
    search_space: ClassVar[SearchSpace] = {**TimeRope.search_space, "share": Range(0.3, 0.5)}

    def __init__(
        self,
        dims: Dims,
        share: float = 0.4,
        shortest_days: float = 10 / 1440,
        longest_days: float = 1461.0,
    ) -> None:
        super().__init__(dims)
        if not 0 < share < 1:
            raise ValueError("share must lie between 0 and 1")
        self.theta = nn.Buffer(rope_frequencies(dims), persistent=False)
        device = self.theta.device
        with torch.device("cpu"):  # the meta device has no values to count
            by_time = self.choose(share)  # [heads or 1, planes] bool
            periods = torch.ones(dims.planes, dtype=torch.int64)
            count = int(by_time[-1].sum())
            periods[by_time[-1]] = spread_periods(count, shortest_days, longest_days)
        self.by_time = nn.Buffer(by_time.to(device))
        self.periods = nn.Buffer(periods.to(device))

    def choose(self, share: float) -> Tensor:
        """Return a `[heads or 1, planes]` mask of the planes that rotate by time."""
        return mask_of_last(share, self.dims.planes, "planes")[None]

    def angles(self, tokens: Tokens) -> Tensor:
        by_order = tokens.order[..., None, None] * self.theta
        mixed = torch.where(self.by_time, phases(tokens, self.periods), by_order)
        return tokens.if_timed(mixed, by_order)


@register_encoding("to-rope-heads")
class ToRopeHeads(ToRopeDims):
    """RoPE in which some heads rotate by time and the rest by position."""

    formula = "40% of the heads as time-rope, the rest as rope"

    def choose(self, share: float) -> Tensor:
        return mask_of_last(share, self.dims.heads, "heads")[:, None].repeat(1, self.dims.planes)


def mask_of_last(share: float, count: int, what: str) -> Tensor:
    """Return a mask that is True for the last `share` of `count` entries.

    At least one entry is True and one is False. If `count` is too small for that, raise
    `NotApplicable`, whose message calls the entries `what`.
    """
    if count < 2:
        raise NotApplicable(f"it needs at least 2 {what} to split")
    chosen = min(count - 1, max(1, round(share * count)))
    return torch.arange(count) >= count - chosen
