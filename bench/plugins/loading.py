"""Loading plug-ins. Each module is kept as text, which is how it reaches workers and recipes."""

import importlib
import importlib.util
import linecache
import re
import sys
import sysconfig
import tokenize
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from bench.errors import InputError, describe
from bench.plugins.deadline import deadline
from bench.storage import checkout_folder, digest

FILE_MODULE = "clockwise_plugin_"
"""How the module's name begins, for a plug-in that was given as a file."""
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
    def package(self) -> str:
        return self.name if self.is_package else self.name.rpartition(".")[0]

    @property
    def is_built_in(self) -> bool:
        return self.name.startswith("bench.")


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


def local_module(name: str, plugin_package: str = "") -> Module | None:
    """The module, if it is the user's or a plug-in, and no part of a library or the harness.

    `plugin_package` counts as local even where it is installed, as one with entry points is.
    """
    package = name.partition(".")[0]
    if package == "bench":
        is_local = name.startswith(("bench.encodings.", "bench.datasets."))
    else:
        is_local = package == plugin_package or not _is_installed(package)
    return module_named(name) if is_local else None


def module_named(name: str) -> Module | None:
    """With its text as it ran, or would run. None unless it is Python source."""
    file = _locate(name)
    if not file.endswith(".py"):
        return None
    text = source_of(name)
    return Module(name, file, SUPPLIED.text_of(name, file) if text is None else text)


def copies_of(modules: Iterable[Module]) -> tuple[dict[str, str], list[str]]:
    """Texts by their paths within one folder, and those of the paths to load as plug-ins."""
    texts: dict[str, str] = {}
    plugins = []
    for module in modules:
        # A stranger's record may hold any name, and none may lead out of the folder.
        parts = [re.sub(r"\W", "_", part) or "_" for part in module.name.split(".")]
        path = "/".join([*parts, *["__init__"] * module.is_package]) + ".py"
        if module.name.startswith(FILE_MODULE):
            as_given = re.sub(r"[^\w -]", "_", Path(module.file).stem) + ".py"
            path = as_given if texts.get(as_given, module.text) == module.text else path
        texts[path] = module.text
        if module.registers and "/" in path:  # it needs its package, so it is imported by name
            path = f"import_{'_'.join(parts)}.py"
            texts[path] = f"import {'.'.join(parts)}\n"
        plugins += [path] * module.registers
    return texts, list(dict.fromkeys(plugins))


def _is_installed(package: str) -> bool:
    if package in sys.stdlib_module_names:
        return True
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
    """Serves imports from the texts that were hashed, since a file may be edited during a sweep."""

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


_loaded_helpers: set[str] = set()
_plugin_folders: list[str] = []


def load_plugins(paths: Iterable[str | Path]) -> None:
    """Run these files afresh with their helper modules, so that an edit counts in a notebook."""
    if files := [_existing(path) for path in paths]:
        _forget_earlier_loads(files)
        _allow_imports_beside(files)
    for file in files:
        _load_file(file)


def load_texts(modules: Sequence[Module]) -> None:
    SUPPLIED.add(modules)
    for module in modules:
        if module.registers:
            import_plugin(module.name, module.file)


def import_plugin(name: str, where: str) -> None:
    before = set(sys.modules)
    with _explained(where):
        importlib.import_module(name)
    if not name.startswith("bench."):
        ours = ("bench.", FILE_MODULE)
        imported = (new for new in set(sys.modules) - before if not new.startswith(ours))
        _loaded_helpers.update(filter(local_module, imported))


def _existing(path: str | Path) -> Path:
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise InputError(f"The plug-in {path} is not a file. Give the path of a .py file.")
    return file


def _forget_earlier_loads(files: list[Path]) -> None:
    """The helper modules, and the plug-in files that have one of these files' names."""
    names = {file.name for file in files}
    earlier = [name for name in sys.modules if name.startswith(FILE_MODULE)]
    replaced = [name for name in earlier if Path(file_of(name)).name in names]
    for name in (*_loaded_helpers, *replaced):
        sys.modules.pop(name, None)
    _loaded_helpers.clear()
    SUPPLIED.modules.clear()
    importlib.invalidate_caches()


def _allow_imports_beside(files: list[Path]) -> None:
    """The folders come last on the path, so that they hide no installed package."""
    sys.path[:] = [entry for entry in sys.path if entry not in _plugin_folders]
    folders = dict.fromkeys([*(str(file.parent) for file in files), *_plugin_folders])
    _plugin_folders[:] = [folder for folder in folders if folder not in sys.path]
    sys.path.extend(_plugin_folders)


def _load_file(file: Path) -> None:
    for package in ("encodings", "datasets"):
        if str(file.parent) in checkout_folder(package):
            import_plugin(f"bench.{package}.{file.stem}", str(file))
            return
    for name, module in list(sys.modules.items()):
        is_this_file = getattr(module, "__dict__", {}).get("__file__") == str(file)
        if is_this_file and not name.startswith(FILE_MODULE):
            return  # the program or another plug-in has imported it
    name = FILE_MODULE + digest(str(file))
    with _explained(str(file)):
        SUPPLIED.add([Module(name, str(file), read_source(file))])
    sys.modules.pop(name, None)
    import_plugin(name, str(file))


@contextmanager
def _explained(where: str) -> Iterator[None]:
    try:
        with deadline(5, [where]):  # importing a large library can take minutes
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if where in f.filename]
        line = f", line {frames[-1].lineno}" if frames else ""
        fault = f"The plug-in {where}{line} failed to load: {describe(error)}"
        raise InputError(f"{fault}. Mend or remove it.") from error
