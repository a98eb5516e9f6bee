"""The C kernels: compiled at first use, cached for this kind of CPU, and handed tensors."""

import ctypes
import hashlib
import os
import platform
import shlex
import struct
import subprocess
import sys
from array import array
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench.errors import InputError, unknown
from bench.hardware import cpu_identity
from bench.nn.tokens import is_captured
from bench.storage import cache_folder, digest, partial_name

# These let loops with comparisons and sums vectorise; NaN and infinity keep their meaning.
_FLAGS = ("-fno-trapping-math", "-fno-math-errno", "-fopenmp-simd", "-shared", "-fPIC")


@cache
def library(source: Path) -> ctypes.CDLL | None:
    """The compiled file, or None on a machine that cannot build it."""
    compiler = shlex.split(os.environ.get("CC", "cc"))
    # The fused kernels are vectorised by hand, so a higher level only takes longer to compile.
    level = "-O2" if source.parent.name == "fused" else "-O3"
    identity = cpu_identity()
    # A cache can be shared between machines, so native code needs a CPU that can be told apart.
    native = [["-march=native"]] if identity else []
    # A second OpenMP runtime beside PyTorch's aborts the process on macOS.
    threaded = [["-fopenmp"]] if platform.system() == "Linux" else []
    with suppress(OSError, ImportError, subprocess.TimeoutExpired):
        texts = [file.read_text() for file in (source, *sorted(source.parent.glob("*.h")))]
        key = digest(texts, compiler, level, _FLAGS, identity, platform.platform())
        folder = cache_folder() / "kernels" / f"{source.stem}-{key}"
        # Loading a file that was cut short would end the process.
        whole = next((path for path in folder.glob("*.so") if path.stem == _checksum(path)), None)
        for flags in (a + b for a in [*native, []] for b in [*threaded, []]):
            if path := whole or _compiled([*compiler, *flags, level, *_FLAGS, str(source)], folder):
                return ctypes.CDLL(str(path))
    return None


def _compiled(command: list[str], folder: Path) -> Path | None:
    """The new file, which is named by its checksum; None if the compiler fails."""
    folder.mkdir(parents=True, exist_ok=True)
    partial = partial_name(folder / "kernel")
    try:
        command = [*command, "-o", str(partial), "-lm"]
        if subprocess.run(command, capture_output=True, timeout=120, check=False).returncode:
            return None
        return partial.replace(folder / f"{_checksum(partial)}.so")
    finally:
        partial.unlink(missing_ok=True)


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


CHOICES = ("c", "torch", "flex")
LANES = 16
"""The most that a vector has on any CPU. Scratch space is sized for it."""
_WORK_PER_THREAD = 1 << 16

_ORDINARY = (Tensor, torch.nn.Parameter)


def chosen_kernels() -> str:
    choice = os.environ.get("BENCH_KERNELS") or CHOICES[0]
    if choice not in CHOICES:
        raise unknown("BENCH_KERNELS", choice, CHOICES)
    return choice


def require_trainable(device: str) -> None:
    """Raises `InputError` if the kernels that were chosen cannot train on that device."""
    if chosen_kernels() == "flex" and not device.startswith("cuda"):
        raise InputError("BENCH_KERNELS=flex trains only on CUDA. Unset it, or use --device cuda.")


def padded(count: int) -> int:
    return -(-count // LANES) * LANES


def threads_for(x: Tensor) -> int:
    return max(1, min(torch.get_num_threads(), x.numel() // _WORK_PER_THREAD))


def build_kernels() -> None:
    """Now, so that compiling is not taken for a plug-in that hangs."""
    for source in Path(__file__).parent.glob("*/*.c"):
        library(source)


class Kernels:
    """One C file of the `fused` folder, compiled at its first use."""

    def __init__(self, name: str) -> None:
        self._source = Path(__file__).with_name("fused") / name

    @cached_property
    def _library(self) -> Any:
        return library(self._source)

    def can_take(self, *tensors: Tensor | None) -> bool:
        """Whether these are ordinary float32 tensors on a CPU, in eager mode, and C can be had."""
        if is_captured() or torch.is_autocast_enabled("cpu") or chosen_kernels() == "torch":
            return False
        given = (tensor for tensor in tensors if tensor is not None)
        if not all(type(t) in _ORDINARY and t.dtype is torch.float32 and t.is_cpu for t in given):
            return False
        return not torch._C._are_functorch_transforms_active() and self._library is not None

    def call(self, function: str, /, **fields: Any) -> None:
        if getattr(self._library, function)(packed(**fields)):
            raise MemoryError(f"the kernel {function} got no memory")


def packed(**fields: Any) -> bytes:
    """A C struct that has these fields, in this order. A dict or a tuple is one within it.

    Every field takes eight bytes. A tensor is its address, None is null, and a float is a double.
    """
    words: list[int] = []
    _flatten(fields.values(), words)
    return array("q", words).tobytes()


def _flatten(fields: Iterable[Any], into: list[int]) -> None:
    # Most fields are numbers, and asking whether one is a Tensor is slow.
    for field in fields:
        if field is None:
            into.append(0)
        elif isinstance(field, int):
            into.append(field)
        elif isinstance(field, (tuple, dict)):
            _flatten(field.values() if isinstance(field, dict) else field, into)
        else:
            into.append(_bits_of(field) if isinstance(field, float) else field.data_ptr())


@cache
def _bits_of(number: float) -> int:
    return int.from_bytes(struct.pack("d", number), sys.byteorder, signed=True)


def summed_over_threads(parts: Tensor) -> Tensor:
    return parts[0] if parts.shape[0] == 1 else parts.sum(0)
