"""Logit biases that depend on the distance n = i − j alone."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from bench import (
    BiasForm,
    Choice,
    DeclaredBias,
    Dims,
    Encoding,
    Range,
    SearchSpace,
    Tokens,
    register_encoding,
)


@register_encoding("t5-bias")
class T5Bias(DeclaredBias):
    """A learned logit bias per head and distance bucket, shared by the layers.

    `fit_window` is our addition. It ends the buckets at the training window's length, in place of
    `max_distance`. Every bucket is then trained, which matters for tests on longer windows.
    """

    paper = "Raffel et al. 2020, arXiv:1910.10683"
    formula = "logit + W[head, bucket(n)]; exact below 16, logarithmic up to 128"
    search_space: ClassVar[SearchSpace] = {
        "buckets": Choice(8, 16, 32),
        "max_distance": Choice(32, 64, 128),
        "fit_window": Choice(False, True),
    }

    def __init__(
        self, dims: Dims, buckets: int = 32, max_distance: int = 128, fit_window: bool = False
    ) -> None:
        super().__init__(dims)
        if fit_window:
            max_distance = max(2, dims.max_length - 1)
            buckets = min(buckets, max_distance + 1)
        exact = buckets // 2
        if not 1 <= exact < max_distance:
            raise ValueError("buckets must be at least 2 and below twice max_distance")

        def bucket(n: int) -> int:
            if n < exact:
                return n
            share = math.log(n / exact) / math.log(max_distance / exact)
            return min(buckets - 1, exact + int((buckets - exact) * share + 1e-9))

        self.bucket = nn.Buffer(torch.tensor([bucket(n) for n in range(max_distance + 1)]))
        self.table = nn.Parameter(torch.zeros(buckets, dims.heads))

    def bias_form(self, layer: int) -> BiasForm:
        return BiasForm(by_distance=self.table[self.bucket].T)


@register_encoding("alibi")
class Alibi(Encoding):
    """A fixed logit penalty per step of distance, with a different slope for each head."""

    paper = "Press et al. 2022, arXiv:2108.12409"
    formula = "logit − mₕ · n, mₕ = 2^(−8h/H)"
    search_space: ClassVar[SearchSpace] = {"max_exponent": Range(2.0, 12.0)}

    def __init__(self, dims: Dims, max_exponent: float = 8.0) -> None:
        super().__init__(dims)
        # Heads beyond a power of two take every other slope of the next power's series.
        power = 2 ** int(math.log2(dims.heads))
        steps = torch.cat([torch.arange(power) + 1.0, torch.arange(dims.heads - power) + 0.5])
        self.slope = nn.Buffer(2.0 ** (-max_exponent * steps / power))

    def bias(self, query: Tokens, key: Tokens) -> Tensor:
        return -self.slope[:, None, None] * query.distance(key)[:, None]


@register_encoding("fire")
class Fire(Encoding):
    """A logit bias from a small network of the distance, normalised by the query's position.

    We use one network for all layers, and the threshold T starts at half the window.
    """

    paper = "Li et al. 2023, arXiv:2310.04418"
    formula = "logit + MLP(ψ(n) / ψ(max(i, T))), ψ(x) = ln(1 + abs(c·x))"
    search_space: ClassVar[SearchSpace] = {
        "width": Choice(16, 32, 64),
        "initial_c": Range(0.01, 1.0, log=True),
    }

    def __init__(self, dims: Dims, width: int = 32, initial_c: float = 0.1) -> None:
        super().__init__(dims)
        self.c = nn.Parameter(torch.tensor(float(initial_c)))
        self.threshold_share = nn.Parameter(torch.tensor(0.5))
        self.network = nn.Sequential(nn.Linear(1, width), nn.ReLU(), nn.Linear(width, dims.heads))

    def psi(self, x: Tensor) -> Tensor:
        return (self.c * x).abs().log1p()

    def pair_bias(self, position: Tensor, distance: Tensor) -> Tensor:
        """Return the `[heads, ...]` biases for queries at `position` and keys `distance` back."""
        reach = torch.maximum(position, self.threshold_share.abs() * self.dims.max_length)
        ratio = self.psi(distance) / (self.psi(reach) + 1e-6)
        bias: Tensor = self.network(ratio[..., None])
        return bias.movedim(-1, 0)

    def bias(self, query: Tokens, key: Tokens) -> Tensor:
        position = query.order[:, :, None]
        distance = query.distance(key)
        if len(distance) == 1 or torch.compiler.is_compiling():
            return self.pair_bias(position, distance).transpose(0, 1)
        # Where rows differ in their positions, the network is run once for each distinct pair.
        first = int(position.min())
        width = int(distance.max()) + 1
        positions = torch.arange(first, int(position.max()) + 1, device=position.device)
        table = self.pair_bias(positions[:, None], torch.arange(width, device=position.device))
        index = ((position - first) * width + distance).flatten().expand(len(table), -1)
        return table.flatten(1).gather(1, index).view(-1, *distance.shape).transpose(0, 1)
