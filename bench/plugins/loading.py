"""Running plug-ins so that they register: from files, or from the texts of a recipe or a job."""

import importlib
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bench.errors import InputError, describe
from bench.plugins.modules import (
    SUPPLIED,
    Module,
    checkout_folder,
    local_module,
    read_source,
)
from bench.plugins.watchdog import watched
from bench.storage import digest

_FILE_MODULE = "clockwise_plugin_"

_loaded_helpers: set[str] = set()
_plugin_folders: list[str] = []
_being_loaded: list[str] = []


def load_plugins(paths: Iterable[str | Path], texts: Sequence[Module] = ()) -> None:
    """Run these files, and these texts unless a file of the same name replaces one.

    All are read afresh with their helper modules, so that an edit counts in a notebook too.
    """
    files = [_existing(path) for path in paths]
    if not files and not texts:
        return
    _forget_helpers()
    _allow_imports_beside(files)
    replaced = {file.name for file in files}
    texts = [module for module in texts if Path(module.file).name not in replaced]
    for module in texts:
        sys.modules.pop(module.name, None)
    load_texts(texts)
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


def is_loading() -> bool:
    return bool(_being_loaded)


def _is_helper(name: str) -> bool:
    return not name.startswith(("bench.", _FILE_MODULE)) and local_module(name) is not None


def _existing(path: str | Path) -> Path:
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise InputError(f"The plug-in {path} is not a file. Give the path of a .py file.")
    return file


def _forget_helpers() -> None:
    for name in _loaded_helpers:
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
        if is_this_file and not name.startswith(_FILE_MODULE):
            return  # the program or another plug-in has imported it
    name = _FILE_MODULE + digest(str(file))
    with _explained(str(file)):
        SUPPLIED.add([Module(name, str(file), read_source(file))])
    sys.modules.pop(name, None)
    import_plugin(name, str(file))


@contextmanager
def _explained(where: str) -> Iterator[None]:
    _being_loaded.append(where)
    try:
        with watched([where], factor=5):  # importing a large library can take minutes
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if where in f.filename]
        line = f", line {frames[-1].lineno}" if frames else ""
        raise InputError(
            f"The plug-in {where}{line} failed to load: {describe(error)}. Mend or remove it."
        ) from error
    finally:
        _being_loaded.pop()
