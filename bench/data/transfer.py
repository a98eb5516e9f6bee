"""Downloading and unpacking, with no half file left behind."""

import logging
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import IO, Any

from bench.errors import describe
from bench.storage import atomic
from bench.terminal import console

TIMEOUT = (10.0, 60.0)
"""Seconds to connect, and seconds of silence."""


class TransferError(Exception):
    """One source failed; the next may not."""


def download(url: str, target: Path, checksum: str = "") -> None:
    import pooch
    import requests

    pooch.get_logger().setLevel(logging.WARNING)
    downloader = pooch.HTTPDownloader(
        progressbar=console().is_terminal,
        chunk_size=1 << 16,
        timeout=TIMEOUT,
        # This keeps a server from re-encoding a .gz file, which would change its checksum.
        headers={"Accept-Encoding": "identity"},
        hooks={"response": _refuse_web_page},
    )
    try:
        pooch.retrieve(url, checksum or None, target.name, target.parent, downloader=downloader)
    except requests.HTTPError as error:
        raise TransferError(f"HTTP {error.response.status_code}") from error
    except requests.Timeout as error:
        raise TransferError("timed out") from error
    except requests.RequestException as error:
        raise TransferError(f"no connection, or it broke: {type(error).__name__}") from error
    except ValueError as error:
        raise TransferError(f"its checksum is not the published {checksum}") from error


def _refuse_web_page(response: Any, **_: object) -> None:
    if (
        response.ok
        and not response.is_redirect
        and "text/html" in response.headers.get("Content-Type", "")
    ):
        raise TransferError("the server sent a web page")


def download_member(url: str, target: Path, checksum: str) -> None:
    """Take the file of `target`'s name out of an archive. The checksum is that file's."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        download(url, folder / "archive")
        unpack(folder / "archive", [target.name], folder)
        if not (folder / target.name).exists():
            raise TransferError(f"it holds no {target.name}")
        _keep_if_sound(folder / target.name, target, checksum)


def _keep_if_sound(file: Path, target: Path, checksum: str) -> None:
    verify(file, checksum)
    with file.open("rb") as stream:
        _copy(stream, target)


def download_wheel(requirement: str, target: Path, checksum: str) -> None:
    """Fetch a wheel through pip, which knows this machine's package index. It is not installed."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary", ":all:"]
        command += ["--retries", "1", "--timeout", "20", "--dest", folder, requirement]
        try:
            subprocess.run(command, capture_output=True, timeout=300, check=True)
        except subprocess.SubprocessError as error:
            raise TransferError("pip could not download it") from error
        _keep_if_sound(next(Path(folder).glob("*.whl")), target, checksum)


def verify(path: Path, checksum: str) -> None:
    import pooch

    algorithm, _, published = checksum.partition(":")
    if checksum and (found := pooch.file_hash(str(path), algorithm)) != published:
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
