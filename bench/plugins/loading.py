"""The loading of plug-ins. Each module is kept as text, and reaches workers and recipes as text."""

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
"""The prefix of the module name that a plug-in gets when it is given as a file."""
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class Module:
    """A Python module of a plug-in, with its source text."""

    name: str
    file: str
    text: str
    registers: bool = False
    """Whether the module registers a plug-in. If so it is run at once, and not only if imported."""

    @property
    def is_package(self) -> bool:
        return Path(self.file).name == "__init__.py"

    @property
    def package(self) -> str:
        """Return the name of the package from which this module's relative imports start."""
        return self.name if self.is_package else self.name.rpartition(".")[0]

    @property
    def is_built_in(self) -> bool:
        return self.name.startswith("bench.")


def file_of(module_name: str) -> str:
    """Return the path of an imported module's file, or the module's name if it has no file."""
    return getattr(sys.modules.get(module_name), "__file__", None) or module_name


def read_source(file: str | Path) -> str:
    """Return the text of a Python file, decoded as Python would decode it."""
    with tokenize.open(file) as stream:
        return stream.read()


def source_of(module_name: str) -> str | None:
    """Return an imported module's text as first seen, even if its file was edited since.

    A reloaded module is read again. Return None if there is no readable file, as for a notebook.
    """
    namespace = getattr(sys.modules.get(module_name), "__dict__", {})
    if "__source__" in namespace:
        return str(namespace["__source__"])
    spec = namespace.get("__spec__")
    if "__file_text__" in namespace:
        seen_spec, seen_text = namespace["__file_text__"]
        if seen_spec is spec:  # a reload replaces the spec, and keeps the namespace
            return str(seen_text)
    try:
        text = read_source(namespace["__file__"])
    except (KeyError, OSError, TypeError, SyntaxError, UnicodeDecodeError):
        return None
    namespace["__file_text__"] = (spec, text)
    return text


def in_import_order(modules: Iterable[Module]) -> list[Module]:
    """Return the modules in the order in which this process finished importing them.

    A plug-in thus comes after any that it derives from. Modules that are not imported come last.
    """
    place = {name: index for index, name in enumerate(list(sys.modules))}
    return sorted(modules, key=lambda module: place.get(module.name, len(place)))


def local_module(name: str, plugin_package: str = "") -> Module | None:
    """Return the named module if it is the user's code or a plug-in, and otherwise None.

    Installed libraries and the core of Clockwise give None. `plugin_package` counts as local even
    if it is installed, as a package with entry points is.
    """
    package = name.partition(".")[0]
    if package == "bench":
        is_local = name.startswith(("bench.encodings.", "bench.datasets."))
    else:
        is_local = package == plugin_package or not _is_installed(package)
    return module_named(name) if is_local else None


def module_named(name: str) -> Module | None:
    """Return the named module, with the text that ran or would run. The module is not run.

    Return None unless the module is a Python source file.
    """
    file = _locate(name)
    if not file.endswith(".py"):
        return None
    text = source_of(name)
    return Module(name, file, SUPPLIED.text_of(name, file) if text is None else text)


def copies_of(modules: Iterable[Module]) -> tuple[dict[str, str], list[str]]:
    """Lay out the modules as files in one folder, without writing anything.

    Return the texts by their relative paths, and the list of the paths to load as plug-ins.
    """
    texts: dict[str, str] = {}
    plugins = []
    for module in modules:
        # A stranger's record may hold any name, and none may lead out of the folder.
        parts = [re.sub(r"\W", "_", part) or "_" for part in module.name.split(".")]
        path = "/".join(parts) + ("/__init__.py" if module.is_package else ".py")
        if module.name.startswith(FILE_MODULE):
            as_given = re.sub(r"[^\w -]", "_", Path(module.file).stem) + ".py"
            if as_given not in texts or texts[as_given] == module.text:
                path = as_given
        texts[path] = module.text
        if not module.registers:
            continue
        if "/" in path:  # it needs its package, so it is imported by name
            path = f"import_{'_'.join(parts)}.py"
            texts[path] = f"import {'.'.join(parts)}\n"
        plugins.append(path)
    return texts, list(dict.fromkeys(plugins))


def _is_installed(package: str) -> bool:
    """Return whether a top-level package is in the standard library or in site-packages."""
    if package in sys.stdlib_module_names:
        return True
    path = Path(_locate(package))
    return bool(_INSTALL_FOLDERS & set(path.parts)) or path.is_relative_to(
        sysconfig.get_path("stdlib")
    )


def _locate(name: str) -> str:
    """Return the path of a module's file without running the module, or "" if there is none.

    A bare folder counts as a package with an empty `__init__.py`.
    """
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
    """An import hook that serves modules from the texts that were hashed, and not from disk.

    It is needed because a file may be edited while a sweep is running.
    """

    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}

    def add(self, modules: Iterable[Module]) -> None:
        """Serve these modules from now on, and unload any that was imported with another text."""
        for module in modules:
            self.modules[module.name] = module
            if source_of(module.name) != module.text:
                sys.modules.pop(module.name, None)
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def text_of(self, name: str, file: str) -> str:
        """Return the module's supplied text, or else the text of `file`, or "" if it is missing."""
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
    """Run these plug-in files and their helpers afresh, so that edits count in a notebook."""
    files = [_existing_file(path) for path in paths]
    if files:
        _forget_earlier_loads(files)
        _allow_imports_beside(files)
    for file in files:
        _load_file(file)


def load_texts(modules: Sequence[Module]) -> None:
    """Make these modules importable from their texts, and import those that register plug-ins."""
    SUPPLIED.add(modules)
    for module in modules:
        if module.registers:
            import_plugin(module.name, module.file)


def import_plugin(name: str, where: str) -> None:
    """Import a plug-in's module, and note its local helper modules so that they can be reloaded.

    If the import fails, raise `InputError` with a message that calls the plug-in `where`.
    """
    before = set(sys.modules)
    with _reporting_load_errors(where):
        importlib.import_module(name)
    if not name.startswith("bench."):
        ours = ("bench.", FILE_MODULE)
        imported = (new for new in set(sys.modules) - before if not new.startswith(ours))
        _loaded_helpers.update(filter(local_module, imported))


def _existing_file(path: str | Path) -> Path:
    """Return the absolute path of a plug-in's file, or raise `InputError` if it is not a file."""
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise InputError(f"The plug-in {path} is not a file. Give the path of a .py file.")
    return file


def _forget_earlier_loads(files: list[Path]) -> None:
    """Unload all helper modules, and any plug-in file with the same name as one of `files`."""
    names = {file.name for file in files}
    earlier = [name for name in sys.modules if name.startswith(FILE_MODULE)]
    replaced = [name for name in earlier if Path(file_of(name)).name in names]
    for name in (*_loaded_helpers, *replaced):
        sys.modules.pop(name, None)
    _loaded_helpers.clear()
    SUPPLIED.modules.clear()
    importlib.invalidate_caches()


def _allow_imports_beside(files: list[Path]) -> None:
    """Add the files' folders to the end of `sys.path`, where they hide no installed package."""
    sys.path[:] = [entry for entry in sys.path if entry not in _plugin_folders]
    folders = dict.fromkeys([*(str(file.parent) for file in files), *_plugin_folders])
    _plugin_folders[:] = [folder for folder in folders if folder not in sys.path]
    sys.path.extend(_plugin_folders)


def _load_file(file: Path) -> None:
    """Import a plug-in file, unless the program or another plug-in has already imported it."""
    for package in ("encodings", "datasets"):
        if str(file.parent) in checkout_folder(package):
            import_plugin(f"bench.{package}.{file.stem}", str(file))
            return
    for name, module in list(sys.modules.items()):
        is_this_file = getattr(module, "__dict__", {}).get("__file__") == str(file)
        if is_this_file and not name.startswith(FILE_MODULE):
            return  # the program or another plug-in has imported it
    name = FILE_MODULE + digest(str(file))
    with _reporting_load_errors(str(file)):
        SUPPLIED.add([Module(name, str(file), read_source(file))])
    sys.modules.pop(name, None)
    import_plugin(name, str(file))


@contextmanager
def _reporting_load_errors(where: str) -> Iterator[None]:
    """Load a plug-in under a deadline, and turn any failure into an `InputError` that names it."""
    try:
        with deadline(5, [where]):  # importing a large library can take minutes
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        stack = traceback.extract_tb(error.__traceback__)
        frames = [frame for frame in stack if where in frame.filename]
        line = f", line {frames[-1].lineno}" if frames else ""
        fault = f"The plug-in {where}{line} failed to load: {describe(error)}"
        raise InputError(f"{fault}. Mend or remove it.") from error
