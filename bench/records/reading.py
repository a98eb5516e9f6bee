"""Turning the files of a `runs` folder into records, whichever release wrote them."""

import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from bench.errors import InputError
from bench.records.earlier import format_1, format_2, format_3
from bench.records.files import RecordFile
from bench.records.json_form import FORMAT_VERSION, Body, NotUnderstood, Record, from_body
from bench.terminal import say


def read_records(files: Iterable[RecordFile]) -> tuple[list[Record], list[Record]]:
    """Return two lists: the records of format 2 or later, and those migrated from format 1.

    A file that cannot be read is named in a notice, and left out.
    """
    parsed: list[tuple[RecordFile, Body]] = []
    for file in files:
        with _left_out_if_unreadable(file):
            body = json.loads(file.content)
            if body["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{file.place} was written by a newer Clockwise. Upgrade this one."
                )
            parsed.append((file, body))
    # An earlier format's findings refer to its runs and requests, so those are read first.
    # Only such findings have the key "content".
    parsed.sort(key=lambda pair: "content" in pair[1])

    records = []
    of_format_1 = []
    reader_3 = format_3.Reader()
    for file, body in parsed:
        with _left_out_if_unreadable(file):
            if body["format_version"] == FORMAT_VERSION:
                records.append(from_body(body))
            elif body["format_version"] == 1:
                of_format_1.append(format_1.read(body))
            elif body["format_version"] == 2:
                records += reader_3.read(format_2.as_format_3(body, file.stem))
            else:
                records += reader_3.read(body)
    return records, format_1.migrate(of_format_1)


@contextmanager
def _left_out_if_unreadable(file: RecordFile) -> Iterator[None]:
    """Print a notice and leave the `with` block if the file is damaged or is not understood.

    An `InputError` is still raised.
    """
    try:
        yield
    except NotUnderstood as unknown_part:
        say(
            f"{file.place} has {unknown_part}, which this Clockwise does not know. It is kept, "
            "but left out of the tables. Upgrade Clockwise to see it."
        )
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, zlib.error):
        say(f"{file.place} is damaged and is left out. The command that made it will redo it.")
