"""Registries, and the three ways into them: a plug-in folder, a file, an entry point."""

import importlib
import linecache
import pkgutil
import re
import sys
import tokenize
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Generic, TypeVar

from bench.errors import InputError, describe, unknown
from bench.storage import digest

Entry = TypeVar("Entry")


def checkout_folder(name: str) -> list[str]:
    """The top-level plug-in folder `name`, if this package runs from a checkout.

    `encodings` and `datasets` cannot be top-level packages: the first belongs to the standard
    library and the second to Hugging Face. They are imported as `bench.encodings` and
    `bench.datasets`, which is also where a wheel puts their files.
    """
    root = Path(__file__).resolve().parent.parent
    folder = root / name
    ours = (root / "pyproject.toml").is_file() and not (folder / "__init__.py").exists()
    return [str(folder)] if ours and folder.is_dir() else []


class Registry(Generic[Entry]):
    """Named entries. Built-in files and entry points are imported at the first look-up."""

    def __init__(self, kind: str, folder: str) -> None:
        self.kind = kind
        self.folder = folder
        self._entries: dict[str, Entry] = {}
        self._modules: dict[str, str] = {}
        self._discovered = False

    def add(self, name: str, entry: Entry, module: str) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][\w-]*", name, re.ASCII):
            raise InputError(
                f"{name!r} cannot name {self.kind}s: use letters, digits, '-' and '_'."
            )
        if not module.startswith(f"bench.{self.folder}."):
            self.discover()  # built-ins claim their names first
        owner = self._modules.setdefault(name, module)
        if owner != module:
            raise InputError(
                f"The {self.kind} {name!r} is already registered by {file_of(owner)}. "
                "Give yours another name."
            )
        self._entries[name] = entry

    def remove(self, name: str) -> None:
        self._entries.pop(name, None)
        self._modules.pop(name, None)

    def get(self, name: str) -> Entry:
        if name not in self.names():
            raise unknown(self.kind, name, self.names())
        return self._entries[name]

    def names(self) -> list[str]:
        self.discover()
        return sorted(self._entries)

    def discover(self) -> None:
        if self._discovered:
            return
        self._discovered = True
        package = importlib.import_module(f"bench.{self.folder}")
        for module in pkgutil.iter_modules(package.__path__):
            with _explained(f"{self.folder}/{module.name}.py"):
                importlib.import_module(f"{package.__name__}.{module.name}")
        for point in entry_points(group=f"clockwise.{self.folder}"):
            with _explained(point.value):
                importlib.import_module(point.module)


def file_of(module: str) -> str:
    return getattr(sys.modules.get(module), "__file__", None) or module


def load_plugin(path: str | Path) -> None:
    """Run a Python file so that it registers its encodings or data sets."""
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise InputError(f"The plug-in {path} is not a file. Give the path of a .py file.")
    imported = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    if any(each.get("__file__") == str(file) and "__source__" not in each for each in imported):
        return
    with _explained(str(file)), tokenize.open(file) as stream:
        source = stream.read()
    if file.parent in (Path(f) for n in ("encodings", "datasets") for f in checkout_folder(n)):
        with _explained(str(file)):
            importlib.import_module(f"bench.{file.parent.name}.{file.stem}")
    else:
        load_source(f"clockwise_plugin_{digest(str(file))}", str(file), source)


def load_source(module_name: str, filename: str, source: str) -> None:
    """Run source text as a module, which is how plug-ins reach other processes and machines."""
    module = ModuleType(module_name)
    module.__dict__.update(__file__=filename, __source__=source)
    module.__package__ = module_name.rpartition(".")[0]
    sys.modules[module_name] = module
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    with _explained(filename):
        exec(compile(source, filename, "exec", dont_inherit=True), module.__dict__)


def source_of(module_name: str) -> str | None:
    """A module's text as it was first seen, or None where it has no file (a notebook)."""
    namespace = getattr(sys.modules.get(module_name), "__dict__", {})
    if "__source__" in namespace:
        return str(namespace["__source__"])
    spec, seen = namespace.get("__spec__"), namespace.get("__file_text__")
    if not seen or seen[0] is not spec:  # a reload replaces the spec, and keeps the namespace
        try:
            with tokenize.open(namespace["__file__"]) as stream:
                seen = namespace["__file_text__"] = spec, stream.read()
        except (KeyError, OSError, TypeError, SyntaxError):
            return None
    return str(seen[1])


@contextmanager
def _explained(where: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if where in f.filename]
        line = f", line {frames[-1].lineno}" if frames else ""
        raise InputError(
            f"The plug-in {where}{line} failed to load: {describe(error)}. Mend or remove it."
        ) from error
