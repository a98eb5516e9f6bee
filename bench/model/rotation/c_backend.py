"""Rotation by `rotation.c`."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench.model.native import address, library

_SOURCE = Path(__file__).with_name("rotation.c")
_ELEMENTS_PER_THREAD = 1 << 16
_Call = ctypes.c_int64 * 26


def supports(dtype: torch.dtype) -> bool:
    return dtype in (torch.float32, torch.bfloat16) and library(_SOURCE) is not None


def cos_sin(angles: Tensor) -> tuple[Tensor, Tensor]:
    """Of contiguous float32 angles, with one range reduction for both."""
    cos, sin = torch.empty_like(angles), torch.empty_like(angles)
    count = ctypes.c_int64(angles.numel())
    _function("cos_sin")(count, _threads(angles), address(angles), address(cos), address(sin))
    return cos, sin


def forward(xs: Sequence[Tensor], cos: Tensor, sin: Tensor, outs: Sequence[Tensor]) -> None:
    _turn(False, xs, outs, outs, cos, sin, None)


def backward(
    grads: Sequence[Tensor],
    outs: Sequence[Tensor],
    cos: Tensor,
    sin: Tensor,
    grad_xs: Sequence[Tensor],
    grad_angles: Tensor | None,
) -> None:
    _turn(True, grads, outs, grad_xs, cos, sin, grad_angles)


def _turn(
    backward: bool,
    xs: Sequence[Tensor],
    ys: Sequence[Tensor],
    outs: Sequence[Tensor],
    cos: Tensor,
    sin: Tensor,
    grad_angles: Tensor | None,
) -> None:
    """Fills in the kernel's `Call`, field by field."""
    angle_rows, _, angle_heads, planes = cos.shape
    fields = [*xs[0].shape, angle_rows, angle_heads, planes]
    fields += [_threads(xs[0]), xs[0].dtype == torch.bfloat16, backward, len(xs)]
    fields += [cos.data_ptr(), sin.data_ptr(), 0 if grad_angles is None else grad_angles.data_ptr()]
    for x, y, out in zip(xs, ys, outs, strict=True):
        fields += [x.data_ptr(), y.data_ptr(), out.data_ptr(), *x.stride()[:3]]
    _function("turn")(_Call(*fields))


def _function(name: str) -> Any:
    return getattr(library(_SOURCE), name)


def _threads(x: Tensor) -> int:
    return max(1, min(torch.get_num_threads(), x.numel() // _ELEMENTS_PER_THREAD))
