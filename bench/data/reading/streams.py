"""Opening a file, whatever its compression and character set."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, TextIO

import pyarrow as pa

from bench.errors import InputError, describe

MAX_LINE = 16 << 20


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Read the bytes that are not UTF-8 as Latin-1, with Windows' additions."""
    assert isinstance(error, UnicodeDecodeError)
    byte = error.object[error.start : error.start + 1]
    return byte.decode("cp1252", "ignore") or byte.decode("latin-1"), error.start + 1


codecs.register_error("clockwise-latin-1", _as_windows_1252)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, unpacked if its first bytes show gzip, bzip2, xz or zstd."""
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(path.open("rb"))
            magic = stream.peek(10)
            if magic.startswith(b"\x1f\x8b"):
                stream = gzip.GzipFile(fileobj=stream)
            elif magic.startswith(b"BZh") and magic[4:10] == b"1AY&SY":
                stream = bz2.BZ2File(stream)
            elif magic.startswith(b"\xfd7zXZ"):
                stream = stack.enter_context(lzma.open(stream))
            elif magic.startswith(b"\x28\xb5\x2f\xfd"):
                stream = pa.CompressedInputStream(stream, "zstd")
            yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(
            f"{path} cannot be read ({describe(error)}). If it is damaged or cut short, "
            "fetch or export it again."
        ) from error


def first_bytes(path: Path) -> bytes:
    with open_bytes(path) as stream:
        return stream.read(4096)


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """The file as text with `\\n` line ends: UTF-8, UTF-16, UTF-32 or Latin-1."""
    charset = _charset(first_bytes(path), path)
    errors = "clockwise-latin-1" if charset == "utf-8-sig" else "strict"
    with open_bytes(path) as stream:
        try:
            yield io.TextIOWrapper(stream, charset, errors)
        except UnicodeError as error:
            raise InputError(f"{path} is not valid {charset}. Save it again as UTF-8.") from error


def _charset(head: bytes, path: Path) -> str:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 50:
        return "utf-16-be" if even > odd else "utf-16-le"
    if sum(byte < 9 or 13 < byte < 32 for byte in head) > len(head) / 20:
        raise InputError(f"{path} is not text or Parquet. Export it as CSV, JSON Lines or Parquet.")
    return "utf-8-sig"


def read_line(stream: TextIO, path: Path) -> str:
    line = stream.readline(MAX_LINE)
    if len(line) == MAX_LINE:
        raise InputError(
            f"{path} has a line of over {MAX_LINE >> 20} MiB, which is the limit. "
            "Export it with one event per line."
        )
    return line


def lines(stream: TextIO, path: Path) -> Iterator[str]:
    return iter(lambda: read_line(stream, path), "")
