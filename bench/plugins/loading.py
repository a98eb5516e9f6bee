"""Running plug-ins so that they register: from files, or in a worker from the texts of its job."""

import importlib
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bench.errors import InputError, describe
from bench.plugins.deadline import deadline
from bench.plugins.modules import FILE_MODULE, SUPPLIED, Module, file_of, local_module, read_source
from bench.storage import checkout_folder, digest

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
        imported = set(sys.modules) - before
        _loaded_helpers.update(each for each in imported if _is_helper(each))


def _is_helper(name: str) -> bool:
    return not name.startswith(("bench.", FILE_MODULE)) and local_module(name) is not None


def _existing(path: str | Path) -> Path:
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise InputError(f"The plug-in {path} is not a file. Give the path of a .py file.")
    return file


def _forget_earlier_loads(files: list[Path]) -> None:
    """The helper modules, and the plug-in files that have one of these files' names."""
    names = {file.name for file in files}
    earlier = [name for name in sys.modules if name.startswith(FILE_MODULE)]
    for name in (
        *_loaded_helpers,
        *(name for name in earlier if Path(file_of(name)).name in names),
    ):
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
        raise InputError(
            f"The plug-in {where}{line} failed to load: {describe(error)}. Mend or remove it."
        ) from error
