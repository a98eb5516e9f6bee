"""MEANTIME: each head gets a different view of order or time."""

from itertools import cycle, islice
from typing import ClassVar

import torch
from torch import Tensor, nn

from bench import DAY, Choice, Dims, Encoding, Layer, SearchSpace, Tokens, register_encoding

ABSOLUTE = ("position", "day", "constant")
RELATIVE = ("sine", "exp", "log")


class AbsoluteHead(nn.Module):
    """A head whose logit is (q + Ae)·(k + Be), with e a learned vector per position or per day.

    With the kind `constant`, every event has the same e.
    """

    def __init__(self, dims: Dims, kind: str) -> None:
        super().__init__()
        self.dims = dims
        self.kind = kind
        rows = {"position": dims.max_length, "day": dims.time_span // DAY + 1, "constant": 1}[kind]
        self.table = nn.Parameter(0.02 * torch.randn(rows, dims.model))
        self.a = nn.Parameter(0.02 * torch.randn(dims.layers, dims.model, dims.head))
        self.b = nn.Parameter(0.02 * torch.randn(dims.layers, dims.model, dims.head))

    def forward(self, query: Tokens, key: Tokens) -> tuple[Tensor, Tensor]:
        return self.embedding(query), self.embedding(key)

    def embedding(self, tokens: Tokens) -> Tensor:
        """Return each event's vector e, as `[B, S, model]`. Indices are clamped to the table."""
        day = (tokens.time - self.dims.time_origin) // DAY
        row = day if self.kind == "day" else tokens.position
        return nn.functional.embedding(row.clamp(0, len(self.table) - 1), self.table)


class RelativeHead(nn.Module):
    """A head whose logit is q·k + (q + u)·C r(Δt), with r a fixed function of the time gap."""

    def __init__(self, dims: Dims, kind: str) -> None:
        super().__init__()
        self.kind = kind
        self.g = nn.Buffer(10000.0 ** -(torch.arange(dims.model) / dims.model))
        self.u = nn.Parameter(torch.zeros(dims.layers, dims.head))
        self.c = nn.Parameter(0.02 * torch.randn(dims.layers, dims.head, dims.model))

    def forward(self, query: Tokens, key: Tokens) -> Tensor:
        """Return r(Δt) for every query-key pair, as `[B, S, S, model]`."""
        gap = query.gap(key)[..., None]
        if self.kind == "sine":
            angle = gap * self.g[::2]
            return torch.stack([angle.sin(), angle.cos()], dim=-1).flatten(3)[..., : len(self.g)]
        if self.kind == "exp":
            return (-gap * self.g).exp()
        return (gap * self.g).log1p()


@register_encoding("meantime")
class Meantime(Encoding):
    """A mixture of absolute and relative embeddings of time, one for each head.

    The authors' four heads have the kinds position, day, sine and log. We make attention causal.
    Our heads take `kinds` in turn, so that two heads get one absolute and one relative kind. Days
    after the training period share the vector of its last day.
    """

    paper = "Cho, Park and Yoo 2020, arXiv:2008.08273"
    formula = "per head, (q + Ae)·(k + Be) by position or day, or q·k + (q + u)·C r(Δt)"
    search_space: ClassVar[SearchSpace] = {
        "kinds": Choice("position-log-day-sine", "day-sine-position-log", "exp-log-sine-position")
    }

    def __init__(self, dims: Dims, kinds: str = "position-log-day-sine") -> None:
        super().__init__(dims)
        if not set(kinds.split("-")) <= {*ABSOLUTE, *RELATIVE}:
            raise ValueError(f"kinds must be some of {ABSOLUTE + RELATIVE}, joined by hyphens")
        self.heads = nn.ModuleList(
            AbsoluteHead(dims, kind) if kind in ABSOLUTE else RelativeHead(dims, kind)
            for kind in islice(cycle(kinds.split("-")), dims.heads)
        )

    def relations(self, query: Tokens, key: Tokens) -> list[object]:
        return [head(query, key) for head in self.heads]

    def layer_qk(self, layer: Layer) -> tuple[Tensor, Tensor]:
        queries, keys = list(layer.q.unbind(2)), list(layer.k.unbind(2))
        for h, head in enumerate(self.heads):
            if isinstance(head, AbsoluteHead):
                of_query, of_key = layer.relations[h]
                queries[h] = queries[h] + of_query @ head.a[layer.index]
                keys[h] = keys[h] + of_key @ head.b[layer.index]
        return torch.stack(queries, dim=2), torch.stack(keys, dim=2)

    def layer_logits(self, layer: Layer, logits: Tensor) -> Tensor:
        per_head = list(logits.unbind(1))
        for h, head in enumerate(self.heads):
            if isinstance(head, RelativeHead):
                projected = (layer.q[:, :, h] + head.u[layer.index]) @ head.c[layer.index]
                term = torch.einsum("bim,bijm->bij", projected, layer.relations[h])
                per_head[h] = per_head[h] + term * layer.scale
        return torch.stack(per_head, dim=1)
