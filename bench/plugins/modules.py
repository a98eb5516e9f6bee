"""Modules as text, which is how plug-ins reach workers, other machines and recipes."""

import importlib.util
import linecache
import sys
import sysconfig
import tokenize
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

PLUGIN_PACKAGES = ("encodings", "datasets", "backbones", "metrics", "rivals")
"""The packages of `bench` whose modules are built-in plug-ins. The rest is the harness."""

_INSTALLED = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class Module:
    name: str
    file: str
    text: str
    registers: bool = False
    """If so it is run at once. Any other waits to be imported."""

    @property
    def is_package(self) -> bool:
        return Path(self.file).name == "__init__.py"

    @property
    def is_built_in(self) -> bool:
        return self.name.startswith("bench.")


def checkout_folder(name: str) -> list[str]:
    """The top-level folder `name`, if this package runs from a checkout.

    `encodings` and `datasets` cannot be top-level packages: the first belongs to the standard
    library and the second to Hugging Face. They are imported as `bench.encodings` and
    `bench.datasets`, which is also where a wheel puts their files.
    """
    root = Path(__file__).resolve().parents[2]
    folder = root / name
    ours = (root / "pyproject.toml").is_file() and not (folder / "__init__.py").exists()
    return [str(folder)] if ours and folder.is_dir() else []


def file_of(module_name: str) -> str:
    return getattr(sys.modules.get(module_name), "__file__", None) or module_name


def read_source(file: str | Path) -> str:
    with tokenize.open(file) as stream:
        return stream.read()


def source_of(module_name: str) -> str | None:
    """An imported module's text as it was first seen, or None if it has no file (a notebook)."""
    namespace = getattr(sys.modules.get(module_name), "__dict__", {})
    if "__source__" in namespace:
        return str(namespace["__source__"])
    spec = namespace.get("__spec__")
    seen = namespace.get("__file_text__")
    if not seen or seen[0] is not spec:  # a reload replaces the spec, and keeps the namespace
        try:
            seen = spec, read_source(namespace["__file__"])
        except (KeyError, OSError, TypeError, SyntaxError, UnicodeDecodeError):
            return None
        namespace["__file_text__"] = seen
    return str(seen[1])


def in_import_order(modules: Iterable[Module]) -> list[Module]:
    """As their imports ended here, so that a plug-in comes after one that it derives from."""
    place = {name: index for index, name in enumerate(list(sys.modules))}
    return sorted(modules, key=lambda module: place.get(module.name, len(place)))


def is_harness(module_name: str) -> bool:
    package, *inner = module_name.split(".")
    return package == "bench" and not (len(inner) > 1 and inner[0] in PLUGIN_PACKAGES)


def local_module(name: str, own_package: str = "") -> Module | None:
    """The module, if it is the user's own or a plug-in, and no part of a library or the harness.

    `own_package` counts as local even where it is installed, as one with entry points is.
    """
    package = name.partition(".")[0]
    if is_harness(name) or package in sys.stdlib_module_names:
        return None
    if package not in ("bench", own_package) and _is_installed(package):
        return None
    file = _locate(name)
    if not file.endswith(".py"):
        return None
    text = source_of(name)
    return Module(name, file, SUPPLIED.text_of(name, file) if text is None else text)


def _is_installed(package: str) -> bool:
    path = Path(_locate(package))
    return bool(_INSTALLED & set(path.parts)) or path.is_relative_to(sysconfig.get_path("stdlib"))


def _locate(name: str) -> str:
    """A module's file, without running it. A bare folder counts as an empty package."""
    if file := getattr(sys.modules.get(name), "__file__", None):
        return str(file)
    with suppress(ImportError, ValueError, AttributeError):
        spec = importlib.util.find_spec(name)
        if spec and spec.origin:
            return spec.origin
        if spec and spec.submodule_search_locations:
            return str(Path(next(iter(spec.submodule_search_locations)), "__init__.py"))
    return ""


class _SuppliedModules(MetaPathFinder, Loader):
    """Serves imports from texts that it was given, in place of files that may differ or be gone."""

    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}

    def add(self, modules: Iterable[Module]) -> None:
        for module in modules:
            self.modules[module.name] = module
            if source_of(module.name) != module.text:
                sys.modules.pop(module.name, None)
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def text_of(self, name: str, file: str) -> str:
        if name in self.modules:
            return self.modules[name].text
        return read_source(file) if Path(file).exists() else ""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        module = self.modules.get(name)
        if not module:
            return None
        spec = ModuleSpec(name, self, origin=module.file)
        if module.is_package:
            spec.submodule_search_locations = [str(Path(module.file).parent)]
        return spec

    def exec_module(self, target: ModuleType) -> None:
        module = self.modules[target.__name__]
        target.__dict__.update(__file__=module.file, __source__=module.text)
        lines = module.text.splitlines(keepends=True)
        linecache.cache[module.file] = (len(module.text), None, lines, module.file)
        exec(compile(module.text, module.file, "exec", dont_inherit=True), target.__dict__)


SUPPLIED = _SuppliedModules()
