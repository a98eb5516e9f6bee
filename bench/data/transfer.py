"""Downloading and unpacking, with no half file left behind."""

import hashlib
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import IO

from bench.errors import describe
from bench.storage import atomic
from bench.terminal import byte_progress

TIMEOUT = (10.0, 60.0)
"""Seconds to connect, and seconds of silence."""


class TransferError(Exception):
    """One source failed; the next may not."""


def download(url: str, target: Path, checksum: str = "") -> None:
    import requests

    try:
        # "identity" keeps a server from re-encoding a .gz file, which would change its checksum.
        headers = {"Accept-Encoding": "identity"}
        with requests.get(url, stream=True, timeout=TIMEOUT, headers=headers) as response:
            if not response.ok:
                raise TransferError(f"HTTP {response.status_code}")
            if "text/html" in response.headers.get("Content-Type", ""):
                raise TransferError("the server sent a web page")
            size = int(response.headers.get("Content-Length", 0)) or None
            hashed = hashlib.new(checksum.partition(":")[0] or "md5", usedforsecurity=False)
            with atomic(target) as stream, byte_progress(target.name, size) as advance:
                for chunk in response.iter_content(1 << 16):
                    stream.write(chunk)
                    hashed.update(chunk)
                    advance(len(chunk))
                _compare(hashed.hexdigest(), checksum)
    except requests.Timeout as error:
        raise TransferError("timed out") from error
    except requests.RequestException as error:
        raise TransferError(f"no connection, or it broke: {type(error).__name__}") from error


def download_wheel(requirement: str, target: Path, checksum: str) -> None:
    """Fetch a wheel through pip, which knows this machine's package index. It is not installed."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary", ":all:"]
        command += ["--retries", "1", "--timeout", "20", "--dest", folder, requirement]
        try:
            subprocess.run(command, capture_output=True, timeout=300, check=True)
        except subprocess.SubprocessError as error:
            raise TransferError("pip could not download it") from error
        wheel = next(Path(folder).glob("*.whl"))
        verify(wheel, checksum)
        with wheel.open("rb") as stream:
            _copy(stream, target)


def verify(path: Path, checksum: str) -> None:
    if checksum:
        hashed = hashlib.new(checksum.partition(":")[0], usedforsecurity=False)
        with path.open("rb") as stream:
            _compare(hashlib.file_digest(stream, lambda: hashed).hexdigest(), checksum)


def _compare(found: str, checksum: str) -> None:
    if checksum and found != checksum.partition(":")[2]:
        raise TransferError(f"its checksum is {found}, not the published {checksum}")


def unpack(archive: Path, names: Collection[str], folder: Path) -> None:
    """Copy the members with these file names into `folder`, ignoring the archive's own paths."""
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                for path in zipped.namelist():
                    if PurePosixPath(path).name in names:
                        _copy(zipped.open(path), folder / PurePosixPath(path).name)
            return
        with tarfile.open(archive) as tarred:
            for member in tarred:
                name = PurePosixPath(member.name).name
                if name in names and member.isfile() and (stream := tarred.extractfile(member)):
                    _copy(stream, folder / name)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise TransferError(f"it cannot be unpacked: {describe(error)}") from error


def _copy(source: IO[bytes], target: Path) -> None:
    with atomic(target) as stream:
        shutil.copyfileobj(source, stream)
