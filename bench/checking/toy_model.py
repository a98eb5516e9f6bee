"""An encoding inside a small untrained model, to be poked by the conformance checks."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from bench.data.clock import DAY
from bench.data.training_events import TrainingEvents
from bench.model.attention import Attention
from bench.model.backbone import Architecture
from bench.model.encoding import Encoding
from bench.model.tokens import Dims, Tokens
from bench.model.transformer import Transformer

TODAY = 2900 * 7 * DAY
"""In 2025, and a whole number of weeks after 1970, so that calendar phases are the same."""
DIMS = Dims(32, 2, layers=2, max_length=50, categories=5, time_origin=TODAY, time_span=400 * DAY)

_PAGE = 3

MakeEncoding = Callable[[Dims], Encoding]


@dataclass(frozen=True)
class Sample:
    """`times` has one step more than the rest: the time of the last request."""

    x: Tensor
    times: Tensor
    category: Tensor
    start: int = 0

    @classmethod
    def random(cls, dims: Dims, length: int, seed: int = 0, rows: int = 3) -> "Sample":
        """Gaps run from a second to days. Odd seeds have shorter ones, and start elsewhere."""
        rng = np.random.default_rng(seed)
        low, high = (0.0, 5.0) if seed % 2 else (1.5, 6.0)
        gaps = 10 ** rng.uniform(low, high, (rows, length + 1))
        first = dims.time_origin + rng.integers(300 * DAY, size=(rows, 1))
        return cls(
            torch.tensor(rng.normal(size=(rows, length, dims.model)), dtype=torch.float32),
            torch.tensor(first + gaps.astype(np.int64).cumsum(axis=1)),
            torch.tensor(rng.integers(max(1, dims.categories), size=(rows, length))),
        )

    def cut(self, rows: slice, length: int) -> "Sample":
        x, category = self.x[rows, :length], self.category[rows, :length]
        return Sample(x, self.times[rows, : length + 1], category)


class ToyModel:
    """With `shaken`, parameters are moved off their start, so that no zero hides a fault."""

    def __init__(
        self, make: MakeEncoding, dims: Dims = DIMS, seed: int = 0, shaken: bool = True
    ) -> None:
        self.dims = dims
        torch.manual_seed(seed)
        self.encoding = make(dims)
        if self.encoding.overrides("fit"):
            self.encoding.fit(_rhythmic_events(dims, period=(17 + 5 * seed) * 3600))
        if shaken:
            with torch.no_grad():
                for parameter in self.encoding.parameters():
                    if parameter.requires_grad:
                        parameter.add_(torch.randn_like(parameter), alpha=0.2)
        self.encoding.eval()
        torch.manual_seed(0)
        shape = Architecture(dims.model, dims.heads, dims.layers, dims.model)
        self.backbone = Transformer(shape)

    def tokens(self, sample: Sample, ahead: bool) -> tuple[Tokens, Tokens]:
        """Queries and keys: of next-item with `ahead`, else of engagement."""
        key, query = (
            Tokens.from_times(times, self.dims, start=sample.start, category=sample.category)
            for times in (sample.times[:, :-1], sample.times[:, 1:])
        )
        return (replace(query, one_ahead=True) if ahead else key), key

    def forward(self, x: Tensor, query: Tokens, key: Tokens) -> Tensor:
        attention = Attention(self.encoding, query, key, strict=query is key)
        out: Tensor = self.backbone(self.encoding.embed(x.clone(), query, key), attention)
        return out

    def both_tasks(self, sample: Sample) -> Tensor:
        """`[2, B, S, model]`: the outputs as in engagement, and as in next-item."""
        return torch.stack([self.forward(sample.x, *self.tokens(sample, a)) for a in (False, True)])

    def hook_outputs(self, sample: Sample) -> dict[str, Tensor]:
        """What each hook returns, called directly as another model would."""
        encoding, dims = self.encoding, self.dims
        query, key = self.tokens(sample, ahead=True)
        rows, length, _ = sample.x.shape
        q = sample.x[..., : dims.heads * dims.head].unflatten(-1, (dims.heads, -1)).transpose(1, 2)
        logits = torch.full((length, length), -torch.inf).triu(1).repeat(rows, dims.heads, 1, 1)
        relations = encoding.relations(query, key)
        outputs = {
            "embed": encoding.embed(sample.x.clone(), query, key),
            "angles": encoding.angles(key),
            "query_angles": encoding.query_angles(query),
            "bias": encoding.bias(query, key),
            "logits": encoding.logits(0, logits.clone(), q, relations),
            "values": encoding.values(0, logits.softmax(-1), relations),
        }
        return {name: out for name, out in outputs.items() if out is not None}


def _rhythmic_events(dims: Dims, period: int) -> TrainingEvents:
    rng = np.random.default_rng(0)
    users, each = 60, 60
    elapsed = np.sort(rng.integers(40 * DAY, size=(users, each)), axis=1)
    labels = np.cos(2 * np.pi * (elapsed / period + rng.uniform(size=(users, 1)))) > 0
    return TrainingEvents(
        user=np.arange(users).repeat(each),
        item=rng.integers(1, 50, users * each),
        time=dims.time_origin + elapsed.ravel(),
        labels=labels.reshape(-1, 1).astype(np.uint8),
    )


def in_pages(sample: Sample, dims: Dims) -> tuple[Tokens, Tensor]:
    """Its events with one timestamp for every three, and how many events each may then see."""
    first = (torch.arange(sample.x.shape[1]) // _PAGE * _PAGE).expand(len(sample.x), -1)
    return Tokens.from_times(sample.times.gather(1, first), dims, category=sample.category), first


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
