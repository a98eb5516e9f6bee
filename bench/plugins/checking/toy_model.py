"""An encoding inside a small untrained model, to be poked by the conformance checks."""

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
from bench.nn.training_events import TrainingEvents

TODAY = 2900 * 7 * DAY
"""In 2025, and a whole number of weeks after 1970, so that calendar phases are the same."""
DIMS = Dims(32, 2, layers=2, categories=5, items=51, features=3)
DIMS = replace(DIMS, time_origin=TODAY, time_span=400 * DAY)

_PAGE = 3
_CONTENT = ("x", "category", "item", "features", "fraction")

MakeEncoding = Callable[[Dims], Encoding]


@dataclass(frozen=True)
class ToyBatch:
    """`times` has one step more than the rest: the time of the last request."""

    x: Tensor
    times: Tensor
    category: Tensor
    item: Tensor
    features: Tensor
    fraction: Tensor
    """Of the keys' times. A request's are whole."""
    start: int = 0

    @classmethod
    def random(cls, dims: Dims, length: int, seed: int = 0, rows: int = 3) -> "ToyBatch":
        """Gaps run from a second to days. Odd seeds have shorter ones, and start elsewhere."""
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
        """With what `change` gives for the name of each field that describes the events."""
        changed: dict[str, Any] = {name: change(name) for name in _CONTENT}
        return replace(self, **changed)

    def continued_by(self, other: "ToyBatch", kept: int) -> "ToyBatch":
        def joined(name: str) -> Tensor:
            return torch.cat([getattr(self, name)[:, :kept], getattr(other, name)[:, kept:]], 1)

        return self.with_events(joined)

    def tokens(self, times: Tensor, dims: Dims) -> Tokens:
        content = {name: getattr(self, name) for name in ("category", "item", "features")}
        return Tokens.from_times(times, dims, start=self.start, **content)

    def cut(self, rows: slice, length: int) -> "ToyBatch":
        shorter = self.with_events(lambda name: getattr(self, name)[rows, :length])
        return replace(shorter, times=self.times[rows, : length + 1])


def shake(module: nn.Module) -> None:
    """Move a module's parameters off their start, so that no zero hides a fault."""
    for parameter in module.parameters():
        if parameter.requires_grad:
            parameter.detach().add_(torch.randn_like(parameter), alpha=0.2)


def sized_as(shape: Architecture) -> Dims:
    """Return made-up `Dims` with a backbone's sizes."""
    dims = replace(DIMS, model=shape.width, heads=shape.heads, head=0)
    return replace(dims, layers=shape.layers, max_length=shape.max_length)


class ToyModel:
    """With `shaken`, parameters are moved off their start, so that no zero hides a fault."""

    def __init__(
        self, make: MakeEncoding, dims: Dims = DIMS, seed: int = 0, shaken: bool = True
    ) -> None:
        torch.manual_seed(seed)
        encoding = make(dims)
        if encoding.overrides("fit"):
            encoding.fit(_rhythmic_events(dims, period=(17 + 5 * seed) * 3600))
        if shaken:
            shake(encoding)
        self._hold(encoding, dims)

    @classmethod
    def around(cls, encoding: Encoding) -> "ToyModel":
        """With an encoding as it stands."""
        toy = cls.__new__(cls)
        toy._hold(encoding, encoding.dims)
        return toy

    def _hold(self, encoding: Encoding, dims: Dims) -> None:
        self.encoding, self.dims = encoding.eval(), dims
        torch.manual_seed(0)
        self.backbone = Transformer(Architecture(dims.model, dims.heads, dims.layers, dims.model))

    def tokens(self, sample: ToyBatch, ahead: bool) -> tuple[Tokens, Tokens]:
        """Queries and keys: of next-item with `ahead`, else of engagement."""
        key = replace(sample.tokens(sample.times[:, :-1], self.dims), fraction=sample.fraction)
        query = sample.tokens(sample.times[:, 1:], self.dims)
        return (replace(query, one_ahead=True) if ahead else key), key

    def forward(self, x: Tensor, query: Tokens, key: Tokens) -> Tensor:
        attention = Attention(self.encoding, query, key, strict=query is key)
        out: Tensor = self.backbone(self.encoding.embed(x.clone(), query, key), attention)
        return out

    def both_tasks(self, sample: ToyBatch) -> Tensor:
        """`[2, B, S, model]`: the outputs as in engagement, and as in next-item."""
        return torch.stack([self.forward(sample.x, *self.tokens(sample, a)) for a in (False, True)])

    def hook_outputs(self, sample: ToyBatch) -> dict[str, Tensor]:
        """What each hook returns, called directly as another model would."""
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
            heads, prefix = q.transpose(1, 2), torch.arange(1, length + 1)[None]
            layer = Layer(0, heads, -heads, heads.flip(-1), query, key, relations, prefix, sample.x)
            with torch.autocast("cpu", enabled=False):  # as `Attention` calls them
                outputs |= self._layer_outputs(layer, logits)
        return {name: out for name, out in outputs.items() if out is not None}

    def _layer_outputs(self, layer: Layer, logits: Tensor) -> dict[str, Any]:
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
    """Its events with one timestamp for every three, and how many events each may then see."""
    first = (torch.arange(sample.x.shape[1]) // _PAGE * _PAGE).expand(len(sample.x), -1)
    return replace(sample.tokens(sample.times.gather(1, first), dims), position=first), first


def sees_own_page(states: Callable[[Tensor], Tensor], actions: Tensor, visible: Tensor) -> bool:
    """Whether a state changes with the actions of its own page, or of a later one."""
    usual = states(actions)
    for start in visible[0].unique().tolist():
        flipped = torch.where(visible[..., None] >= start, -actions, actions)
        if differ(usual[:, : start + _PAGE], states(flipped)[:, : start + _PAGE]):
            return True
    return False


def differ(a: Tensor, b: Tensor, tolerance: float = 2e-5) -> bool:
    return not bool(((a - b).abs() <= tolerance).all())
