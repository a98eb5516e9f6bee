"""SIREN-RoPE and its ablations: a small network turns each event's clock into rotation angles.

This follows the paper's equations. Positions count from the oldest event, so that a prediction
never depends on what comes later.
"""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from bench import (
    Choice,
    Dims,
    Encoding,
    NotApplicable,
    Range,
    SearchSpace,
    Tokens,
    register_encoding,
    rope_frequencies,
)

RELU_SPACE: SearchSpace = {"width": Choice(32, 64, 128), "base": Range(100.0, 100000.0, log=True)}


class SineBranch(nn.Module):
    """Two layers of sin(ω₀(Wx + b)) and a linear output, initialised as in Sitzmann et al. 2020."""

    def __init__(self, inputs: int, width: int, outputs: int, omega0: float) -> None:
        super().__init__()
        self.omega0 = omega0
        self.hidden = nn.ModuleList([nn.Linear(inputs, width), nn.Linear(width, width)])
        self.output = nn.Linear(width, outputs)
        later_bound = math.sqrt(6 / width) / omega0
        bounds = [1 / inputs, later_bound, later_bound]
        for layer, bound in zip([*self.hidden, self.output], bounds, strict=True):
            nn.init.uniform_(layer.get_parameter("weight"), -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.hidden:
            x = (self.omega0 * layer(x)).sin()
        out: Tensor = self.output(x)
        return out


def relu_branch(inputs: int, width: int, outputs: int) -> nn.Module:
    """Return a network with two hidden ReLU layers and a linear output."""
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.ReLU(inplace=True),
        nn.Linear(width, width),
        nn.ReLU(inplace=True),
        nn.Linear(width, outputs),
    )


@register_encoding("siren-rope")
class SirenRope(Encoding):
    """RoPE with a learned gate λ, plus angles from a sine and a ReLU network of the clock."""

    paper = "Cheng, Sun and Lu 2026, arXiv:2604.24717"
    formula = "angle = f(clock)ₖ · ωₖ + λ · p · θₖ, f = sine branch + ReLU branch"
    search_space: ClassVar[SearchSpace] = {**RELU_SPACE, "omega0": Range(1.0, 30.0, log=True)}

    branch_kinds: ClassVar[tuple[str, ...]] = ("sine", "relu")
    per_head: ClassVar[bool] = False
    inputs = 5

    def __init__(
        self,
        dims: Dims,
        omega0: float = 10.0,
        width: int = 64,
        base: float = 10000.0,
        clamp: bool = False,
    ) -> None:
        super().__init__(dims)
        if min(omega0, width, base) <= 0:
            raise ValueError("omega0, width and base must be above 0")
        self.clamp = clamp
        self.heads = dims.heads if self.per_head else 1
        outputs = self.heads * dims.planes
        self.branches = nn.ModuleList(
            SineBranch(self.inputs, width, outputs, omega0)
            if kind == "sine"
            else relu_branch(self.inputs, width, outputs)
            for kind in self.branch_kinds
        )
        self.omega = nn.Parameter(torch.full((self.heads, dims.planes), math.pi))
        self.gate = nn.Parameter(torch.ones(()))
        self.theta = nn.Buffer(rope_frequencies(dims, base), persistent=False)

    def features(self, tokens: Tokens) -> Tensor:
        """Return the `[B, S, inputs]` input of the networks. Ablations override this."""
        return self.limited(tokens.clock)

    def limited(self, clock: Tensor) -> Tensor:
        """Return the clock features, with the long-range time clamped to 0…1 if `clamp` is set.

        That is the range which training has seen.
        """
        if not self.clamp:
            return clock
        return torch.cat([clock[..., :4], clock[..., 4:].clamp(0, 1)], dim=-1)

    def time_term(self, features: Tensor) -> Tensor:
        """Return the learned angles f(features) · ω, as `[B, S, heads or 1, planes]`."""
        with torch.autocast(features.device.type, enabled=False):
            flat = features.to(self.omega.dtype).flatten(0, 1)
            f = torch.stack([branch(flat) for branch in self.branches]).sum(0)
        return f.view(*features.shape[:2], *self.omega.shape) * self.omega

    def order_term(self, tokens: Tokens) -> Tensor:
        """Return RoPE's angles times the gate, λ · p · θ, as `[B or 1, S, 1, planes]`."""
        return self.gate * tokens.order[..., None, None] * self.theta

    def angles(self, tokens: Tokens) -> Tensor:
        return tokens.if_timed(self.time_term(self.features(tokens))) + self.order_term(tokens)

    def both_angles(self, query: Tokens, key: Tokens) -> tuple[Tensor | None, Tensor | None]:
        """Return the queries' and the keys' angles, from one pass of the networks if possible."""
        keeps_angles = type(self).angles is SirenRope.angles and not self.overrides("query_angles")
        keeps_features = type(self).features is SirenRope.features
        if not (query.one_ahead and keeps_angles and keeps_features):
            return super().both_angles(query, key)
        # Each request's clock is the next event's, so one pass over S + 1 clocks serves both.
        term = self.time_term(self.limited(torch.cat([key.clock[:, :1], query.clock], dim=1)))
        query_angles = query.if_timed(term[:, 1:]) + self.order_term(query)
        return query_angles, key.if_timed(term[:, :-1]) + self.order_term(key)

    def scalars(self) -> dict[str, float]:
        return {"lambda": self.gate.item()}


@register_encoding("siren-rope-sine")
class SineOnly(SirenRope):
    """SIREN-RoPE with the sine branch only."""

    formula = "siren-rope with f = sine branch"
    branch_kinds = ("sine",)


@register_encoding("siren-rope-mlp")
class ReluOnly(SirenRope):
    """SIREN-RoPE with the ReLU branch only."""

    formula = "siren-rope with f = ReLU branch"
    search_space: ClassVar[SearchSpace] = RELU_SPACE
    branch_kinds = ("relu",)


@register_encoding("siren-rope-trend")
class Trend(SirenRope):
    """SIREN-RoPE with the long-range time as its only input."""

    formula = "siren-rope with f(time scaled to the training span)"
    inputs = 1

    def features(self, tokens: Tokens) -> Tensor:
        return self.limited(tokens.clock)[..., 4:]


@register_encoding("siren-rope-mlp-trend")
class ReluTrend(Trend, ReluOnly):
    """SIREN-RoPE's ReLU branch, with the long-range time as its only input."""

    formula = "siren-rope-trend with f = ReLU branch"


@register_encoding("siren-rope-raw")
class Raw(SirenRope):
    """SIREN-RoPE with the time in days as its only input.

    It tests whether the sine branch can find the daily cycle without being told.
    """

    formula = "siren-rope with f(days since the training span began)"
    inputs = 1

    def features(self, tokens: Tokens) -> Tensor:
        return tokens.days_since(self.dims.time_origin)[..., None]


@register_encoding("siren-rope-no-order")
class NoOrder(SirenRope):
    """SIREN-RoPE without positions: the gate λ is fixed at 0."""

    formula = "angle = f(clock)ₖ · ωₖ"
    search_space: ClassVar[SearchSpace] = {
        name: values for name, values in SirenRope.search_space.items() if name != "base"
    }

    def __init__(self, dims: Dims, **options: Any) -> None:
        super().__init__(dims, **options)
        self.gate.requires_grad_(False).zero_()


@register_encoding("siren-rope-category")
class Category(SirenRope):
    """SIREN-RoPE on the event's category instead of its clock.

    The paper used one binary attribute. We use the category, as a one-hot vector.
    """

    formula = "siren-rope with f(one-hot category)"

    def __init__(self, dims: Dims, **options: Any) -> None:
        if dims.categories < 2:
            raise NotApplicable("the data has no categories")
        self.inputs = dims.categories
        super().__init__(dims, **options)

    def angles(self, tokens: Tokens) -> Tensor:
        every_category = torch.eye(self.inputs, device=self.omega.device)[None]
        table = self.time_term(every_category)[0, :, 0]
        return nn.functional.embedding(tokens.category, table)[:, :, None] + self.order_term(tokens)


@register_encoding("siren-rope-features")
class Features(SirenRope):
    """SIREN-RoPE on the event's features instead of its clock: the paper's future work."""

    formula = "siren-rope with f(the event's features)"

    def __init__(self, dims: Dims, **options: Any) -> None:
        if not dims.features:
            raise NotApplicable("the data has no features; name some with --columns feature=NAME")
        self.inputs = dims.features
        super().__init__(dims, **options)

    def angles(self, tokens: Tokens) -> Tensor:
        return self.time_term(tokens.features) + self.order_term(tokens)


@register_encoding("siren-rope-heads")
class PerHead(SirenRope):
    """SIREN-RoPE with separate angles for each head."""

    formula = "siren-rope with f and ω per head"
    per_head = True


@register_encoding("siren-rope-asymmetric")
class Asymmetric(SirenRope):
    """SIREN-RoPE with separate networks for queries and keys: the paper's future work.

    We start the two networks equal, so that a query and a key at the same time begin with no
    rotation between them. They share λ.
    """

    formula = "siren-rope with one f · ω for queries and another for keys"

    def __init__(self, dims: Dims, **options: Any) -> None:
        super().__init__(dims, **options)
        twin = SirenRope(dims, **options)
        twin.load_state_dict(self.state_dict())
        twin.gate = self.gate
        self.for_queries = twin

    def query_angles(self, tokens: Tokens) -> Tensor:
        return self.for_queries.angles(tokens)
