"""The base class of every backbone, and the pre-norm transformer that the built-in ones share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from bench.nn.attention import Attention
from bench.nn.layers import Dropout


@dataclass(frozen=True)
class Architecture:
    """The sizes that a backbone is built to."""

    width: int
    heads: int
    layers: int
    feed_forward: int
    """The width of a feed-forward layer."""
    dropout: float = 0.0
    residual_scale: float = 1.0
    attention_scale: float = 0.0
    """What multiplies query-key products; 0 for the usual 1/√head."""
    head_widths: tuple[int, ...] = (64,)
    """Hidden layers of the engagement head."""
    max_length: int = 50
    has_actions: bool = False
    """True at engagement, where `forward` is given actions and an event does not see itself."""


class Backbone(nn.Module):
    """The layers between the item embeddings and a task's head."""

    task_models: ClassVar[Mapping[str, Any]] = {}
    """For built-in backbones: by task, the model to stand in, in place of the task's own."""

    patience_steps: ClassVar[int] = 0
    """Training waits at least this many steps for an improvement, however short an epoch is."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, x: Tensor, attention: Attention, actions: Tensor | None = None) -> Tensor:
        """`[B, S, width]` states, from inputs of that shape.

        Events may meet only through `attention`, which applies the encoding and hides what an
        event may not see. `actions` hold the labels, so they may enter only its values.
        """
        raise NotImplementedError("a backbone needs a `forward`")


class Block(nn.Module):
    """Attention, then a feed-forward layer. Values also carry the actions, if any."""

    def __init__(self, shape: Architecture, layer: int) -> None:
        super().__init__()
        self.layer = layer
        self.heads = shape.heads
        self.attention_norm = nn.LayerNorm(shape.width)
        self.query = nn.Linear(shape.width, shape.width)
        self.key = nn.Linear(shape.width, shape.width)
        self.value = nn.Linear(shape.width, shape.width, bias=False)
        self.output = nn.Linear(shape.width, shape.width)
        self.no_history = nn.Parameter(torch.zeros(shape.width)) if shape.has_actions else None
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(shape.width),
            nn.Linear(shape.width, shape.feed_forward),
            nn.ReLU(),
            nn.Linear(shape.feed_forward, shape.width),
        )
        self.dropout = Dropout(shape.dropout, shape.residual_scale)

    def forward(self, x: Tensor, attention: Attention, actions: Tensor | None = None) -> Tensor:
        state = self.attention_norm(x)
        q, k = self.query(state), self.key(state)
        v = self.value(state if actions is None else state + actions)
        x = x + self.dropout(self.output(self.attend(attention, q, k, v, state)))
        out: Tensor = x + self.dropout(self.feed_forward(x))
        return out

    def attend(self, attention: Attention, q: Tensor, k: Tensor, v: Tensor, x: Tensor) -> Tensor:
        return attend(attention, self.layer, self.heads, q, k, v, x, self.no_history)


def split_heads(heads: int, *tensors: Tensor) -> list[Tensor]:
    """Each `[B, S, width]` as `[B, S, heads, head]`, in the first one's precision."""
    return [tensor.to(tensors[0].dtype).unflatten(-1, (heads, -1)) for tensor in tensors]


def attend(
    attention: Attention,
    layer: int,
    heads: int,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    x: Tensor,
    no_history: Tensor | None = None,
) -> Tensor:
    """Attention over `[B, S, width]`; `no_history` is what an event gets that sees none."""
    q, k, v = split_heads(heads, q, k, v)
    mixed = attention(layer, q, k, v, x).flatten(2)
    if no_history is None:
        return mixed
    return mixed + attention.is_blind[..., None] * no_history


class Transformer(Backbone):
    def __init__(self, shape: Architecture) -> None:
        super().__init__(shape)
        self.dropout = Dropout(shape.dropout)
        self.blocks = nn.ModuleList(self.block(shape, layer) for layer in range(shape.layers))
        self.norm = nn.LayerNorm(shape.width)

    @staticmethod
    def block(shape: Architecture, layer: int) -> nn.Module:
        return Block(shape, layer)

    def forward(self, x: Tensor, attention: Attention, actions: Tensor | None = None) -> Tensor:
        x = self.dropout(x)
        for block in self.blocks:
            x = block(x, attention, actions)
        out: Tensor = self.norm(x)
        return out
