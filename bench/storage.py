"""Where files go, and how they get there whole."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".partial"


def cache_folder() -> Path:
    if chosen := os.environ.get("BENCH_CACHE"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("clockwise")


def partial_name(path: Path) -> Path:
    """A private name beside `path`, to be renamed to it once complete."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_name(path)
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Fill a folder that appears whole or not at all. Of two writers, the first wins."""
    partial = partial_name(folder)
    partial.mkdir(parents=True)
    try:
        yield partial
        partial.rename(folder)
    except OSError:
        if not folder.is_dir():
            raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as stream:
        stream.write(text.encode())


def digest(*values: object) -> str:
    """A stable 16-character hash of JSON-like values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def sqlite_uri(path: Path) -> str:
    """A database's address. In one, `?` and `%` would name another file, so a folder with such
    a name is reached through a link in the cache."""
    folder = path.parent.resolve()
    if set("?%#") & set(str(folder)):
        link = cache_folder() / "links" / digest(str(folder))
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.is_symlink():
            link.symlink_to(folder, target_is_directory=True)
        folder = link
    return f"sqlite:///{(folder / path.name).as_posix()}"
