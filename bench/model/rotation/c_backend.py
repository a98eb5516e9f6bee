"""Rotation by `kernel.c`, compiled at first use and cached for this kind of CPU."""

import ctypes
import os
import platform
import shlex
import subprocess
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from bench.hardware import cpu_identity
from bench.storage import cache_folder, digest, partial_name

_SOURCE = Path(__file__).with_name("kernel.c")
_FUNCTIONS = {
    torch.float32: "turn_float32",
    torch.float64: "turn_float64",
    torch.bfloat16: "turn_bfloat16",
}
_ELEMENTS_PER_THREAD = 1 << 16


def supports(dtype: torch.dtype) -> bool:
    return dtype in _FUNCTIONS and library() is not None


@cache
def library() -> ctypes.CDLL | None:
    """The compiled kernel, or None on a machine that cannot build it."""
    compiler = shlex.split(os.environ.get("CC", "cc"))
    identity = cpu_identity()
    # A cache can be shared between machines, so native code needs a CPU that can be told apart.
    native = [["-march=native"]] if identity else []
    # A second OpenMP runtime beside PyTorch's aborts the process on macOS.
    threaded = [["-fopenmp"]] if platform.system() == "Linux" else []
    try:
        key = digest(_SOURCE.read_text(), compiler, identity, platform.platform())
        path = cache_folder() / "kernels" / f"rotation-{key}.so"
        for flags in (a + b for a in [*native, []] for b in [*threaded, []]):
            if path.exists() or _compile([*compiler, *flags], path):
                return ctypes.CDLL(str(path))
    except (OSError, ImportError, subprocess.TimeoutExpired):
        pass
    return None


def _compile(compiler: list[str], path: Path) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_name(path)
    command = [*compiler, "-O3", "-shared", "-fPIC", str(_SOURCE), "-o", str(partial)]
    try:
        if subprocess.run(command, capture_output=True, timeout=120, check=False).returncode:
            return False
        partial.replace(path)
        return True
    finally:
        partial.unlink(missing_ok=True)


def forward(x: Tensor, cos: Tensor, sin: Tensor, out: Tensor) -> None:
    _call(x, cos, sin, 1, out, None, None)


def backward(
    grad: Tensor, out: Tensor, cos: Tensor, sin: Tensor, grad_x: Tensor, grad_angles: Tensor | None
) -> None:
    _call(grad, cos, sin, -1, grad_x, out, grad_angles)


def _call(x: Tensor, cos: Tensor, sin: Tensor, sign: int, *results: Tensor | None) -> None:
    threads = max(1, min(torch.get_num_threads(), x.numel() // _ELEMENTS_PER_THREAD))
    shape = (ctypes.c_int64 * 11)(
        *x.shape, cos.shape[3], *x.stride()[:3], cos.shape[0], cos.shape[2], threads
    )
    function = getattr(library(), _FUNCTIONS[x.dtype])
    function(shape, *map(_address, (x, cos, sin)), sign, *map(_address, results))


def _address(tensor: Tensor | None) -> ctypes.c_void_p:
    return ctypes.c_void_p(None if tensor is None else tensor.data_ptr())
