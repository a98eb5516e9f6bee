"""Layers that act on each event separately."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

_DRAWS = 2**16
"""The number of values that a random 16-bit number can take."""


class Dropout(nn.Module):
    """A dropout layer that also multiplies its output by `scale`.

    On a CPU the random numbers are the main cost, so each 64-bit random word serves four entries.
    """

    def __init__(self, rate: float, scale: float = 1.0) -> None:
        super().__init__()
        self.rate = rate
        self.scale = scale

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x if self.scale == 1 else x * self.scale
        dropped_draws = round(self.rate * _DRAWS)
        words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64, device=x.device)
        draws = words.random_(-(2**63), None).view(torch.int16)[: x.numel()].view(x.shape)
        # The draws are signed, so the lowest is −_DRAWS / 2.
        is_kept = draws.to(torch.float32).ge_(dropped_draws - _DRAWS // 2)
        return x * is_kept.mul_(self.scale / (1 - dropped_draws / _DRAWS))


class Sine(nn.Module):
    """The activation of a SIREN: sin(ω₀ · x)."""

    def __init__(self, omega0: float = 1.0) -> None:
        super().__init__()
        self.omega0 = omega0

    def forward(self, x: Tensor) -> Tensor:
        return (self.omega0 * x).sin()


def run_layers(layers: Iterable[Callable[[Tensor], Tensor]], x: Tensor) -> Tensor:
    """Pass `x` through each layer in turn, and return the last layer's output."""
    for layer in layers:
        x = layer(x)
    return x
