"""The files of one log: a file, a folder, a glob, or an archive of several."""

import glob
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from bench.errors import InputError, describe

MAX_BYTES = 64 << 30
PUBLISHED_RATINGS = ("u.data", "ratings.dat", "ratings.csv")
"""In a zip that has one of these, the other files are about the items."""


@dataclass(frozen=True)
class Shard:
    path: Path
    name: str
    """For messages: its path within the log's folder or archive."""

    @property
    def partitions(self) -> dict[str, str]:
        """The columns that folders like `day=2024-03-04` stand for."""
        pairs = (part.partition("=") for part in Path(self.name).parts[:-1])
        values = {key: unquote(value) for key, equals, value in pairs if equals}
        return {k: v.replace("__HIVE_DEFAULT_PARTITION__", "") for k, v in values.items()}


def shards_at(source: Path) -> list[Shard]:
    """In the order of their names; none where there is no such file."""
    if source.is_file():
        return [Shard(source, source.name)]
    if source.is_dir():
        found = [Shard(path, str(path.relative_to(source))) for path in source.rglob("*")]
        found = [shard for shard in found if not any(map(_is_marker, Path(shard.name).parts))]
    else:
        paths = map(Path, glob.glob(str(source), recursive=True))  # noqa: PTH207
        fixed = len(list(takewhile(lambda part: not glob.has_magic(part), source.parts)))
        kept = (path for path in paths if not any(map(_is_marker, path.parts[fixed:])))
        found = [Shard(path, str(path)) for path in kept]
    filled = (shard for shard in found if shard.path.is_file() and shard.path.stat().st_size)
    return sorted(filled, key=lambda shard: shard.name)


def _is_marker(name: str) -> bool:
    """Like `_SUCCESS` and `.part-0.crc`, which writers leave beside their data."""
    return name.startswith((".", "_")) and "=" not in name


@contextmanager
def unpacked(source: Path) -> Iterator[list[Shard]]:
    """As `shards_at`, with an archive's files or a workbook's first sheet in a temporary folder."""
    shards = shards_at(source)
    _check_size(sum(shard.path.stat().st_size for shard in shards), source)
    with tempfile.TemporaryDirectory() as folder:
        opened = []
        for number, shard in enumerate(shards):
            target = Path(folder, str(number))
            try:
                is_packed = _unpack(shard.path, target)
            except InputError:
                raise
            except Exception as error:  # each kind of archive fails in ways of its own
                raise InputError(
                    f"{shard.path} cannot be unpacked ({describe(error)}). If it is damaged or "
                    "cut short, fetch or export it again."
                ) from error
            inside = [Shard(file.path, f"{shard.name}/{file.name}") for file in shards_at(target)]
            opened += inside if is_packed else [shard]
        if not opened:
            raise InputError(f"{source} holds no file with events. Check the path.")
        yield opened


def _unpack(path: Path, target: Path) -> bool:
    with path.open("rb") as stream:
        is_zip = stream.read(4) == b"PK\x03\x04"
    if is_zip:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            _check_size(sum(member.file_size for member in members), path)
            if "xl/workbook.xml" in archive.namelist():
                _first_sheet(path, target)
                return True
            names = {entry: Path(entry.filename).name for entry in members}
            ratings = [entry for entry in members if names[entry] in PUBLISHED_RATINGS]
            are_shards = sum(name.startswith("ratings") for name in names.values()) > 1
            archive.extractall(target, ratings if len(ratings) == 1 and not are_shards else members)
        return True
    if not _is_tar(path):
        return False
    with tarfile.open(path) as tar:
        _check_size(sum(member.size for member in tar), path)
        _extract_files(tar, target)
    return True


def _extract_files(tar: tarfile.TarFile, target: Path) -> None:
    """The filter that makes `extractall` safe is not in Python 3.11.2, which Debian 12 has."""
    for member in tar:
        if member.isfile() and (content := tar.extractfile(member)):
            place = (target / member.name.lstrip("/")).resolve()
            if not place.is_relative_to(target.resolve()):
                raise tarfile.TarError(f"{member.name!r} points outside the archive")
            place.parent.mkdir(parents=True, exist_ok=True)
            with place.open("wb") as copy:
                shutil.copyfileobj(content, copy)


def _is_tar(path: Path) -> bool:
    try:
        return tarfile.is_tarfile(path)
    except EOFError:  # a packed file that is cut short, which its reader will say
        return False


def _first_sheet(path: Path, target: Path) -> None:
    import pandas as pd

    sheet = pd.read_excel(path, header=None, dtype=object, keep_default_na=False, engine="openpyxl")
    target.mkdir()
    sheet.to_csv(target / "first sheet", header=False, index=False)


def _check_size(size: int, source: Path) -> None:
    if size > MAX_BYTES:
        limit = f"{MAX_BYTES >> 30} GiB, which is the limit"
        raise InputError(f"{source} is over {limit}. Keep a sample of the users.")
