"""The files of one log: a file, a folder, a glob, or an archive of several; and their limits."""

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
PUBLISHED_RATINGS = ("u.data", "ratings.dat", "ratings.csv")
"""In a zip that has one of these, the other files are about the items."""


def within(limit: str, size: int, source: object) -> None:
    most, amount, fix = LIMITS[limit]
    if size > most:
        raise InputError(f"{source} has over {amount}, which is the limit. {fix}.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Each kind of file fails in ways of its own. This makes an `InputError` of them all."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        fix = "Save it as UTF-8" if isinstance(error, UnicodeError) else "It may be cut short"
        raise InputError(f"{path} cannot be read ({describe(error)}). {fix}.") from error


def shards_at(source: Path) -> dict[str, Path]:
    """By their names within the log, in order; none where there is no such file."""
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
    given = len(list(takewhile(lambda part: not glob.has_magic(part), source.parts)))

    def has_events(path: Path) -> bool:
        """Writers leave files like `_SUCCESS` and `.part-0.crc` beside their data."""
        is_marker = any(part[0] in "._" and "=" not in part for part in path.parts[given:])
        return not is_marker and path.is_file() and path.stat().st_size > 0

    return {name: found[name] for name in sorted(found) if has_events(found[name])}


@contextmanager
def unpacked(source: Path) -> Iterator[dict[str, Path]]:
    """As `shards_at`, with the files of any archive in a temporary folder."""
    shards, opened = shards_at(source), dict[str, Path]()
    within("bytes", sum(path.stat().st_size for path in shards.values()), source)
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, path) in enumerate(shards.items()):
            with reading(path):
                _unpack(path, target := Path(folder, str(number)))
            inside = {f"{name}/{inner}": file for inner, file in shards_at(target).items()}
            opened |= inside if target.exists() else {name: path}
        if not opened:
            raise InputError(f"{source} holds no file with events. Check the path.")
        yield opened


def _unpack(path: Path, target: Path) -> None:
    if tarfile.is_tarfile(path):
        with tarfile.open(path) as tar:
            within("bytes", sum(member.size for member in tar), path)
            for member in filter(tarfile.TarInfo.isfile, tar):
                member.name = member.name.lstrip("/")
                if ".." in Path(member.name).parts:  # Debian 12's Python has no filter for this
                    raise InputError(f"In {path}, {member.name!r} points outside the archive.")
                tar.extract(member, target, set_attrs=False)
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names, size = archive.namelist(), sum(file.file_size for file in archive.infolist())
            if "xl/workbook.xml" in names:  # which is read as it is
                within("whole", size, path)
                return
            within("bytes", size, path)
            ratings = [name for name in names if Path(name).name in PUBLISHED_RATINGS]
            are_shards = sum(Path(name).name.startswith("ratings") for name in names) > 1
            archive.extractall(target, ratings if len(ratings) == 1 and not are_shards else names)
