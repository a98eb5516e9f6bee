"""AdamW, by PyTorch's function. Its class imports the compiler, which doubles a worker's start."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

_DEFAULTS: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8}


class AdamW:
    def __init__(self, model: nn.Module, lr: float, weight_decay: float) -> None:
        self.lr = lr
        self.state: dict[str, list[Tensor]] = {}
        """For each parameter: its gradient's two running moments, and its count of steps."""
        self._groups: dict[float, dict[str, Tensor]] = {}
        for name, parameter in model.named_parameters():
            # Decay would pull an encoding's frequencies and gates to zero, so it is spared.
            decays = parameter.dim() > 1 and not name.startswith("encoding.")
            self._groups.setdefault(weight_decay * decays, {})[name] = parameter
            moments = torch.zeros_like(parameter), torch.zeros_like(parameter)
            self.state[name] = [*moments, parameter.new_zeros((), dtype=torch.float32)]
        is_complex = any(parameter.is_complex() for parameter in model.parameters())
        self._options = _DEFAULTS | {"fused": not is_complex, "has_complex": is_complex}

    def zero_grad(self) -> None:
        for group in self._groups.values():
            for parameter in group.values():
                parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        for decay, group in self._groups.items():
            rows = [(p, p.grad, *self.state[n]) for n, p in group.items() if p.grad is not None]
            if rows:
                parameters, grads, means, squares, steps = map(list, zip(*rows, strict=True))
                options: dict[str, Any] = self._options | {"lr": self.lr, "weight_decay": decay}
                adamw(
                    parameters,
                    grads,
                    means,
                    squares,
                    [],
                    steps,
                    amsgrad=False,
                    maximize=False,
                    **options,
                )
