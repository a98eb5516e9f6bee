"""The pre-norm transformer, whose parts the built-in backbones share."""

import torch
from torch import Tensor, nn

from bench.model.attention import Attention
from bench.model.backbone import Architecture, Backbone


class Dropout(nn.Module):
    """Dropout that cuts each random word into four draws: on a CPU the generator is the cost."""

    def __init__(self, rate: float, scale: float = 1.0) -> None:
        super().__init__()
        self.rate = rate
        self.scale = scale

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """`residual + scale · dropout(x)`."""
        if not self.training or not self.rate:
            return x * self.scale if residual is None else residual.add(x, alpha=self.scale)
        words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64, device=x.device)
        draws = words.random_(-(2**63), None).view(torch.int16)[: x.numel()].view(x.shape)
        dropped = round(self.rate * 2**16)
        mask = draws.to(torch.float32).ge_(dropped - 2**15).mul_(self.scale / (1 - dropped / 2**16))
        return x * mask if residual is None else torch.addcmul(residual, x, mask)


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
        x = self.dropout(self.output(self.attend(attention, q, k, v, state)), x)
        out: Tensor = self.dropout(self.feed_forward(x), x)
        return out

    def attend(self, attention: Attention, q: Tensor, k: Tensor, v: Tensor, x: Tensor) -> Tensor:
        return attend(attention, self.layer, self.heads, q, k, v, x, self.no_history)


def split_heads(heads: int, *tensors: Tensor) -> list[Tensor]:
    """Each `[B, S, width]` as `[B, S, heads, head]`, in the first one's precision."""
    return [each.to(tensors[0].dtype).unflatten(-1, (heads, -1)) for each in tensors]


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
