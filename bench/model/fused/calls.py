"""Handing tensors to the C kernels in this folder."""

import os
import struct
import sys
from array import array
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench.errors import unknown
from bench.model.native import library
from bench.model.timestamps import is_captured

CHOICES = ("c", "torch", "flex")
LANES = 16
"""The most that a vector has on any CPU. Scratch space is sized for it."""
_WORK_PER_THREAD = 1 << 16
_LEVEL = "-O2"
"""These kernels are vectorised by hand, so a higher level only takes longer to compile."""

Field = Tensor | int | None
_ORDINARY = (Tensor, torch.nn.Parameter)


def chosen_kernels() -> str:
    choice = os.environ.get("BENCH_KERNELS") or CHOICES[0]
    if choice not in CHOICES:
        raise unknown("BENCH_KERNELS", choice, CHOICES)
    return choice


def padded(count: int) -> int:
    return -(-count // LANES) * LANES


def threads_for(x: Tensor) -> int:
    return max(1, min(torch.get_num_threads(), x.numel() // _WORK_PER_THREAD))


class Kernels:
    """One C file, compiled at its first use."""

    def __init__(self, name: str) -> None:
        self._source = Path(__file__).with_name(name)

    @cached_property
    def _library(self) -> Any:
        return library(self._source, _LEVEL)

    def can_take(self, *tensors: Tensor | None) -> bool:
        """Whether these are ordinary float32 tensors on a CPU, in eager mode, and C can be had."""
        if is_captured() or torch.is_autocast_enabled("cpu") or chosen_kernels() == "torch":
            return False
        for each in tensors:
            if each is None:
                continue
            if type(each) not in _ORDINARY or each.dtype is not torch.float32 or not each.is_cpu:
                return False
        return not torch._C._are_functorch_transforms_active() and self._library is not None

    def call(self, function: str, *fields: Field) -> None:
        """`fields` fill the function's struct, each with eight bytes. None is a null pointer."""
        # Most fields are numbers, and asking for a Tensor's type is slow.
        values = [
            0 if each is None else each if isinstance(each, int) else each.data_ptr()
            for each in fields
        ]
        if getattr(self._library, function)(array("q", values).tobytes()):
            raise MemoryError(f"the kernel {function} got no memory")


@lru_cache
def as_field(number: float) -> int:
    """The bits of a double."""
    return int.from_bytes(struct.pack("d", number), sys.byteorder, signed=True)


def summed_over_threads(parts: Tensor) -> Tensor:
    return parts[0] if parts.shape[0] == 1 else parts.sum(0)
