"""The locations and names of stored files, and atomic writing of files and folders."""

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
"""The suffix of a file or folder that is still being written."""


def cache_folder() -> Path:
    """Return the cache folder: `$BENCH_CACHE` if it is set, or else the user's default cache."""
    if chosen := os.environ.get("BENCH_CACHE"):
        return Path(chosen).expanduser().absolute()
    try:
        import platformdirs
    except ImportError:  # an encoding in another model needs only torch and NumPy
        return Path.home() / ".cache/clockwise"
    return platformdirs.user_cache_path("clockwise")


def partial_name(path: Path) -> Path:
    """Return a unique temporary path beside `path`, to be renamed to `path` once it is complete."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary stream whose content replaces the file at `path` when the block succeeds.

    Readers never see a partly written file.
    """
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
    """Yield a temporary folder whose content moves to `folder` when the block succeeds.

    The content appears whole or not at all. Raise `FileExistsError` if `folder` has files by then.
    """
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
    """Yield a temporary folder whose content moves to `folder`, unless `folder` has files by then.

    This is for a cache folder that is named by its content. If several processes write it at once,
    the first one wins and the others get no error.
    """
    try:
        with atomic_folder(folder) as partial:
            yield partial
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
            raise


def has_files(folder: Path) -> bool:
    """Return whether the folder holds anything besides the partial files of a killed writer."""
    return folder.is_dir() and any(path.suffix != PARTIAL for path in folder.iterdir())


def write_text(path: Path, text: str) -> None:
    """Write the text to `path` as UTF-8, so that the file appears whole or not at all."""
    with atomic(path) as stream:
        stream.write(text.encode())


def digest(*values: object) -> str:
    """Return a 16-character hash of JSON-serialisable values. It is the same in every process."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def sqlite_uri(path: Path) -> str:
    """Return the `sqlite:///` URI of the database file at `path`.

    The characters `?`, `%` and `#` have a special meaning in a URI. If the folder's path has one,
    create a symbolic link to the folder in the cache, and return a URI through that link.
    """
    folder = path.parent.resolve()
    if set("?%#") & set(str(folder)):
        link = cache_folder() / "links" / digest(str(folder))
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.is_symlink():
            link.symlink_to(folder, target_is_directory=True)
        folder = link
    return f"sqlite:///{(folder / path.name).as_posix()}"


def file_stem(words: str, unique: str) -> str:
    """Return a file name without a suffix, made of `words` and the start of the id `unique`.

    The words make the name readable. The id keeps apart tables whose words are alike.
    """
    readable = re.sub(r"[^A-Za-z0-9]+", "-", words).strip("-").lower()[:100]
    return f"{readable}-{unique[:6]}"


def checkout_folder(name: str) -> list[str]:
    """Return a list with the path of the repository's top-level folder `name`.

    The list is empty if this package does not run from a source checkout.

    `encodings` and `datasets` cannot be top-level packages: the first belongs to the standard
    library and the second to Hugging Face. They are imported as `bench.encodings` and
    `bench.datasets`, which is also where a wheel puts their files.
    """
    root = Path(__file__).resolve().parents[1]
    folder = root / name
    is_checkout = (root / "pyproject.toml").is_file() and not (folder / "__init__.py").exists()
    return [str(folder)] if is_checkout and folder.is_dir() else []
