"""Finding and unpacking the files (shards) of one log, and the limits on a log's size.

A log may be a file, a folder, a glob pattern, or an archive of several files.
"""

import glob
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

from bench.errors import InputError, describe

LIMITS = {
    "rows": (200_000_000, "200 million rows", "Keep a sample of the users"),
    "bytes": (64 << 30, "64 GiB", "Keep a sample of the users"),
    "columns": (10_000, "10,000 columns", "Save those of the events alone"),
    "cells": (50_000_000, "50 million cells", "Delete the rows and columns beyond the events"),
    "line": (16 << 20, "16 MiB in a line", "Write one event per line"),
    "whole": (512 << 20, "512 MiB", "Save it as CSV, JSON Lines, or Parquet that is not packed"),
}
"""For each limit: the largest allowed size, that size in words, and advice on how to meet it."""
PUBLISHED_RATINGS = ("u.data", "ratings.dat", "ratings.csv")
"""The names of publishers' rating files. In a zip that has one, the other files describe items."""


def within(limit: str, size: int, source: object) -> None:
    """Raise `InputError` if `size` exceeds the limit of this name in `LIMITS`."""
    most, amount, fix = LIMITS[limit]
    if size > most:
        raise InputError(f"{source} has over {amount}, which is the limit. {fix}.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any exception in the block into an `InputError` that says the file cannot be read.

    This is needed because each file format fails with exceptions of its own.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        fix = "Save it as UTF-8" if isinstance(error, UnicodeError) else "It may be cut short"
        raise InputError(f"{path} cannot be read ({describe(error)}). {fix}.") from error


def shards_at(source: Path) -> dict[str, Path]:
    """Return the data files at a path, a folder or a glob pattern, sorted by their names.

    Empty files and writers' marker files are skipped. The result is empty if nothing is there.
    """
    if source.is_file():
        return {source.name: source}
    if source.is_dir():
        found = {str(path.relative_to(source)): path for path in source.rglob("*")}
    else:
        found = {name: Path(name) for name in glob.glob(str(source), recursive=True)}  # noqa: PTH207
    if any((folder / "_delta_log").is_dir() for folder in {p.parent for p in found.values()}):
        raise InputError(
            f"{source} is a Delta table, whose files keep the rows that its _delta_log has "
            "deleted. Export its current rows to Parquet, or pass them as a DataFrame."
        )
    literal_parts = list(takewhile(lambda part: not glob.has_magic(part), source.parts))

    def has_events(path: Path) -> bool:
        """Return whether this is a non-empty file, and no marker like `_SUCCESS` or `.0.crc`."""
        matched_parts = path.parts[len(literal_parts) :]
        is_marker = any(part[0] in "._" and "=" not in part for part in matched_parts)
        return not is_marker and path.is_file() and path.stat().st_size > 0

    return {name: found[name] for name in sorted(found) if has_events(found[name])}


@contextmanager
def unpacked(source: Path) -> Iterator[dict[str, Path]]:
    """Yield the data files at `source` by name, with each archive replaced by its members.

    The members are extracted to a temporary folder, which is removed when the block ends.
    """
    shards = shards_at(source)
    within("bytes", sum(path.stat().st_size for path in shards.values()), source)
    files: dict[str, Path] = {}
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, path) in enumerate(shards.items()):
            target = Path(folder, str(number))
            with reading(path):
                _extract_if_archive(path, target)
            if target.exists():
                for member, file in shards_at(target).items():
                    files[f"{name}/{member}"] = file
            else:
                files[name] = path
        if not files:
            raise InputError(f"{source} holds no file with events. Check the path.")
        yield files


def _extract_if_archive(path: Path, target: Path) -> None:
    """Extract a tar or zip archive into the folder `target`. Do nothing for any other file."""
    if tarfile.is_tarfile(path):
        _extract_tar(path, target)
    elif zipfile.is_zipfile(path):
        _extract_zip(path, target)


def _extract_tar(path: Path, target: Path) -> None:
    """Extract a tar archive's regular files, refusing any whose path leads out of `target`."""
    with tarfile.open(path) as tar:
        within("bytes", sum(member.size for member in tar), path)
        for member in filter(tarfile.TarInfo.isfile, tar):
            member.name = member.name.lstrip("/")
            if ".." in Path(member.name).parts:  # Debian 12's Python has no filter for this
                raise InputError(f"In {path}, {member.name!r} points outside the archive.")
            tar.extract(member, target, set_attrs=False)


def _extract_zip(path: Path, target: Path) -> None:
    """Extract a zip archive, or only its rating file if it has a publisher's layout.

    An Excel workbook is also a zip archive, but is left packed.
    """
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        size = sum(file.file_size for file in archive.infolist())
        if "xl/workbook.xml" in names:
            within("whole", size, path)
            return
        within("bytes", size, path)
        ratings = [name for name in names if Path(name).name in PUBLISHED_RATINGS]
        are_shards = sum(Path(name).name.startswith("ratings") for name in names) > 1
        archive.extractall(target, ratings if len(ratings) == 1 and not are_shards else names)
