"""Where files go, and how they get there whole."""

import errno
import hashlib
import json
import os
import re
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
    try:
        import platformdirs
    except ImportError:  # an encoding in another model needs only torch and NumPy
        return Path.home() / ".cache/clockwise"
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
    """Fill a folder that appears whole or not at all. Raises `FileExistsError` if it has files."""
    folder = folder.resolve()
    # An empty folder is kept, since it may be a mount point or somebody's working folder.
    exists = folder.is_dir()
    partial = partial_name(folder / folder.name if exists else folder)
    partial.mkdir(parents=True)
    try:
        yield partial
        if has_files(folder):
            raise FileExistsError(errno.EEXIST, "Another command has filled it", str(folder))
        if exists:
            for path in list(partial.iterdir()):
                path.rename(folder / path.name)
        else:
            partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def cached_folder(folder: Path) -> Iterator[Path]:
    """As `atomic_folder`, for a folder that is named by its content: the first writer wins."""
    try:
        with atomic_folder(folder) as partial:
            yield partial
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
            raise


def has_files(folder: Path) -> bool:
    """Whether it holds anything but what a killed writer has left."""
    return folder.is_dir() and any(path.suffix != PARTIAL for path in folder.iterdir())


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


def file_stem(words: str, unique: str) -> str:
    """The words are for people. `unique` keeps apart tables whose words are alike."""
    readable = re.sub(r"[^A-Za-z0-9]+", "-", words).strip("-").lower()[:100]
    return f"{readable}-{unique[:6]}"


def checkout_folder(name: str) -> list[str]:
    """The top-level folder `name`, if this package runs from a checkout.

    `encodings` and `datasets` cannot be top-level packages: the first belongs to the standard
    library and the second to Hugging Face. They are imported as `bench.encodings` and
    `bench.datasets`, which is also where a wheel puts their files.
    """
    root = Path(__file__).resolve().parents[1]
    folder = root / name
    ours = (root / "pyproject.toml").is_file() and not (folder / "__init__.py").exists()
    return [str(folder)] if ours and folder.is_dir() else []
