"""Small C kernels, compiled at first use and cached for this kind of CPU."""

import ctypes
import os
import platform
import shlex
import subprocess
from functools import cache
from pathlib import Path

from torch import Tensor

from bench.hardware import cpu_identity
from bench.storage import cache_folder, digest, partial_name

# These let loops with comparisons and sums vectorise; NaN and infinity keep their meaning.
_FLAGS = ("-fno-trapping-math", "-fno-math-errno", "-fopenmp-simd", "-shared", "-fPIC")


@cache
def library(source: Path, level: str = "-O3") -> ctypes.CDLL | None:
    """The compiled file, or None on a machine that cannot build it."""
    compiler = shlex.split(os.environ.get("CC", "cc"))
    identity = cpu_identity()
    # A cache can be shared between machines, so native code needs a CPU that can be told apart.
    native = [["-march=native"]] if identity else []
    # A second OpenMP runtime beside PyTorch's aborts the process on macOS.
    threaded = [["-fopenmp"]] if platform.system() == "Linux" else []
    try:
        texts = [each.read_text() for each in (source, *sorted(source.parent.glob("*.h")))]
        key = digest(texts, compiler, level, _FLAGS, identity, platform.platform())
        path = cache_folder() / "kernels" / f"{source.stem}-{key}.so"
        for flags in (a + b for a in [*native, []] for b in [*threaded, []]):
            if path.exists() or _compile([*compiler, *flags, level, *_FLAGS, str(source)], path):
                return ctypes.CDLL(str(path))
    except (OSError, ImportError, subprocess.TimeoutExpired):
        pass
    return None


def _compile(command: list[str], path: Path) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_name(path)
    try:
        command = [*command, "-o", str(partial), "-lm"]
        if subprocess.run(command, capture_output=True, timeout=120, check=False).returncode:
            return False
        partial.replace(path)
        return True
    finally:
        partial.unlink(missing_ok=True)


def address(tensor: Tensor | None) -> ctypes.c_void_p:
    return ctypes.c_void_p(None if tensor is None else tensor.data_ptr())
