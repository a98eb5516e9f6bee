"""What an encoding is told: the model's sizes, and each event's place in order and time."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from bench.clock import DAY, FIRST_MONDAY, MICRO, WEEK
from bench.errors import InputError

_LEFT_OUT = torch.empty(0, device="cpu")


@dataclass(frozen=True)
class Dims:
    """The sizes of the model that an encoding serves."""

    model: int
    heads: int
    head: int = 0
    """Width of one head; `model // heads` if left out."""
    layers: int = 1
    """Attention passes. Engagement has one more than it has blocks: the final pooling pass."""
    max_length: int = 50
    categories: int = 0
    """`Tokens.category` is below this; 0 where the data has no categories."""
    time_origin: int = 0
    """Unix seconds at which the training span starts."""
    time_span: int = 365 * DAY
    """Its length in seconds."""
    items: int = 0
    """`Tokens.item` is below this; 0 where no items are given."""
    features: int = 0
    """The width of `Tokens.features`."""
    pooling: bool = False
    """Whether the last attention pass pools the history's actions, as at engagement."""

    def __post_init__(self) -> None:
        if not self.head:
            object.__setattr__(self, "head", self.model // self.heads)

    @property
    def planes(self) -> int:
        """Pairs of a head's dimensions that can rotate. An odd last dimension passes through."""
        return self.head // 2


@dataclass(frozen=True)
class Tokens:
    """A batch of windows. Each row is one user's events, oldest first, padded on the right."""

    position: Tensor
    """`[B, S]` int64: how many events of the window each one sees. Those of a page share one."""
    time: Tensor
    """`[B, S]` int64 Unix seconds. Subtract or take a remainder before converting to float."""
    clock: Tensor
    """`[B, S, 5]` float32: cos and sin of the day phase, of the week phase, and scaled time."""
    category: Tensor
    """`[B, S]` int64, 0 for an unknown category."""
    timed: Tensor | None = None
    """`[B, S]` bool, False where the timestamp is missing. None if no event lacks one."""
    one_ahead: bool = False
    """True on queries whose i-th time and clock are those of key i + 1, so work can be shared."""
    item: Tensor = field(default=_LEFT_OUT)
    """`[B, S]` int64, 0 for an item that training has not seen."""
    features: Tensor = field(default=_LEFT_OUT)
    """`[B, S, dims.features]` float32, scaled on the training events."""
    fraction: Tensor = field(default=_LEFT_OUT)
    """`[B, S]` float32: the part of a second to add to `time`."""

    def __post_init__(self) -> None:
        if self.item.dim() == 1:
            object.__setattr__(self, "item", torch.zeros_like(self.time))
        if self.features.dim() == 1:
            object.__setattr__(self, "features", self.clock[..., :0])
        if self.fraction.dim() == 1:
            object.__setattr__(self, "fraction", torch.zeros_like(self.time, dtype=torch.float32))

    @classmethod
    def from_times(
        cls,
        times: ArrayLike | Tensor,
        dims: Dims,
        *,
        start: int | ArrayLike | Tensor = 0,
        category: ArrayLike | Tensor | None = None,
        missing: ArrayLike | Tensor | None = None,
        utc_offset: ArrayLike | Tensor | None = None,
        item: ArrayLike | Tensor | None = None,
        features: ArrayLike | Tensor | None = None,
        one_ahead: bool = False,
    ) -> Tokens:
        """Tokens for `[B, S]` or `[S]` timestamps, on the device of `times`.

        Times are integer or float64 Unix seconds, or datetimes. NaN, NaT and events marked in
        `missing` have no timestamp. Positions count from `start`, one number or one per row, for
        use with a key cache. `utc_offset`, in seconds east, puts the phases in local time; by
        default it is that of the datetimes' zone, if they have one.
        """
        seconds, fraction, absent = seconds_of(times)
        device, (rows, length) = seconds.device, seconds.shape
        if missing is not None:
            marked = as_rows(missing, device).bool().expand(rows, length)
            absent = marked if absent is None else absent | marked
        if absent is not None:
            seconds = torch.where(absent, dims.time_origin, seconds)
            fraction = torch.where(absent, 0.0, fraction)
        require_seconds(seconds)
        all_timed = absent is None or not (is_captured() or absent.is_meta or absent.any())

        def numbers(values: ArrayLike | Tensor | None) -> Tensor:
            return torch.zeros_like(seconds) if values is None else as_rows(values, device).long()

        first = start if isinstance(start, int | torch.SymInt) else numbers(start).reshape(-1, 1)
        utc_offset = _zone_offsets(times) if utc_offset is None else utc_offset
        offset = utc_offset if isinstance(utc_offset, int) else numbers(utc_offset)
        if features is None:
            features = fraction.new_zeros(rows, length, dims.features)
        features = as_rows(features, device).float()
        return cls(
            position=(first + torch.arange(length, device=device)).expand(rows, length),
            time=seconds,
            clock=clock_of(seconds, offset, dims.time_origin, dims.time_span),
            category=numbers(category),
            timed=None if absent is None or all_timed else ~absent,
            item=numbers(item),
            features=features if features.dim() == 3 else features[None],
            fraction=fraction,
            one_ahead=one_ahead,
        )

    def _per_event(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def to(self, device: torch.device | str) -> Tokens:
        moved: dict[str, Any] = {name: part.to(device) for name, part in self._per_event().items()}
        moved["position"] = self.order.to(device).expand_as(self.position)
        return Tokens(**moved, one_ahead=self.one_ahead)

    def __getitem__(self, index: slice | tuple[slice, slice]) -> Tokens:
        """A part of the rows and events, as in `tokens[:, :10]`."""
        parts: dict[str, Any] = {name: tensor[index] for name, tensor in self._per_event().items()}
        return Tokens(**parts, one_ahead=self.one_ahead)

    def after(self, key: Tokens) -> Tokens:
        """These queries, which are the last steps of `key`, with one for each earlier step too."""
        cached = key.time.shape[1] - self.time.shape[1]
        if cached < 0 or not (is_captured() or (self.position == key.position[:, cached:]).all()):
            raise InputError(
                "The queries must be the last steps of the keys. Make their tokens with `start`, "
                "or as in tokens[:, -1:]."
            )
        joined: dict[str, Any] = {}
        for name in key._per_event().keys() | self._per_event().keys():
            shift = int(self.one_ahead and name in ("time", "clock", "fraction", "timed"))
            of_key, of_query = (tokens._or_all_timed(name) for tokens in (key, self))
            joined[name] = torch.cat([of_key[:, shift : cached + shift], of_query], dim=1)
        return Tokens(**joined, one_ahead=self.one_ahead)

    def _or_all_timed(self, name: str) -> Tensor:
        return self._per_event().get(name, torch.ones_like(self.time, dtype=torch.bool))

    @property
    def order(self) -> Tensor:
        """`position`, as `[1, S]` where all rows share it, which saves work per row."""
        return self.position[:1] if self.position.stride(0) == 0 else self.position

    def previous(self, values: Tensor, back: int = 1) -> Tensor:
        """Return, for each event, the `[B, S, ...]` values of the last earlier event that it sees.

        With `back=2` they are those of the event before that one, and so on. They are 0 where there
        is no such event. Unlike a shift along the window, this skips the events that are hidden.
        """
        index = self.order - self.order[:, :1] - back
        index = index.reshape(*index.shape, *[1] * (values.dim() - 2))
        found = values.gather(1, index.clamp(0, values.shape[1] - 1).expand_as(values))
        return found.masked_fill(index < 0, 0)

    def running_sum(self, values: Tensor) -> Tensor:
        """Return each event's `[B, S, ...]` values plus those of all earlier ones that it sees."""
        return self.previous(values.cumsum(1)) + values

    def since_previous(self) -> Tensor:
        """Return the `[B, S]` int64 seconds since the last event that each one sees, or else 0."""
        has_time = torch.ones_like(self.time) if self.timed is None else self.timed.long()
        return (self.time - self.previous(self.time)) * has_time * self.previous(has_time)

    def distance(self, key: Tokens) -> Tensor:
        """`[B or 1, S, S]` int64 steps back from each of these queries to each key, at least 0."""
        return (self.order[:, :, None] - key.order[:, None, :]).clamp(min=0)

    def elapsed(self, key: Tokens) -> Tensor:
        """`[B, S, S]` int64 seconds from each key to each query; 0 if negative or unknown."""
        seconds = (self.time[:, :, None] - key.time[:, None, :]).clamp(min=0)
        return key.if_timed(self.if_timed(seconds).transpose(1, 2)).transpose(1, 2)

    def gap(self, key: Tokens) -> Tensor:
        """`elapsed` in float32, with the fractions of a second."""
        whole = (self.time[:, :, None] - key.time[:, None, :]).float()
        seconds = (whole + (self.fraction[:, :, None] - key.fraction[:, None, :])).clamp(min=0)
        return key.if_timed(self.if_timed(seconds).transpose(1, 2)).transpose(1, 2)

    def days_since(self, origin: int) -> Tensor:
        """`[B, S]` days since a Unix time, in float64 where the device has it."""
        dtype = torch.float32 if self.time.device.type == "mps" else torch.float64
        return (self.time - origin).to(dtype) / DAY

    def if_timed(self, value: Tensor, otherwise: Tensor | int = 0) -> Tensor:
        """`value` (`[B, S, ...]`) for events with a timestamp, `otherwise` for the rest."""
        if self.timed is None:
            return value
        timed = self.timed.reshape(*self.timed.shape, *[1] * (value.dim() - 2))
        return torch.where(timed, value, otherwise)


_TOO_LATE = 10**11
"""The year 5138 in seconds, and 1973 in milliseconds."""
_NOT_SECONDS = (
    "These timestamps are too large for Unix seconds. Divide milliseconds by 1,000, or pass "
    "datetime64."
)


def is_traced() -> bool:
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def is_captured() -> bool:
    """Whether a graph is being recorded, in which nothing may branch on a tensor's values."""
    return torch.compiler.is_compiling() or is_traced()


def as_rows(values: ArrayLike | Tensor, device: torch.device | None = None) -> Tensor:
    """At least `[1, S]`."""
    tensor = values if isinstance(values, Tensor) else torch.tensor(np.array(values))
    rows: Tensor = torch.atleast_2d(tensor.to(device or tensor.device))
    return rows


def seconds_of(times: ArrayLike | Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    """Whole seconds, their fractions, and where there is no timestamp, if that can be."""
    if not isinstance(times, Tensor):
        # A pandas column with a zone becomes objects unless it is asked for datetimes.
        is_dated = getattr(getattr(times, "dtype", None), "kind", "") == "M"
        times = np.asarray(times, "datetime64[us]" if is_dated else None)
        if times.dtype.kind == "M":
            micros = times.astype("datetime64[us]").astype(np.int64)
            whole, rest = np.divmod(micros, MICRO)
            return as_rows(whole), as_rows(rest / MICRO).float(), as_rows(np.isnat(times))
        if times.dtype.kind not in "iuf":
            raise _inexact(times.dtype)
    values = as_rows(times)
    if values.dtype == torch.float64:
        absent = values.isnan()
        values = torch.where(absent, 0.0, values)
        return values.floor().long(), (values - values.floor()).float(), absent
    if values.is_floating_point() or values.dtype == torch.bool:
        raise _inexact(values.dtype)
    return values.long(), torch.zeros_like(values, dtype=torch.float32), None


def _zone_offsets(times: Any) -> np.ndarray | int:
    """Seconds east of UTC, for a pandas column or index with a zone."""
    if getattr(getattr(times, "dtype", None), "tz", None) is None:
        return 0
    local = getattr(times, "dt", times).tz_localize(None)
    ahead = np.asarray(local, "datetime64[s]") - np.asarray(times, "datetime64[s]")
    return np.where(np.isnat(ahead), 0, ahead.astype(np.int64))


def require_seconds(seconds: Tensor) -> None:
    if torch.compiler.is_compiling():
        torch._assert_async((seconds < _TOO_LATE).all(), _NOT_SECONDS)
    elif not (is_traced() or seconds.is_meta) and (seconds >= _TOO_LATE).any():
        raise InputError(_NOT_SECONDS)


def clock_of(seconds: Tensor, utc_offset: Tensor | int, origin: int, span: int) -> Tensor:
    """As `clock_features`, which does the same for a log's arrays."""
    local = seconds + utc_offset - FIRST_MONDAY
    day, week = (local % period * (math.tau / period) for period in (DAY, WEEK))
    trend = (seconds - origin) / span
    return torch.stack([day.cos(), day.sin(), week.cos(), week.sin(), trend], dim=-1).float()


def _inexact(dtype: object) -> InputError:
    return InputError(
        f"Timestamps of type {dtype} cannot hold Unix seconds exactly. "
        "Pass int64, float64 or datetime64."
    )
