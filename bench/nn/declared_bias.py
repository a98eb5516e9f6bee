"""Biases whose form is declared, so that a fused attention can add them as it goes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bench.nn.encoding import Encoding
from bench.nn.tokens import Tokens


@dataclass(frozen=True)
class BiasForm:
    """One layer's bias. Each tensor has a row per head, or one for all.

    With n the distance and Δt the elapsed seconds, it is `by_distance[n]`, plus either
    `by_time[⌊ln(max(1, Δt)) / bucket_width⌋]` or `−decay · ln(1 + Δt / timescale)`.
    A table's last entry also serves for all that lies beyond it.
    """

    by_distance: Tensor | None = None
    by_time: Tensor | None = None
    bucket_width: float = 0.301
    decay: Tensor | None = None
    timescale: Tensor | None = None

    def __post_init__(self) -> None:
        if (self.decay is None) != (self.timescale is None):
            raise ValueError("`decay` and `timescale` go together")
        if self.decay is not None and self.by_time is not None:
            raise ValueError("a form has `by_time` or `decay`, not both")
        if self.bucket_width <= 0:
            raise ValueError("bucket_width must be above 0")
        if any(t is not None and (t.dim() != 2 or not t.shape[1]) for t in self.tensors[:2]):
            raise ValueError("`by_distance` and `by_time` must be [heads or 1, entries]")
        if any(each is not None and each.dim() != 1 for each in self.tensors[2:]):
            raise ValueError("`decay` and `timescale` must be [heads or 1]")

    @property
    def tensors(self) -> tuple[Tensor | None, ...]:
        return self.by_distance, self.by_time, self.decay, self.timescale

    def bucket(self, seconds: Tensor) -> Tensor:
        assert self.by_time is not None
        steps = seconds.clamp(min=1).float().log() / self.bucket_width
        return steps.long().clamp(max=self.by_time.shape[1] - 1)


class DeclaredBias(Encoding):
    """An encoding that gives `bias_form` in place of `relations` and `logits`.

    Those two are its plain PyTorch form. Overriding either gives up the fused path.
    """

    def bias_form(self, layer: int) -> BiasForm:
        """Only its tensors' values may differ between layers."""
        raise NotImplementedError("a declared bias needs a `bias_form`")

    def relations(self, query: Tokens, key: Tokens) -> tuple[Tensor, Tensor]:
        """The distances, and the gaps' buckets or else their seconds."""
        form, distance = self.bias_form(0), query.distance(key)
        if form.by_distance is not None:
            distance = distance.clamp(max=form.by_distance.shape[1] - 1)
        return distance, query.gap(key) if form.by_time is None else form.bucket(query.elapsed(key))

    def logits(
        self, layer: int, logits: Tensor, q: Tensor, relations: tuple[Tensor, Tensor]
    ) -> Tensor:
        form, (distance, gap) = self.bias_form(layer), relations
        if form.by_distance is not None:
            logits = logits + _look_up(form.by_distance, distance)
        if form.by_time is not None:
            logits = logits + _look_up(form.by_time, gap)
        if form.decay is not None and form.timescale is not None:
            age = gap[:, None] / form.timescale[:, None, None]
            logits = logits - form.decay[:, None, None] * age.log1p()
        return logits


def is_declared(encoding: Encoding) -> bool:
    cls = type(encoding)
    return cls.relations is DeclaredBias.relations and cls.logits is DeclaredBias.logits


def _look_up(table: Tensor, index: Tensor) -> Tensor:
    """`[B, heads, S, S]`. A gather has a faster backward pass than indexing has."""
    found = table.gather(1, index.flatten().expand(table.shape[0], -1))
    return torch.unflatten(found, 1, index.shape).transpose(0, 1)
