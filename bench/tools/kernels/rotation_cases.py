"""The rotations that are timed against each other, each checked against float64 first."""

from collections.abc import Callable

import torch
from torch import Tensor

from bench.nn.rotation import rotate
from bench.nn.rotation.operator import backend_name
from bench.tools.kernels.plan import Case, Timing

Rotate = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def rotate_half(q: Tensor, k: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    """The usual expression, which pairs dimension i with i + D/2."""
    doubled = torch.cat([angles, angles], dim=-1)
    cos, sin = doubled.cos().to(q.dtype), doubled.sin().to(q.dtype)

    def turn(x: Tensor) -> Tensor:
        first, second = x.chunk(2, dim=-1)
        return x * cos + torch.cat([-second, first], dim=-1) * sin

    return turn(q), turn(k)


def rotate_complex(q: Tensor, k: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    turns = torch.complex(angles.cos(), angles.sin())

    def turn(x: Tensor) -> Tensor:
        pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)

    return turn(q), turn(k)


def rotation_case(timing: Timing, device: torch.device) -> Case:
    rows, heads, length, width = timing.shape
    learned, dtype = timing.benchmark == "rotation-learned", getattr(torch, timing.dtype)
    q, k, *grads = (torch.randn(rows, length, heads, width).to(device, dtype) for _ in range(4))
    angles = 3 * torch.randn(rows if learned else 1, length, 1, width // 2, device=device)
    # Forward reads and writes q, k and the angles. Backward reads a gradient and writes one,
    # and for learned angles also reads the output.
    moved = 2 * (2 * q.nbytes + angles.nbytes)
    moved += timing.backward * (2 * (2 + learned) * q.nbytes + 2 * angles.nbytes)
    facts: dict[str, object] = {"bytes": moved}
    if timing.implementation == "copy":
        return Case(_copy(q, k, angles, grads, timing.backward, learned), facts)

    function: Rotate = {"complex": rotate_complex, "fused": rotate}.get(
        timing.implementation, rotate_half
    )
    if timing.implementation == "compiled":
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False)
    if timing.implementation == "fused":
        facts["backend"] = backend_name(device, dtype)
    leaves = [each.requires_grad_(timing.backward) for each in (q, k, angles)[: 2 + learned]]

    def run() -> tuple[Tensor, ...]:
        outputs = function(q, k, angles)
        return (*outputs, *(torch.autograd.grad(outputs, leaves, grads) if timing.backward else ()))

    interleaved = timing.implementation in ("complex", "fused")
    tolerance = 1e-4 if dtype == torch.float32 else 0.05
    for found, wanted in zip(run(), _reference(q, k, angles, grads, interleaved), strict=False):
        if not (found.cpu() - wanted).abs().max() <= tolerance * wanted.abs().max():
            raise AssertionError(f"{timing.implementation} disagrees with the float64 formula")
    return Case(run, facts)


def _copy(
    q: Tensor, k: Tensor, angles: Tensor, grads: list[Tensor], backward: bool, learned: bool
) -> Callable[[], object]:
    def run() -> list[Tensor]:
        outputs = [q.clone(), k.clone(), angles.clone()]
        if backward:
            outputs += [
                g + y if learned else g.clone() for g, y in zip(grads, outputs, strict=False)
            ]
            outputs.append(angles.clone())
        return outputs

    return run


def _reference(
    q: Tensor, k: Tensor, angles: Tensor, grads: list[Tensor], interleaved: bool
) -> tuple[Tensor, ...]:
    leaves = [each.detach().cpu().double().requires_grad_() for each in (q, k, angles)]
    cos, sin, half = leaves[2].cos(), leaves[2].sin(), angles.shape[-1]
    first, second = (
        (slice(0, None, 2), slice(1, None, 2)) if interleaved else (slice(half), slice(half, None))
    )
    outputs = []
    for x in leaves[:2]:
        out = torch.empty_like(x)
        out[..., first] = x[..., first] * cos - x[..., second] * sin
        out[..., second] = x[..., first] * sin + x[..., second] * cos
        outputs.append(out)
    return (*outputs, *torch.autograd.grad(outputs, leaves, [g.cpu().double() for g in grads]))
