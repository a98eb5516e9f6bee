"""Rotation as a complex multiplication: the path that needs no compiler."""

import torch
from torch import Tensor


def forward(x: Tensor, cos: Tensor, sin: Tensor, out: Tensor) -> None:
    width = 2 * cos.shape[-1]
    pairs, turns = _as_complex(x[..., :width], cos.dtype), torch.complex(cos, sin)
    if out.dtype == cos.dtype and width == x.shape[-1]:
        torch.mul(pairs, turns, out=_as_complex(out, cos.dtype))
    else:
        out[..., :width] = torch.view_as_real(pairs * turns).flatten(-2)
        out[..., width:] = x[..., width:]


def backward(
    grad: Tensor, out: Tensor, cos: Tensor, sin: Tensor, grad_x: Tensor, grad_angles: Tensor | None
) -> None:
    forward(grad, cos, -sin, grad_x)
    if grad_angles is not None:
        width = 2 * cos.shape[-1]
        g, y = grad[..., :width].to(cos.dtype), out[..., :width].to(cos.dtype)
        cross = g[..., 1::2] * y[..., 0::2] - g[..., 0::2] * y[..., 1::2]
        grad_angles.copy_(cross.sum_to_size(grad_angles.shape))


def _as_complex(x: Tensor, dtype: torch.dtype) -> Tensor:
    pairs = x.to(dtype).unflatten(-1, (x.shape[-1] // 2, 2))
    if int(pairs.storage_offset()) % 2 or any(stride % 2 for stride in pairs.stride()[:-1]):
        pairs = pairs.clone(memory_format=torch.contiguous_format)
    return torch.view_as_complex(pairs)
