"""Rotating queries and keys. Plane k is the pair of dimensions (2k, 2k + 1) in every back end."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bench.errors import InputError
from bench.nn.rotation.operator import cos_sin, turn


@dataclass(frozen=True)
class Rotation:
    """Angles with their cos and sin, taken once and then applied in every layer."""

    angles: Tensor
    cos: Tensor
    sin: Tensor

    @classmethod
    def by(cls, angles: Tensor) -> "Rotation":
        angles = angles.to(torch.promote_types(angles.dtype, torch.float32))
        return cls(angles, *cos_sin(angles))

    def __call__(self, x: Tensor) -> Tensor:
        return self._turn([x])[0]

    def both(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        """In one pass, unless they differ in type or, as in grouped attention, in heads."""
        if q.shape != k.shape or q.dtype != k.dtype:
            return self(q), self(k)
        q, k = self._turn([q, k])
        return q, k

    def _turn(self, xs: list[Tensor]) -> list[Tensor]:
        for x in xs:
            _check_shapes(x, self.angles)
        dtype = torch.promote_types(xs[0].dtype, torch.float32)
        return turn(xs, self.angles, self.cos.to(dtype), self.sin.to(dtype))


def rotate(q: Tensor, k: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    """Rotate `q` and `k`, each `[B, S, H, D]`, by `angles`, `[B or 1, S, H or 1, D // 2]`.

    Gradients reach all three. Dimensions beyond the given planes pass through unchanged.
    """
    return Rotation.by(angles).both(q, k)


def _check_shapes(x: Tensor, angles: Tensor) -> None:
    if not (
        x.dim() == angles.dim() == 4
        and angles.shape[0] in (1, x.shape[0])
        and angles.shape[1] == x.shape[1]
        and angles.shape[2] in (1, x.shape[2])
        and 2 * angles.shape[3] <= x.shape[3]
    ):
        raise InputError(
            f"Angles of shape {list(angles.shape)} cannot rotate a tensor of shape "
            f"{list(x.shape)}. For [B, S, H, D], angles must be [B or 1, S, H or 1, D // 2]."
        )
    if x.device != angles.device or not x.is_floating_point():
        raise InputError(
            f"Cannot rotate {x.dtype} on {x.device} by angles on {angles.device}. "
            "Pass floating-point tensors on one device."
        )
