"""The rotation as one PyTorch operator, and the choice of its back end.

The backward pass needs only the output y: the input's gradient is g rotated by minus the angle,
and the angle's is g_odd · y_even − g_even · y_odd, summed over whatever shares the angle.
"""

import importlib
import os
from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from bench.errors import InputError, unknown
from bench.nn.rotation import c_backend, complex_backend
from bench.nn.timestamps import is_traced

BACKENDS = ("c", "complex", "triton")


def backend_name(device: torch.device, dtype: torch.dtype = torch.float32) -> str:
    """The back end that rotates such tensors. `BENCH_ROTATION` chooses one where it applies."""
    wanted = os.environ.get("BENCH_ROTATION", "")
    if wanted and wanted not in BACKENDS:
        raise unknown("BENCH_ROTATION", wanted, BACKENDS)
    triton_runs = device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1"
    if wanted == "triton" and triton_runs and dtype != torch.float64:
        return "triton"
    if wanted != "complex" and device.type == "cpu" and c_backend.supports(dtype):
        return "c"
    return "complex"


def _backend(x: Tensor) -> ModuleType:
    name = backend_name(x.device, x.dtype)
    if name != "triton":
        return c_backend if name == "c" else complex_backend
    try:
        return importlib.import_module("bench.nn.rotation.triton_backend")
    except ImportError as error:
        raise InputError("BENCH_ROTATION=triton needs Triton: pip install triton.") from error


def _unit_stride(x: Tensor) -> Tensor:
    return x if x.stride(-1) == 1 else x.contiguous()


def _forward(xs: Sequence[Tensor], angles: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    outs = _empty_like(xs)
    if xs[0].numel():
        _backend(xs[0]).forward(
            list(map(_unit_stride, xs)), cos.contiguous(), sin.contiguous(), outs
        )
    return outs


def _backward(
    grads: Sequence[Tensor], outs: Sequence[Tensor], cos: Tensor, sin: Tensor, learned: bool
) -> tuple[list[Tensor], Tensor]:
    grad_xs, grad_angles = _empty_gradients(grads, outs, cos, sin, learned)
    if not grads[0].numel():
        return grad_xs, grad_angles.zero_()
    _backend(grads[0]).backward(
        list(map(_unit_stride, grads)),
        [out.contiguous() for out in outs],
        cos.contiguous(),
        sin.contiguous(),
        grad_xs,
        grad_angles if learned else None,
    )
    return grad_xs, grad_angles


def _empty_like(xs: Sequence[Tensor], *_: Tensor) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in xs]


def _empty_gradients(
    grads: Sequence[Tensor], outs: Sequence[Tensor], cos: Tensor, sin: Tensor, learned: bool
) -> tuple[list[Tensor], Tensor]:
    shape = (grads[0].shape[0], *cos.shape[1:]) if learned else (0,)
    return _empty_like(grads), cos.new_empty(shape)


def _cos_sin(angles: Tensor) -> tuple[Tensor, Tensor]:
    angles = angles.contiguous()
    if angles.dtype == torch.float32 and _backend(angles) is c_backend:
        return c_backend.cos_sin(angles)
    return angles.cos(), angles.sin()


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    _, angles, cos, sin = inputs
    ctx.save_for_backward(cos, sin, *output)
    ctx.angles_dtype, ctx.learned = angles.dtype, angles.requires_grad


def _gradients(backward: Any, ctx: Any, grads: Sequence[Tensor]) -> tuple[Any, ...]:
    cos, sin, *outs = ctx.saved_tensors
    grad_xs, grad_angles = backward(grads, outs, cos, sin, ctx.learned)
    grad_angles = grad_angles.sum_to_size(cos.shape).to(ctx.angles_dtype) if ctx.learned else None
    return grad_xs, grad_angles, None, None


class _Turn(torch.autograd.Function):
    """The operator without the dispatcher, which costs more than a small batch's rotation."""

    @staticmethod
    def forward(ctx: Any, angles: Tensor, cos: Tensor, sin: Tensor, *xs: Tensor) -> Any:
        outs = _forward(xs, angles, cos, sin)
        _save(ctx, (xs, angles, cos, sin), outs)
        return tuple(outs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        # Where a graph of the backward pass is asked for, the operator will refuse to be in it.
        backward = _OPS.turn_backward if torch.is_grad_enabled() else _backward
        grad_xs, *others = _gradients(backward, ctx, grads)
        return *others, *grad_xs


def _is_plain(*tensors: Tensor) -> bool:
    """Whether these are ordinary tensors in eager mode, with no tracer that needs the operator."""
    return not torch.compiler.is_compiling() and all(
        type(each) in (Tensor, torch.nn.Parameter) and not each.is_meta for each in tensors
    )


def _refuse_second_derivative(ctx: Any, *grads: Tensor) -> None:
    raise NotImplementedError("bench.rotate has first derivatives only.")


def _define(name: str, schema: str, kernel: Any, shapes: Any) -> None:
    torch.library.define(f"clockwise::{name}", schema)
    torch.library.impl(f"clockwise::{name}", "default", kernel)
    torch.library.register_fake(f"clockwise::{name}", shapes)


_OPS = torch.ops.clockwise
_define(
    "cos_sin", "(Tensor angles) -> (Tensor, Tensor)", _cos_sin, lambda a: (*_empty_like([a, a]),)
)
_define(
    "turn",
    "(Tensor[] xs, Tensor angles, Tensor cos, Tensor sin) -> Tensor[]",
    _forward,
    _empty_like,
)
_define(
    "turn_backward",
    "(Tensor[] grads, Tensor[] outs, Tensor cos, Tensor sin, bool learned) -> (Tensor[], Tensor)",
    _backward,
    _empty_gradients,
)
torch.library.register_autograd(
    "clockwise::turn", partial(_gradients, _OPS.turn_backward), setup_context=_save
)
torch.library.register_autograd("clockwise::turn_backward", _refuse_second_derivative)


def turn(xs: list[Tensor], angles: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    """Rotate one or two tensors of one shape and type. `angles` is there for its gradient."""
    if _is_exported():
        return [_turn_by_standard_operations(x, cos, sin) for x in xs]
    apply: Any = _Turn.apply
    return list(
        apply(angles, cos, sin, *xs) if _is_plain(angles, *xs) else _OPS.turn(xs, angles, cos, sin)
    )


def cos_sin(angles: Tensor) -> tuple[Tensor, Tensor]:
    """For `turn`, which gives the angles their gradient itself, unless it is exported."""
    if _is_exported():
        return angles.cos(), angles.sin()
    cos, sin = _OPS.cos_sin(angles.detach())
    return cos, sin


def _is_exported() -> bool:
    """Whether a program is being recorded that must load where Clockwise is not installed."""
    return torch.compiler.is_exporting() or is_traced()


def _turn_by_standard_operations(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    width = 2 * cos.shape[-1]
    even, odd = x[..., 0:width:2], x[..., 1:width:2]
    turned = torch.stack([even * cos - odd * sin, even * sin + odd * cos], dim=-1).flatten(-2)
    return torch.cat([turned.to(x.dtype), x[..., width:]], dim=-1)
