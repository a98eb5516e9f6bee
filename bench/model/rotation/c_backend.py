"""Rotation by `rotation.c`."""

import ctypes
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench.model.native import address, library

_SOURCE = Path(__file__).with_name("rotation.c")
_ELEMENTS_PER_THREAD = 1 << 16
_Shape = ctypes.c_int64 * 13


def supports(dtype: torch.dtype) -> bool:
    return dtype in (torch.float32, torch.bfloat16) and library(_SOURCE) is not None


def cos_sin(angles: Tensor) -> tuple[Tensor, Tensor]:
    """Of contiguous float32 angles, with one range reduction for both."""
    cos, sin = torch.empty_like(angles), torch.empty_like(angles)
    count = ctypes.c_int64(angles.numel())
    _function("cos_sin")(count, _threads(angles), address(angles), address(cos), address(sin))
    return cos, sin


def forward(x: Tensor, cos: Tensor, sin: Tensor, out: Tensor) -> None:
    _turn(False, x, cos, sin, out, None, None)


def backward(
    grad: Tensor, out: Tensor, cos: Tensor, sin: Tensor, grad_x: Tensor, grad_angles: Tensor | None
) -> None:
    _turn(True, grad, cos, sin, grad_x, None if grad_angles is None else out, grad_angles)


def _turn(backward: bool, x: Tensor, cos: Tensor, *others: Tensor | None) -> None:
    angle_rows, _, angle_heads, planes = cos.shape
    modes = _threads(x), x.dtype == torch.bfloat16, backward
    shape = _Shape(*x.shape, planes, *x.stride()[:3], angle_rows, angle_heads, *modes)
    _function("turn")(shape, *map(address, (x, cos, *others)))


def _function(name: str) -> Any:
    return getattr(library(_SOURCE), name)


def _threads(x: Tensor) -> int:
    return max(1, min(torch.get_num_threads(), x.numel() // _ELEMENTS_PER_THREAD))
