"""The rotation as one PyTorch operator, and the choice of its back end.

The backward pass needs only the output y: the input's gradient is g rotated by minus the angle,
and the angle's is g_odd · y_even − g_even · y_odd, summed over whatever shares the angle.
"""

import importlib
import os
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from bench.errors import InputError, unknown
from bench.model.rotation import c_backend, complex_backend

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
        return importlib.import_module("bench.model.rotation.triton_backend")
    except ImportError as error:
        raise InputError("BENCH_ROTATION=triton needs Triton: pip install triton.") from error


def _unit_stride(x: Tensor) -> Tensor:
    return x if x.stride(-1) == 1 else x.contiguous()


def _forward(x: Tensor, angles: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    out = x.new_empty(x.shape)
    if x.numel():
        _backend(x).forward(_unit_stride(x), cos.contiguous(), sin.contiguous(), out)
    return out


def _backward(
    grad: Tensor, out: Tensor, cos: Tensor, sin: Tensor, learned: bool
) -> tuple[Tensor, Tensor]:
    grad_x, grad_angles = _empty_gradients(grad, out, cos, sin, learned)
    if not grad.numel():
        return grad_x, grad_angles.zero_()
    _backend(grad).backward(
        _unit_stride(grad),
        out.contiguous(),
        cos.contiguous(),
        sin.contiguous(),
        grad_x,
        grad_angles if learned else None,
    )
    return grad_x, grad_angles


def _empty_gradients(
    grad: Tensor, out: Tensor, cos: Tensor, sin: Tensor, learned: bool
) -> tuple[Tensor, Tensor]:
    shape = (grad.shape[0], *cos.shape[1:]) if learned else (0,)
    return grad.new_empty(grad.shape), cos.new_empty(shape)


def _cos_sin(angles: Tensor) -> tuple[Tensor, Tensor]:
    angles = angles.contiguous()
    if angles.dtype == torch.float32 and _backend(angles) is c_backend:
        return c_backend.cos_sin(angles)
    return angles.cos(), angles.sin()


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    _, angles, cos, sin = inputs
    ctx.save_for_backward(output, cos, sin)
    ctx.angles_dtype = angles.dtype


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _gradients(torch.ops.clockwise.turn_backward, ctx, grad)


def _gradients(backward: Any, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    out, cos, sin = ctx.saved_tensors
    learned = ctx.needs_input_grad[1]
    grad_x, grad_angles = backward(grad, out, cos, sin, learned)
    grad_angles = grad_angles.sum_to_size(cos.shape).to(ctx.angles_dtype) if learned else None
    return grad_x, grad_angles, None, None


class _Turn(torch.autograd.Function):
    """The operator without the dispatcher, which costs more than a small batch's rotation."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        out = _forward(*inputs)
        _save(ctx, inputs, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            return _differentiate(ctx, grad)
        return _gradients(_backward, ctx, grad)


def _is_plain(*tensors: Tensor) -> bool:
    """Whether these are ordinary tensors in eager mode, with no tracer that needs the operator."""
    return not torch.compiler.is_compiling() and all(
        type(each) in (Tensor, torch.nn.Parameter) and not each.is_meta for each in tensors
    )


def _refuse_second_derivative(ctx: Any, *grads: Tensor) -> None:
    raise NotImplementedError("bench.rotate has first derivatives only.")


torch.library.define(
    "clockwise::turn", "(Tensor x, Tensor angles, Tensor cos, Tensor sin) -> Tensor"
)
torch.library.define(
    "clockwise::turn_backward",
    "(Tensor grad, Tensor out, Tensor cos, Tensor sin, bool learned) -> (Tensor, Tensor)",
)
torch.library.define("clockwise::cos_sin", "(Tensor angles) -> (Tensor, Tensor)")
torch.library.impl("clockwise::cos_sin", "default", _cos_sin)
torch.library.register_fake(
    "clockwise::cos_sin", lambda a: (a.new_empty(a.shape), a.new_empty(a.shape))
)
torch.library.impl("clockwise::turn", "default", _forward)
torch.library.impl("clockwise::turn_backward", "default", _backward)
torch.library.register_fake("clockwise::turn", lambda x, *_: x.new_empty(x.shape))
torch.library.register_fake("clockwise::turn_backward", _empty_gradients)
torch.library.register_autograd("clockwise::turn", _differentiate, setup_context=_save)
torch.library.register_autograd("clockwise::turn_backward", _refuse_second_derivative)


def turn(x: Tensor, angles: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotate `x` with the given cos and sin; `angles` is there to receive the gradient."""
    apply: Any = _Turn.apply if _is_plain(x, angles) else torch.ops.clockwise.turn
    out: Tensor = apply(x, angles, cos, sin)
    return out


def cos_sin(angles: Tensor) -> tuple[Tensor, Tensor]:
    """For `turn`; no gradient passes through these."""
    cos, sin = torch.ops.clockwise.cos_sin(angles)
    return cos, sin
