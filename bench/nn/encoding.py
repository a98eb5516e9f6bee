"""The base classes of encodings, and what their hooks are shown of an attention pass."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from bench.errors import NotApplicable
from bench.nn.tokens import Dims, Tokens
from bench.nn.training_events import TrainingEvents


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
            raise NotApplicable(
                "it reads a layer's input, and attention was given no x of every key"
            )
        return self.state

    @property
    def visible(self) -> Tensor:
        """`[B or 1, 1, S, S]` bool: whether query i may see key j."""
        steps = torch.arange(self.k.shape[1], device=self.k.device)
        return steps < self.prefix[:, None, :, None]

    def in_full_precision(self) -> "Layer":
        dtype = torch.promote_types(self.q.dtype, torch.float32)
        state = None if self.state is None else self.state.to(dtype)
        q, k, v = self.q.to(dtype), self.k.to(dtype), self.v.to(dtype)
        return replace(self, q=q, k=k, v=v, state=state)


Option = bool | int | float | str


@dataclass(frozen=True)
class Range:
    """An interval to search. Two integer bounds give integers."""

    low: float
    high: float
    log: bool = False


class Choice:
    """A few values to search among."""

    def __init__(self, *values: Option) -> None:
        self.values = values

    def __repr__(self) -> str:
        return f"Choice{self.values!r}"


SearchSpace = Mapping[str, Range | Choice]

LAYER_HOOKS = ("layer_qk", "layer_logits", "layer_values")
HOOKS = ("embed", "angles", "query_angles", "both_angles", "bias", "logits", "values", *LAYER_HOOKS)
"""Those through which an encoding reaches the model."""


class Encoding(nn.Module):
    """Tells attention about order or time. Override any of the hooks; each is optional.

    Keyword arguments of `__init__` are the encoding's options. In every hook, query i and key i
    belong to the same step; their times differ where the query carries the request's time.
    """

    paper: ClassVar[str] = ""
    """Where the method comes from."""
    formula: ClassVar[str] = ""
    """One line for the table of encodings."""
    search_space: ClassVar[SearchSpace] = {}
    """The options that `tune` varies."""

    is_control: ClassVar[bool] = False
    """Whether it adds nothing but noise. A table says so where a winner is not ahead of it."""

    logit_scale: float = 1.0
    """Multiplies every query-key product, as YaRN needs."""

    def __new__(cls, /, *arguments: Any, **options: Any) -> Self:
        encoding = super().__new__(cls)
        # Constants are in no saved state, so after a build on the meta device they are made again.
        if not torch.compiler.is_compiling() and torch.get_default_device().type == "meta":
            vars(encoding)["_build"] = partial(cls, *arguments, **options)
        return encoding

    def __init__(self, dims: Dims) -> None:
        super().__init__()
        self.dims = dims
        if "_build" in vars(self):
            nn.Module.register_load_state_dict_post_hook(self, _restore_after_loading)

    def fit(self, events: TrainingEvents) -> None:
        """Learn from the training events before training starts. Keep the result in a buffer."""

    def embed(self, x: Tensor, query: Tokens, key: Tokens) -> Tensor:
        """The input `x`, `[B, S, model]`, with this encoding's term added."""
        return x

    def angles(self, tokens: Tokens) -> Tensor | None:
        """`[B or 1, S, heads or 1, head // 2]` radians by which to rotate keys."""
        return None

    def query_angles(self, tokens: Tokens) -> Tensor | None:
        """The same for queries."""
        return self.angles(tokens)

    def both_angles(self, query: Tokens, key: Tokens) -> tuple[Tensor | None, Tensor | None]:
        """Query and key angles, as the harness asks for them. Override it only to save work."""
        key_angles = self.angles(key)
        if query is key and not self.overrides("query_angles"):
            return key_angles, key_angles
        return self.query_angles(query), key_angles

    def bias(self, query: Tokens, key: Tokens) -> Tensor | None:
        """`[B or 1, heads or 1, S, S]` to add to the attention logits of every layer."""
        return None

    def relations(self, query: Tokens, key: Tokens) -> Any:
        """Whatever the hooks below need, such as bucket numbers; computed once per batch."""
        return None

    def layer_qk(self, layer: Layer) -> tuple[Tensor, Tensor]:
        """The queries and keys that this layer is to use, before any rotation by `angles`."""
        return layer.q, layer.k

    def layer_logits(self, layer: Layer, logits: Tensor) -> Tensor:
        """The layer's logits, `[B, H, S, S]`, with this encoding's term added.

        They come scaled, with -inf at the keys that a query may not see, and are masked again
        afterwards. The layer's `q` and `k` are now the final ones.
        """
        return self.logits(layer.index, logits, layer.q.transpose(1, 2), layer.relations)

    def layer_values(self, layer: Layer, weights: Tensor) -> Tensor | None:
        """`[B, S, H, head]` to add to the layer's output, given its weights `[B, H, S, S]`."""
        term = self.values(layer.index, weights, layer.relations)
        return None if term is None else term.transpose(1, 2)

    def logits(self, layer: int, logits: Tensor, q: Tensor, relations: Any) -> Tensor:
        """The short form of `layer_logits`, whose `q` is `[B, H, S, head]`."""
        return logits

    def values(self, layer: int, weights: Tensor, relations: Any) -> Tensor | None:
        """The short form of `layer_values`, which returns `[B, H, S, head]`."""
        return None

    def stretch(self, factor: float) -> None:
        """Called after training, before a test on windows `factor` times as long."""

    def scalars(self) -> dict[str, float]:
        """Numbers to log after each epoch."""
        return {}

    def overrides(self, hook: str) -> bool:
        return getattr(type(self), hook) is not getattr(Encoding, hook)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow a model to any device, but not to half precision, which merges positions."""

        def keep_precision(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            if moved.dtype != tensor.dtype and moved.dtype in (torch.bfloat16, torch.float16):
                return tensor.to(moved.device)
            return moved

        nn.Module._apply(self, keep_precision, recurse)
        if "_build" in vars(self):
            self._restore_constants(fn(torch.empty(0, device="meta")))
        return self

    def _restore_constants(self, like: Tensor) -> None:
        if like.is_meta:
            return
        with torch.device("cpu"), torch.random.fork_rng(devices=[]):
            twin = vars(self).pop("_build")()
        saved = twin.state_dict()
        for name, constant in twin.named_buffers():
            if name not in saved:
                owner, _, attribute = name.rpartition(".")
                setattr(self.get_submodule(owner), attribute, constant.to(like.device))


def _restore_after_loading(encoding: Encoding, mismatch: object) -> None:
    """For `load_state_dict(assign=True)`, which needs no `to_empty`."""
    if "_build" in vars(encoding):
        with torch.device("cpu"):
            encoding._restore_constants(next(iter(encoding.state_dict().values()), torch.empty(0)))


def rope_frequencies(dims: Dims, base: float = 10000.0) -> Tensor:
    """RoPE's θₖ = base^(−2k/d), fastest first, for the `dims.planes` planes of a head."""
    return (base ** -(torch.arange(dims.planes, dtype=torch.float64) / dims.planes)).float()


def count_parameters(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters() if weight.requires_grad)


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
        if any(tensor is not None and tensor.dim() != 1 for tensor in self.tensors[2:]):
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
