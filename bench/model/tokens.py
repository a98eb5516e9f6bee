"""What an encoding is told: the model's sizes, and each event's place in order and time."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from bench.data.clock import DAY, clock_features
from bench.errors import InputError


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
    """`[B, S]` int64, 0 for the window's oldest event."""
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

    @classmethod
    def from_times(
        cls,
        times: ArrayLike | Tensor,
        dims: Dims,
        *,
        start: int = 0,
        category: ArrayLike | Tensor | None = None,
        missing: ArrayLike | Tensor | None = None,
        utc_offset: ArrayLike = 0,
    ) -> Tokens:
        """Tokens for `[B, S]` or `[S]` timestamps, on the device of `times`.

        Times are integer or float64 Unix seconds, or `datetime64`. NaN, NaT and events marked in
        `missing` have no timestamp. Positions count from `start`, for use with a key cache.
        `utc_offset`, in seconds east, puts the day and week phases in local time.
        """
        values = _to_numpy(times)
        if values.dtype.kind == "M":
            absent = np.isnat(values)
            values = values.astype("datetime64[s]").astype(np.int64)
        elif values.dtype.kind in "iu" or values.dtype == np.float64:
            absent = np.isnan(values)
        else:
            raise InputError(
                f"Timestamps of type {values.dtype} cannot hold Unix seconds exactly. "
                "Pass int64, float64 or datetime64."
            )
        if missing is not None:
            absent = absent | _to_numpy(missing).astype(bool)
        seconds = np.where(absent, dims.time_origin, values).astype(np.int64)
        rows, length = seconds.shape
        clock = clock_features(seconds, np.asarray(utc_offset), dims.time_origin, dims.time_span)
        categories = np.zeros_like(seconds) if category is None else _to_numpy(category)
        tokens = cls(
            position=torch.arange(start, start + length).expand(rows, length),
            time=torch.from_numpy(seconds),
            clock=torch.from_numpy(clock),
            category=torch.tensor(categories, dtype=torch.int64),
            timed=torch.from_numpy(~absent) if absent.any() else None,
        )
        return tokens.to(times.device) if isinstance(times, Tensor) else tokens

    def to(self, device: torch.device | str) -> Tokens:
        return replace(
            self,
            position=self.order.to(device).expand_as(self.position),
            time=self.time.to(device),
            clock=self.clock.to(device),
            category=self.category.to(device),
            timed=None if self.timed is None else self.timed.to(device),
        )

    def __getitem__(self, index: slice | tuple[slice, slice]) -> Tokens:
        """A part of the rows and events, as in `tokens[:, :10]`."""
        timed = None if self.timed is None else self.timed[index]
        return Tokens(
            self.position[index], self.time[index], self.clock[index], self.category[index], timed
        )

    @property
    def order(self) -> Tensor:
        """`position`, as `[1, S]` where all rows share it, which saves work per row."""
        return self.position[:1] if self.position.stride(0) == 0 else self.position

    def distance(self, key: Tokens) -> Tensor:
        """`[B or 1, S, S]` int64 steps back from each of these queries to each key, at least 0."""
        return (self.order[:, :, None] - key.order[:, None, :]).clamp(min=0)

    def elapsed(self, key: Tokens) -> Tensor:
        """`[B, S, S]` int64 seconds from each key to each query; 0 if negative or unknown."""
        seconds = (self.time[:, :, None] - key.time[:, None, :]).clamp(min=0)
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


def _to_numpy(values: ArrayLike | Tensor) -> np.ndarray:
    return np.atleast_2d(values.cpu().numpy() if isinstance(values, Tensor) else np.asarray(values))
