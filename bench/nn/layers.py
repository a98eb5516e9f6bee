"""Two layers that PyTorch lacks in this form."""

import torch
from torch import Tensor, nn

_DRAWS = 2**16


class Dropout(nn.Module):
    """Dropout that cuts each random word into four draws: on a CPU the generator is the cost."""

    def __init__(self, rate: float, scale: float = 1.0) -> None:
        super().__init__()
        self.rate = rate
        self.scale = scale

    @property
    def drops(self) -> bool:
        return self.training and self.rate > 0

    @property
    def least_draw(self) -> int:
        """An entry with a lower draw is dropped."""
        return round(self.rate * _DRAWS) - _DRAWS // 2

    @property
    def factor(self) -> float:
        """What multiplies the entries that are kept."""
        return self.scale / (0.5 - self.least_draw / _DRAWS) if self.drops else self.scale

    @staticmethod
    def draws(count: int, device: torch.device) -> Tensor:
        words = torch.empty((count + 3) // 4, dtype=torch.int64, device=device)
        return words.random_(-(2**63), None).view(torch.int16)[:count]

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """`residual + scale · dropout(x)`."""
        if not self.drops:
            return x * self.scale if residual is None else residual.add(x, alpha=self.scale)
        draws = self.draws(x.numel(), x.device).view(x.shape)
        mask = draws.to(torch.float32).ge_(self.least_draw).mul_(self.factor)
        return x * mask if residual is None else torch.addcmul(residual, x, mask)


class Sine(nn.Module):
    """sin(ω₀ · x), the activation of a SIREN."""

    def __init__(self, omega0: float = 1.0) -> None:
        super().__init__()
        self.omega0 = omega0

    def forward(self, x: Tensor) -> Tensor:
        return (self.omega0 * x).sin()
