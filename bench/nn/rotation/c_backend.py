"""The rotation back end for CPUs, which calls `rotation.c`."""

import ctypes
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench.nn.native import library, packed, threads_for
from bench.nn.rotation.complex_backend import Tensors

_SOURCE = Path(__file__).with_name("rotation.c")


def supports(dtype: torch.dtype) -> bool:
    """Return whether the C kernel can be built here, and can rotate this dtype."""
    return dtype in (torch.float32, torch.bfloat16) and library(_SOURCE) is not None


def cos_sin(angles: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cos and sin of contiguous float32 angles, with one range reduction for both."""
    cos, sin = torch.empty_like(angles), torch.empty_like(angles)
    addresses = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (angles, cos, sin))
    _function("cos_sin")(ctypes.c_int64(angles.numel()), threads_for(angles), *addresses)
    return cos, sin


def turn(
    xs: Tensors, cos: Tensor, sin: Tensor, outs: Tensors, ys: Tensors, grad_angles: Tensor | None
) -> None:
    """Rotate each of `xs` by the angles whose `cos` and `sin` are given, and write to `outs`.

    If `ys`, the outputs of the forward pass, are given, this is the backward pass. `xs` are then
    the gradients of `ys`, and the angles' gradient is also written to any `grad_angles`.
    """
    rows, length, heads, width = xs[0].shape
    angle_rows, _, angle_heads, planes = cos.shape
    is_backward = bool(ys)
    if not is_backward:
        ys = outs  # a placeholder, which the forward pass does not read
    operands = [
        {"x": x, "y": y, "out": out, "strides": x.stride()[:3]}
        for x, y, out in zip(xs, ys, outs, strict=True)
    ]
    call = packed(
        rows=rows,
        length=length,
        heads=heads,
        width=width,
        angle_rows=angle_rows,
        angle_heads=angle_heads,
        planes=planes,
        threads=threads_for(xs[0]),
        bfloat16=xs[0].dtype == torch.bfloat16,
        backward=is_backward,
        operands=len(operands),
        cos=cos,
        sin=sin,
        grad_angles=grad_angles,
        operand=(operands[0], operands[-1]),
    )
    _function("turn")(call)


def _function(name: str) -> Any:
    return getattr(library(_SOURCE), name)
