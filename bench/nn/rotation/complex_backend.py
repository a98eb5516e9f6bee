"""Rotation as a complex multiplication: the path that needs no compiler."""

from collections.abc import Sequence

import torch
from torch import Tensor

Tensors = Sequence[Tensor]


def turn(
    xs: Tensors, cos: Tensor, sin: Tensor, outs: Tensors, ys: Tensors, grad_angles: Tensor | None
) -> None:
    """Fills `outs`. Given the forward pass's outputs `ys`, it is the backward pass: `xs` are then
    their gradients, and it also fills any `grad_angles`."""
    width, turns = 2 * cos.shape[-1], torch.complex(cos, -sin if ys else sin)
    for x, out in zip(xs, outs, strict=True):
        pairs = _as_complex(x[..., :width], cos.dtype)
        if out.dtype == cos.dtype and width == x.shape[-1]:
            torch.mul(pairs, turns, out=_as_complex(out, cos.dtype))
        else:
            out[..., :width] = torch.view_as_real(pairs * turns).flatten(-2)
            out[..., width:] = x[..., width:]
    if grad_angles is not None:
        grad_angles.zero_()
        for pair in zip(xs, ys, strict=True):
            g, y = (_as_complex(tensor[..., :width], cos.dtype) for tensor in pair)
            grad_angles += (g * y.conj()).sum_to_size(grad_angles.shape).imag


def _as_complex(x: Tensor, dtype: torch.dtype) -> Tensor:
    pairs = x.to(dtype).unflatten(-1, (x.shape[-1] // 2, 2))
    if int(pairs.storage_offset()) % 2 or any(stride % 2 for stride in pairs.stride()[:-1]):
        pairs = pairs.clone(memory_format=torch.contiguous_format)
    return torch.view_as_complex(pairs)
