"""Clockwise: a benchmark for positional and temporal encodings in sequence recommenders.

`__init__.pyi` lists the public API. Each name is imported at its first use, so that
`import bench` does not wait for PyTorch.
"""

import ast
from importlib import import_module
from pathlib import Path

__version__ = "0.1.0"

_STUB = ast.parse(Path(__file__).with_suffix(".pyi").read_text(encoding="utf-8"))
_IMPORTS = [line for line in _STUB.body if isinstance(line, ast.ImportFrom)]
_MODULE_OF_NAME = {alias.name: str(line.module) for line in _IMPORTS for alias in line.names}

__all__ = sorted(_MODULE_OF_NAME)


def __getattr__(name: str) -> object:
    """Import a public name from the module that defines it, and return its value."""
    if name not in _MODULE_OF_NAME:
        raise AttributeError(f"module 'bench' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF_NAME[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
