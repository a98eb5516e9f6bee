"""A linear layer with its activation, dropout and residual, and a layer norm, by `dense.c`.

At a small width PyTorch spends longer between such steps than in them.
"""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from bench.model.fused.calls import Kernels, as_field, padded, summed_over_threads, threads_for

Activation = Literal["none", "relu", "sine"]

_KERNELS = Kernels("dense.c")
_ACTIVATIONS = ("none", "relu", "sine")
_TILE = 48
_MAX_WEIGHTS = 1 << 14
"""Larger matrices leave the cache, and PyTorch's products are then the faster."""


class Mask(NamedTuple):
    """Dropout: a value whose draw is at least `lowest_kept` is multiplied by `scale`."""

    scale: float = 1.0
    draws: Tensor | None = None
    lowest_kept: int = 0

    def apply(self, x: Tensor, residual: Tensor | None) -> Tensor:
        if self.draws is None:
            x = x if self.scale == 1 else x * self.scale
            return x if residual is None else residual + x
        mask = self.draws.view(x.shape).to(torch.float32).ge_(self.lowest_kept).mul_(self.scale)
        return x * mask if residual is None else torch.addcmul(residual, x, mask)


_KEEP_ALL = Mask()


def dense(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: Activation = "none"
) -> Tensor:
    """`activation(linear(x, weight, bias))`, in one pass where the layer is small and on a CPU."""
    return _layer(x, weight, bias, None, activation, _KEEP_ALL)


def dense_into(residual: Tensor, x: Tensor, layer: nn.Linear, mask: Mask) -> Tensor:
    """`residual + dropout(layer(x))`."""
    return _layer(x, layer.weight, layer.bias, residual, "none", mask)


def _layer(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: Activation,
    mask: Mask,
) -> Tensor:
    if _KERNELS.can_take(x, weight, bias, residual) and _fits(x, weight, bias, residual):
        apply: Any = _Dense.apply
        y: Tensor = apply(x, weight, bias, residual, activation, mask)
        return y
    return _plain(x, weight, bias, residual, activation, mask)


def _fits(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None) -> bool:
    """Anything else is left to PyTorch, which broadcasts it or names the fault."""
    return (
        0 < weight.numel() <= _MAX_WEIGHTS
        and weight.dim() == 2
        and weight.shape[1:] == x.shape[-1:]
        and (bias is None or bias.shape == weight.shape[:1])
        and (residual is None or residual.shape == (*x.shape[:-1], weight.shape[0]))
    )


def _plain(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: Activation,
    mask: Mask,
) -> Tensor:
    y = nn.functional.linear(x, weight, bias)
    if activation != "none":
        y = {"relu": torch.relu, "sine": torch.sin}[activation](y)
    return mask.apply(y, residual)


def _contiguous(*tensors: Tensor | None) -> list[Tensor | None]:
    return [None if each is None else each.contiguous() for each in tensors]


def _call(
    activation: Activation,
    mask: Mask,
    x: Tensor,
    weight: Tensor,
    *,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    y: Tensor | None,
    slope: Tensor | None,
    grad_y: Tensor | None = None,
    grads: tuple[Tensor | None, ...] = (None, None, None),
) -> None:
    outputs, inputs = weight.shape
    threads = threads_for(x)
    size = (2 * padded(inputs) + 1) * padded(outputs) + _TILE * (padded(inputs) + padded(outputs))
    _KERNELS.call(
        "dense",
        *(grad_y is not None, threads, x.numel() // inputs, inputs, outputs),
        *(_ACTIVATIONS.index(activation), mask.lowest_kept, as_field(mask.scale)),
        *_contiguous(x, weight, bias, residual, grad_y),
        *(mask.draws, y, slope, x.new_empty(threads, size), size, *grads),
    )


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        residual: Tensor | None,
        activation: Activation,
        mask: Mask,
    ) -> Tensor:
        y = x.new_empty(*x.shape[:-1], weight.shape[0])
        slope = torch.empty_like(y) if activation == "sine" and any(ctx.needs_input_grad) else None
        _call(activation, mask, x, weight, bias=bias, residual=residual, y=y, slope=slope)
        ctx.save_for_backward(x, weight, bias, y if activation == "relu" else None, slope)
        ctx.form = activation, mask
        return y

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, y, slope = ctx.saved_tensors
        (activation, mask), needed = ctx.form, ctx.needs_input_grad
        grad_residual = grad_y if needed[3] else None
        if torch.is_grad_enabled():  # a second derivative needs the graph that PyTorch would make
            leaves = [
                each for each, wanted in zip((x, weight, bias), needed, strict=False) if wanted
            ]
            y = _plain(x, weight, bias, None, activation, mask)
            found = iter(
                torch.autograd.grad(y, leaves, grad_y, create_graph=True) if leaves else ()
            )
            return (
                *(next(found) if each else None for each in needed[:3]),
                grad_residual,
                None,
                None,
            )
        threads = threads_for(x)
        grad_x = x.new_empty(x.shape) if needed[0] else None
        of_weight, of_bias = (
            x.new_empty(threads, *weight.shape),
            x.new_empty(threads, weight.shape[0]),
        )
        grads = grad_x, of_weight, of_bias
        _call(activation, mask, x, weight, y=y, slope=slope, grad_y=grad_y, grads=grads)
        grad_bias = summed_over_threads(of_bias) if needed[2] else None
        return grad_x, summed_over_threads(of_weight), grad_bias, grad_residual, None, None


class Linear(nn.Linear):
    def __init__(
        self, inputs: int, outputs: int, bias: bool = True, activation: Activation = "none"
    ) -> None:
        super().__init__(inputs, outputs, bias)
        self.activation = activation

    def forward(self, input: Tensor) -> Tensor:
        return dense(input, self.weight, self.bias, self.activation)


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        width = self.weight.shape[0]
        if not (
            _KERNELS.can_take(input, self.weight) and input.shape[-1] == width == padded(width)
        ):
            return super().forward(input)
        apply: Any = _Norm.apply
        y: Tensor = apply(input.contiguous(), self.weight, self.bias, self.eps)
        return y


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        rows = x.numel() // weight.shape[0]
        y, moments = torch.empty_like(x), x.new_empty(rows, 2)
        sizes = threads_for(x), rows, weight.shape[0]
        _KERNELS.call(
            "norm", False, *sizes, as_field(epsilon), x, weight, bias, None, y, moments, None, None
        )
        ctx.save_for_backward(x, weight, moments)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, moments = ctx.saved_tensors
        threads = threads_for(x)
        grad_x, of_affine = torch.empty_like(x), x.new_zeros(threads, 2, weight.shape[0])
        _KERNELS.call(
            "norm",
            *(True, threads, moments.shape[0], weight.shape[0], 0),
            *(x, weight, None, grad_y.contiguous(), None, moments, grad_x, of_affine),
        )
        return grad_x, *summed_over_threads(of_affine), None
