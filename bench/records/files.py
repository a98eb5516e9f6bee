"""The files of a `runs` folder: one JSON file for each record, either loose or in a pack.

A pack is a gzipped tar archive of such files. A loose file replaces a packed one of the same name.
"""

import gzip
import io
import tarfile
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from bench.errors import InputError, describe
from bench.grouping import grouped
from bench.storage import atomic

_LOOSE_SUFFIX = ".json"
_PACK_SUFFIX = ".tar.gz"


@dataclass(frozen=True)
class RecordFile:
    """The stored bytes of one record."""

    stem: str
    content: bytes
    place: str
    """The file's path, or its name and its pack, for messages to the user."""


def has_record_files(folder: Path) -> bool:
    """Return whether the folder holds any loose record or any pack."""
    return any(folder.glob(f"*{_LOOSE_SUFFIX}")) or any(folder.glob(f"*{_PACK_SUFFIX}"))


def loose_path(folder: Path, stem: str) -> Path:
    """Return the path of the JSON file that holds one record outside any pack."""
    return folder / f"{stem}{_LOOSE_SUFFIX}"


def read_files(folder: Path) -> list[RecordFile]:
    """Return the folder's packed and loose files, in the order of their names."""
    files: dict[str, RecordFile] = {}
    for pack in sorted(folder.glob(f"*{_PACK_SUFFIX}")):
        files |= {file.stem: file for file in _read_pack(pack)}
    for path in folder.glob(f"*{_LOOSE_SUFFIX}"):
        files[path.stem] = RecordFile(path.stem, path.read_bytes(), str(path))
    return [files[stem] for stem in sorted(files)]


def pack_files(folder: Path, pack_of: Callable[[str], str]) -> list[Path]:
    """Move every record into the pack that `pack_of` names for its stem, and return the packs.

    The old files are removed only once all new packs are written, so an interruption loses nothing.
    """
    old_paths = [*folder.glob(f"*{_PACK_SUFFIX}"), *folder.glob(f"*{_LOOSE_SUFFIX}")]
    by_pack = grouped(
        read_files(folder), lambda file: folder / f"{pack_of(file.stem)}{_PACK_SUFFIX}"
    )
    # A record may move from one pack to another. A spare pack holds every record meanwhile, so
    # that replacing a pack never removes a record's only copy.
    spare = folder / f"all{_PACK_SUFFIX}"
    _write_pack(spare, [file for files in by_pack.values() for file in files], level=1)
    for path, files in by_pack.items():
        _write_pack(path, files)
    for path in [*old_paths, spare]:
        if path not in by_pack:
            path.unlink(missing_ok=True)
    return list(by_pack)


def _read_pack(pack: Path) -> list[RecordFile]:
    """Return the record files in a `.tar.gz` pack. Raise `InputError` if the pack is damaged."""
    try:
        content = gzip.decompress(pack.read_bytes())
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
            return [
                RecordFile(Path(member.name).stem, stream.read(), f"{member.name} in {pack}")
                for member in archive
                if member.isfile() and (stream := archive.extractfile(member))
            ]
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"{pack} is damaged ({describe(error)}). Copy it again, or remove it and repeat the "
            "commands that made its runs."
        ) from error


def _write_pack(path: Path, files: Iterable[RecordFile], level: int = 9) -> None:
    """Write a pack with no dates in it, so that the same records always give the same bytes."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for file in files:
            member = tarfile.TarInfo(f"{file.stem}{_LOOSE_SUFFIX}")
            member.size = len(file.content)
            archive.addfile(member, io.BytesIO(file.content))
    with atomic(path) as stream:
        stream.write(gzip.compress(content.getvalue(), level, mtime=0))
