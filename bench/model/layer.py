"""What an encoding's per-layer hooks are shown of one attention pass."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from bench.errors import NotApplicable
from bench.model.tokens import Tokens


@dataclass(frozen=True)
class Layer:
    """One attention pass. `q`, `k` and `v` are `[B, S, heads, head]`."""

    index: int
    q: Tensor
    k: Tensor
    v: Tensor
    """At engagement these hold the labels, so use an event's only where it is `visible`."""
    query: Tokens
    key: Tokens
    relations: Any
    prefix: Tensor
    """`[B or 1, S]`: how many keys, from the first, each query sees."""
    state: Tensor | None = None

    @property
    def x(self) -> Tensor:
        """`[B, S, model]`: the normalised input from which `q` and `k` were projected."""
        if self.state is None:
            raise NotApplicable("it reads a layer's input, and the backbone passes attention no x")
        return self.state

    @property
    def visible(self) -> Tensor:
        """`[B or 1, 1, S, S]` bool: whether query i may see key j."""
        steps = torch.arange(self.k.shape[1], device=self.k.device)
        return steps < self.prefix[:, None, :, None]

    def in_full_precision(self) -> "Layer":
        dtype = torch.promote_types(self.q.dtype, torch.float32)
        state = None if self.state is None else self.state.to(dtype)
        return replace(
            self, q=self.q.to(dtype), k=self.k.to(dtype), v=self.v.to(dtype), state=state
        )
