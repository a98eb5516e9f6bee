"""JSON Lines, or one JSON array of objects."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from bench.data.options import Columns
from bench.data.reading.streams import lines, open_text
from bench.data.reading.table import Block, Problems, Table, text_block
from bench.errors import InputError

MAX_ARRAY = 512 << 20
_KEYS_WITHIN = 1000
_BLOCK_ROWS = 200_000

# Numbers stay text, so that no digit of an id or a time is lost.
_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode


class JsonTable(Table):
    def __init__(self, path: Path, is_array: bool, columns: Columns) -> None:
        self.path = path
        self.array = self._read_array() if is_array else None
        self.row_word = "record" if is_array else "line"
        names: dict[str, str] = {}
        self.example = {}
        for _, record in islice(self._records(), _KEYS_WITHIN):
            if isinstance(record, dict):
                self.example = self.example or record
            elif re.match(r"\{\s*u?'", str(record)) and not names:
                raise InputError(
                    f"{path} holds Python literals, with single quotes, and not JSON. Convert it "
                    "with json.dumps(ast.literal_eval(line)) for each line."
                )
            for key in record if isinstance(record, dict) else ():
                names.setdefault(key.casefold(), key)
        if not names:
            raise InputError(f"{path} holds no JSON objects. Write one object per event and line.")
        self.names = list(names.values())
        paths = (column for _, column in columns if column not in self.names)
        self.names += dict.fromkeys(
            each for each in paths if _value(self.example, each) is not None and "." in each
        )

    def _read_array(self) -> Any:
        with open_text(self.path) as stream:
            text = stream.read(MAX_ARRAY)
        if len(text) == MAX_ARRAY:
            raise InputError(
                f"{self.path} is a JSON array of over {MAX_ARRAY >> 20} MiB, which is the limit. "
                "Write it as JSON Lines."
            )
        try:
            return _decode(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self.path} is not valid JSON ({error}). Correct it.") from error

    def _records(self) -> Iterator[tuple[int, Any]]:
        """Each record with its number; a line that does not parse comes as its text."""
        if self.array is not None:
            yield from enumerate(self.array, start=1)
            return
        with open_text(self.path) as stream:
            for number, line in enumerate(lines(stream, self.path), start=1):
                try:
                    yield number, _decode(line.strip().rstrip(","))
                except (ValueError, RecursionError):
                    yield number, line.strip()

    def blocks(self, wanted: list[int], problems: Problems) -> Iterator[Block]:
        keys = [self.names[index] for index in wanted]
        records = self._records()
        while chunk := list(islice(records, _BLOCK_ROWS if self.array else _BLOCK_ROWS // 10)):
            rows, numbers = [], []
            for number, record in chunk:
                if record == "":
                    problems.empty_rows += 1
                elif isinstance(record, dict):
                    rows.append([_text(record, key) for key in keys])
                    numbers.append(number)
                else:
                    problems.reject(f"{self.row_word} {number}", record, "is not a JSON object")
            yield text_block(rows, numbers, len(wanted))


def _value(record: Mapping[str, Any], key: str) -> Any:
    """`key` may be a path, like `actor.id`."""
    if key in record:
        return record[key]
    outer, _, inner = key.partition(".")
    if inner and isinstance(record.get(outer), dict):
        return _value(record[outer], inner)
    return next((record[other] for other in record if other.casefold() == key.casefold()), None)


def _text(record: dict[str, Any], key: str) -> str:
    value = _value(record, key)
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    return "" if value is None else json.dumps(value)
