"""A small untrained model around an encoding, and random batches, for the conformance checks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bench.clock import DAY
from bench.nn.attention import Attention
from bench.nn.backbone import Architecture, Transformer
from bench.nn.encoding import LAYER_HOOKS, Encoding, Layer
from bench.nn.tokens import Dims, Tokens
from bench.nn.torch_state import seed_cpu
from bench.nn.training_events import TrainingEvents

TODAY = 2900 * 7 * DAY
"""A Unix time in 2025. It is a whole number of weeks, so its day and week phases match time 0."""
DIMS = Dims(
    32, 2, layers=2, categories=5, items=51, features=3, time_origin=TODAY, time_span=400 * DAY
)

_PAGE_SIZE = 3
_EVENT_FIELDS = ("x", "category", "item", "features", "fraction")

MakeEncoding = Callable[[Dims], Encoding]


@dataclass(frozen=True)
class ToyBatch:
    """A batch of made-up events for the checks.

    `times` has one more step than the other tensors, which is the time of the last request.
    """

    x: Tensor
    times: Tensor
    category: Tensor
    item: Tensor
    features: Tensor
    fraction: Tensor
    """The fractions of a second in the keys' times. The times of requests are whole seconds."""
    start: int = 0
    """The position of the first event."""
    padding: Tensor | None = None
    """`[B, S]` bool: the steps that are marked as padding."""

    @classmethod
    def random(cls, dims: Dims, length: int, seed: int = 0, rows: int = 3) -> "ToyBatch":
        """Return a random batch, whose time gaps range from a second to days.

        An odd seed gives shorter gaps than an even one. The first time also depends on the seed.
        """
        rng = np.random.default_rng(seed)
        low, high = (0.0, 5.0) if seed % 2 else (1.5, 6.0)
        gaps = 10 ** rng.uniform(low, high, (rows, length + 1))
        first = dims.time_origin + rng.integers(300 * DAY, size=(rows, 1))
        return cls(
            torch.tensor(rng.normal(size=(rows, length, dims.model)), dtype=torch.float32),
            torch.tensor(first + gaps.astype(np.int64).cumsum(axis=1)),
            torch.tensor(rng.integers(max(1, dims.categories), size=(rows, length))),
            torch.tensor(rng.integers(max(1, min(8, dims.items)), size=(rows, length))),
            torch.tensor(rng.normal(size=(rows, length, dims.features)), dtype=torch.float32),
            torch.tensor(rng.uniform(size=(rows, length)), dtype=torch.float32),
        )

    def with_events(self, change: Callable[[str], Tensor]) -> "ToyBatch":
        """Return a copy in which each per-event field but `times` is set to `change(its name)`."""
        changed: dict[str, Any] = {name: change(name) for name in _EVENT_FIELDS}
        return replace(self, **changed)

    def continued_by(self, other: "ToyBatch", kept: int) -> "ToyBatch":
        """Return this batch's first `kept` events, then the rest of `other`. `times` stays."""

        def joined(name: str) -> Tensor:
            return torch.cat([getattr(self, name)[:, :kept], getattr(other, name)[:, kept:]], 1)

        return self.with_events(joined)

    def tokens(self, times: Tensor, dims: Dims) -> Tokens:
        """Return the tokens of this batch's events, with `times` as their timestamps."""
        return Tokens.from_times(
            times,
            dims,
            start=self.start,
            padding=self.padding,
            category=self.category,
            item=self.item,
            features=self.features,
        )

    def cut(self, rows: slice, length: int, first: int = 0) -> "ToyBatch":
        """Return `length` events of the given rows, from the step `first` on."""
        end = first + length
        shorter = self.with_events(lambda name: getattr(self, name)[rows, first:end])
        return replace(shorter, times=self.times[rows, first : end + 1])


def shake(module: nn.Module) -> None:
    """Add noise to a module's trainable parameters, so that no initial zero hides a fault."""
    for parameter in module.parameters():
        if parameter.requires_grad:
            parameter.detach().add_(torch.randn_like(parameter), alpha=0.2)


def sized_as(shape: Architecture) -> Dims:
    """Return made-up `Dims` with a backbone's sizes."""
    dims = replace(DIMS, model=shape.width, heads=shape.heads, head=0)
    return replace(dims, layers=shape.layers, max_length=shape.max_length)


class ToyModel:
    """A small untrained transformer with an encoding, on which the checks run.

    With `shaken`, noise is added to the encoding's parameters, so that no initial zero hides a
    fault.
    """

    def __init__(
        self, make: MakeEncoding, dims: Dims = DIMS, seed: int = 0, shaken: bool = True
    ) -> None:
        seed_cpu(seed)
        encoding = make(dims)
        if encoding.overrides("fit"):
            encoding.fit(_rhythmic_events(dims, period=(17 + 5 * seed) * 3600))
        if shaken:
            shake(encoding)
        self._set_up(encoding, dims)

    @classmethod
    def around(cls, encoding: Encoding) -> "ToyModel":
        """Return a toy model around an existing encoding, which is only put in eval mode."""
        toy = cls.__new__(cls)
        toy._set_up(encoding, encoding.dims)
        return toy

    def _set_up(self, encoding: Encoding, dims: Dims) -> None:
        """Keep the encoding in eval mode, and build a backbone that is the same every time."""
        self.encoding = encoding.eval()
        self.dims = dims
        seed_cpu(0)
        self.backbone = Transformer(Architecture(dims.model, dims.heads, dims.layers, dims.model))

    def tokens(self, sample: ToyBatch, ahead: bool) -> tuple[Tokens, Tokens]:
        """Return the query and key tokens: as at next-item if `ahead`, else as at engagement.

        At next-item each query has the next event's time. At engagement the queries are the keys.
        """
        key = replace(sample.tokens(sample.times[:, :-1], self.dims), fraction=sample.fraction)
        if not ahead:
            return key, key
        query = sample.tokens(sample.times[:, 1:], self.dims)
        return replace(query, one_ahead=True), key

    def forward(self, x: Tensor, query: Tokens, key: Tokens) -> Tensor:
        """Return the `[B, S, model]` outputs. If `query` is `key`, no event sees itself."""
        attention = Attention(self.encoding, query, key, strict=query is key)
        out: Tensor = self.backbone(attention.embed(x.clone()), attention)
        return out

    def both_tasks(self, sample: ToyBatch) -> Tensor:
        """Return the model's outputs at engagement and at next-item, as `[2, B, S, model]`."""
        engagement = self.forward(sample.x, *self.tokens(sample, ahead=False))
        next_item = self.forward(sample.x, *self.tokens(sample, ahead=True))
        return torch.stack([engagement, next_item])

    def hook_outputs(self, sample: ToyBatch) -> dict[str, Tensor]:
        """Call the encoding's hooks directly, as another model would, and return their outputs.

        The outputs are keyed by the hook's name. A hook that returns None is left out.
        """
        encoding, dims = self.encoding, self.dims
        query, key = self.tokens(sample, ahead=True)
        rows, length, _ = sample.x.shape
        q = sample.x[..., : dims.heads * dims.head].unflatten(-1, (dims.heads, -1)).transpose(1, 2)
        logits = torch.full((length, length), -torch.inf).triu(1).repeat(rows, dims.heads, 1, 1)
        with torch.autocast("cpu", enabled=False):
            relations = encoding.relations(query, key)
        outputs = {
            "embed": encoding.embed(sample.x.clone(), query, key),
            "angles": encoding.angles(key),
            "query_angles": encoding.query_angles(query),
            "bias": encoding.bias(query, key),
            "logits": encoding.logits(0, logits.clone(), q, relations),
            "values": encoding.values(0, logits.softmax(-1), relations),
        }
        if any(map(encoding.overrides, LAYER_HOOKS)):
            heads = q.transpose(1, 2)
            prefix = torch.arange(1, length + 1)[None]
            inputs = (heads, -heads, heads.flip(-1), query, key, relations, prefix, sample.x)
            layer = Layer(0, *inputs, scale=dims.head**-0.5 * encoding.logit_scale)
            with torch.autocast("cpu", enabled=False):  # as `Attention` calls them
                outputs |= self._layer_outputs(layer, logits)
        return {name: out for name, out in outputs.items() if out is not None}

    def _layer_outputs(self, layer: Layer, logits: Tensor) -> dict[str, Any]:
        """Call the encoding's three per-layer hooks, and return their outputs by name."""
        pair = self.encoding.layer_qk(layer)
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise TypeError("`layer_qk` must return the pair (q, k)")
        return {
            "layer_qk[0]": pair[0],
            "layer_qk[1]": pair[1],
            "layer_logits": self.encoding.layer_logits(layer, logits.clone()),
            "layer_values": self.encoding.layer_values(layer, logits.softmax(-1)),
        }


def _rhythmic_events(dims: Dims, period: int) -> TrainingEvents:
    """Return made-up training events whose labels follow a cycle of `period` seconds."""
    rng = np.random.default_rng(0)
    users, length = 60, 60
    elapsed = np.sort(rng.integers(40 * DAY, size=(users, length)), axis=1)
    labels = np.cos(2 * np.pi * (elapsed / period + rng.uniform(size=(users, 1)))) > 0
    return TrainingEvents(
        user=np.arange(users).repeat(length),
        item=rng.integers(1, dims.items or 50, users * length),
        time=dims.time_origin + elapsed.ravel(),
        labels=labels.reshape(-1, 1).astype(np.uint8),
    )


def in_pages(sample: ToyBatch, dims: Dims) -> tuple[Tokens, Tensor]:
    """Group the batch's events into pages of three, whose events share a timestamp.

    Return their tokens, and the `[B, S]` number of events that each may see: those of earlier
    pages.
    """
    first = (torch.arange(sample.x.shape[1]) // _PAGE_SIZE * _PAGE_SIZE).expand(len(sample.x), -1)
    return replace(sample.tokens(sample.times.gather(1, first), dims), position=first), first


def sees_own_page(states: Callable[[Tensor], Tensor], actions: Tensor, visible: Tensor) -> bool:
    """Return whether an event's state changes with the actions of its own page or a later one.

    `states` computes the `[B, S, width]` states from actions. `visible` comes from `in_pages`.
    """
    usual = states(actions)
    for start in visible[0].unique().tolist():
        flipped = torch.where(visible[..., None] >= start, -actions, actions)
        if differ(usual[:, : start + _PAGE_SIZE], states(flipped)[:, : start + _PAGE_SIZE]):
            return True
    return False


def differ(a: Tensor, b: Tensor, tolerance: float = 2e-5) -> bool:
    """Return whether any entries of `a` and `b` differ by more than `tolerance`, or are NaN."""
    return not bool(((a - b).abs() <= tolerance).all())
