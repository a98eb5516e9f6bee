"""The pre-norm transformer, whose parts the built-in backbones share."""

import torch
from torch import Tensor, nn

from bench.model.attention import Attention
from bench.model.backbone import Architecture, Backbone
from bench.model.chain import Chain, run_layers
from bench.model.layers import Dropout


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
        state, q, k, v = self.project(x, actions)
        return self.finish(x, self.attend(attention, q, k, v, state))

    def project(self, inputs: Tensor, actions: Tensor | None) -> list[Tensor]:
        """The normalised input, and the queries, keys and values."""
        chain = Chain()
        state = chain(self.attention_norm, chain.input(inputs))
        q, k = chain(self.query, state), chain(self.key, state)
        v = chain(self.value, state if actions is None else chain.add(state, chain.input(actions)))
        return chain.run(state, q, k, v)

    def finish(self, inputs: Tensor, mixed: Tensor) -> Tensor:
        chain = Chain()
        x = chain.input(inputs)
        x = chain(self.dropout, chain(self.output, chain.input(mixed)), x)
        x = chain(self.dropout, chain(self.feed_forward, x), x)
        return chain.run(x)[0]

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
        x = run_layers([self.dropout], x)
        for block in self.blocks:
            x = block(x, attention, actions)
        return run_layers([self.norm], x)
