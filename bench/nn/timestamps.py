"""Timestamps in any usual form, as tensors. For tensors it is pure torch, so it can be exported."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from bench.clock import DAY, FIRST_MONDAY, MICRO, WEEK
from bench.errors import InputError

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
