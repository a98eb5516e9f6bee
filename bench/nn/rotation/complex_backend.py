"""The rotation back end that needs no compiler. It multiplies complex numbers in PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor

Tensors = Sequence[Tensor]


def turn(
    xs: Tensors, cos: Tensor, sin: Tensor, outs: Tensors, ys: Tensors, grad_angles: Tensor | None
) -> None:
    """Rotate each of `xs` by the angles whose `cos` and `sin` are given, and write to `outs`.

    If `ys`, the outputs of the forward pass, are given, this is the backward pass. `xs` are then
    the gradients of `ys`, and the angles' gradient is also written to any `grad_angles`.
    """
    width = 2 * cos.shape[-1]
    turns = torch.complex(cos, -sin if ys else sin)
    for x, out in zip(xs, outs, strict=True):
        pairs = _as_complex(x[..., :width], cos.dtype)
        if out.dtype == cos.dtype and width == x.shape[-1]:
            torch.mul(pairs, turns, out=_as_complex(out, cos.dtype))
        else:
            out[..., :width] = torch.view_as_real(pairs * turns).flatten(-2)
            out[..., width:] = x[..., width:]
    if grad_angles is not None:
        grad_angles.zero_()
        for gradient, output in zip(xs, ys, strict=True):
            g = _as_complex(gradient[..., :width], cos.dtype)
            y = _as_complex(output[..., :width], cos.dtype)
            grad_angles += (g * y.conj()).sum_to_size(grad_angles.shape).imag


def _as_complex(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Return each pair along the last axis as one complex number, as a view where possible."""
    pairs = x.to(dtype).unflatten(-1, (x.shape[-1] // 2, 2))
    if int(pairs.storage_offset()) % 2 or any(stride % 2 for stride in pairs.stride()[:-1]):
        pairs = pairs.clone(memory_format=torch.contiguous_format)
    return torch.view_as_complex(pairs)
