"""Files or a DataFrame become one `InputTable`. The content tells the format, not the name."""

import csv
import io
import json
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from bench.data.options import Columns
from bench.data.reading.columns import header_score
from bench.data.reading.delimited import Delimited
from bench.data.reading.table import InputTable, Problems, RowBlock, distinct
from bench.data.reading.text import open_bytes, text_blocks
from bench.data.shards import LIMITS, reading, within
from bench.errors import InputError

_KEYS_WITHIN, _JSON_ROWS = 1000, 20_000
# Numbers stay text, so that no digit of an id or a time is lost.
_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode


def frame_table(frame: pd.DataFrame) -> InputTable:
    in_index = [name for name in frame.index.names if name and name not in frame.columns]
    frame = frame.reset_index(level=in_index) if in_index else frame
    names = distinct([str(name).strip() for name in frame.columns])

    def blocks(wanted: list[str]) -> Iterator[RowBlock]:
        columns = {name: to_arrow(frame.iloc[:, names.index(name)]) for name in wanted}
        yield RowBlock(columns, range(1, len(frame) + 1))

    return InputTable(names, blocks)


def to_arrow(values: "pd.Series[Any]") -> pa.Array:
    """Python objects of several types, or datetimes that may have several zones, become text."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError, TypeError):
        array = pa.array(values, from_pandas=True)
        if values.dtype.kind != "O" or not pa.types.is_timestamp(array.type):
            return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    texts = values.map(lambda value: str(value).encode(errors="replace"), na_action="ignore")
    return pa.array(texts, pa.string(), from_pandas=True)


def files_table(shards: dict[str, Path], columns: Columns, problems: Problems) -> InputTable:
    parts = {name: partial(_opened, path, columns, problems) for name, path in shards.items()}
    return _joined(parts, "Files", problems)


def _joined(
    parts: Mapping[str, Callable[[], InputTable]], what: str, problems: Problems
) -> InputTable:
    """Tables with the same columns as one. A folder like `day=2024-03-04` is a column too."""

    def opened(name: str) -> tuple[InputTable, dict[str, str]]:
        table, pairs = parts[name](), (part.split("=", 1) for part in Path(name).parts[:-1])
        within("columns", len(table.names), name)
        return table, {p[0]: unquote(p[1]) for p in pairs if p[1:] and p[0] not in table.names}

    def blocks(wanted: list[str]) -> Iterator[RowBlock]:
        for name in parts:
            table, folders = first if name == first_name else opened(name)
            if {*table.names, *folders} != set(names):
                raise InputError(
                    f"{name} has the columns {[*table.names, *folders]}, but {first_name} has "
                    f"{names}. Give them one layout, or choose the files with a quoted glob."
                )
            problems.file = f"{name}, " if len(parts) > 1 else ""
            for block in table.blocks([column for column in wanted if column not in folders]):
                for key, value in folders.items():
                    value = value.replace("__HIVE_DEFAULT_PARTITION__", "")
                    block.columns[key] = pa.repeat(value, len(block.lines))
                yield RowBlock(block.columns, block.lines, problems.file + block.place)
        problems.file = ""

    first = opened(first_name := next(iter(parts)))
    names = [*first[0].names, *first[1]]
    if len(parts) > 1:
        problems.note(f"{what} read as one log: {len(parts):,}.")
    return InputTable(names, blocks)


def _opened(path: Path, columns: Columns, problems: Problems) -> InputTable:
    with open_bytes(path) as stream:
        magic = stream.read(4)
        if magic in (b"PAR1", b"PK\x03\x04"):
            return _parquet(path) if magic == b"PAR1" else _workbook(path, columns, problems)
    start = "".join(next(text_blocks(path), "")[:4096].split())
    if start.startswith(("{", "[{", "[]")) or ('{"' in start and start.startswith(("//", "```"))):
        return _json(path, start.startswith("["), problems)
    delimited = Delimited(partial(text_blocks, path), str(path), columns, problems)
    return InputTable(delimited.names, delimited.blocks)


def _parquet(path: Path) -> InputTable:
    with open_bytes(path) as stream, path.open("rb") as raw:
        content = b"" if raw.read(4) == b"PAR1" else stream.read(LIMITS["whole"][0] + 1)
    within("whole", len(content), path)
    source = pa.BufferReader(content) if content else path
    file = pyarrow.parquet.ParquetFile(source, coerce_int96_timestamp_unit="us")
    # Spark writes its instants in this type, in UTC and with no zone.
    instants = {column.path for column in file.schema if column.physical_type == "INT96"}

    def blocks(wanted: list[str]) -> Iterator[RowBlock]:
        done, utc = 0, pa.timestamp("us", "UTC")
        with reading(path):
            for batch in file.iter_batches(1 << 20, columns=wanted):
                columns = {n: batch[n].cast(utc) if n in instants else batch[n] for n in wanted}
                yield RowBlock(columns, range(done + 1, (done := done + len(batch)) + 1))

    return InputTable(file.schema_arrow.names, blocks)


def _workbook(path: Path, columns: Columns, problems: Problems) -> InputTable:
    """Its visible sheets, but for those that name fewer roles and have another width."""
    import openpyxl

    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        texts = {s.title: _as_csv(s, path) for s in book.worksheets if s.sheet_state == "visible"}
    filled = {f"the sheet {title!r}": [text] for title, text in texts.items() if text.strip()}
    sheets = {
        name: Delimited(text.copy, f"{path}, {name}", columns, problems)
        for name, text in (filled or {"every sheet": []}).items()
    }
    scores = {name: header_score(sheet.names, columns) for name, sheet in sheets.items()}
    best, parts = max(scores, key=scores.__getitem__), {}
    for name, sheet in sheets.items():
        if scores[name] == scores[best] or len(sheet.names) == len(sheets[best].names):
            parts[name] = partial(InputTable, sheet.names, sheet.blocks)
        else:
            problems.note(f"There are no events in {name}.")
    return _joined(parts, "Sheets", problems)


def _as_csv(sheet: Any, path: Path) -> str:
    sheet.reset_dimensions()  # or one far cell would pad every row
    rows, width, text = [], 0, io.StringIO()
    for row in sheet.iter_rows(values_only=True):
        within("columns", len(row), path)
        filled = max((number for number, cell in enumerate(row, 1) if cell is not None), default=0)
        rows.append(list(map(_as_shown, row[:filled])))
        width = max(width, filled)
        within("cells", len(rows) * width if filled else 0, path)
    padded = (row and row + [None] * (width - len(row)) for row in rows)
    csv.writer(text, lineterminator="\n").writerows(padded)
    return text.getvalue().rstrip("\n") + "\n"


def _as_shown(cell: object) -> object:
    """A numeric cell keeps 15 digits. An exponent gives away an id that had more."""
    return f"{cell:.15E}" if isinstance(cell, int | float) and abs(cell) >= 1e15 else cell


def _json(path: Path, is_array: bool, problems: Problems) -> InputTable:
    place, array = "record" if is_array else "line", io.StringIO()
    for text in text_blocks(path) if is_array else ():
        within("whole", array.tell() + array.write(text), path)
    if not isinstance(in_array := _record(array.getvalue() or "[]"), list):
        raise InputError(f"{path} is not valid JSON. Correct it, or write it as JSON Lines.")

    def records() -> Iterator[tuple[int, Any]]:
        lines = chain.from_iterable(text[:-1].split("\n") for text in text_blocks(path))
        return enumerate(in_array if is_array else map(_record, lines), start=1)

    def blocks(wanted: list[str]) -> Iterator[RowBlock]:
        remaining = records()
        while chunk := dict(islice(remaining, _JSON_ROWS)):
            rows = {line: row for line, row in chunk.items() if isinstance(row, dict)}
            bad = [line for line, row in chunk.items() if line not in rows and row != ""]
            problems.empty_rows += len(chunk) - len(rows) - len(bad)
            if bad:
                value, reason = str(chunk[bad[0]]), "is not a JSON object"
                problems.reject(f"{place} {bad[0]}", value, reason, "", len(bad), len(chunk) + 1)
            values = {name: [row.get(name) for row in rows.values()] for name in wanted}
            columns = {name: to_arrow(pd.Series(values[name], dtype=object)) for name in wanted}
            yield RowBlock(columns, list(rows), place)

    first = (row for _, row in islice(records(), _KEYS_WITHIN) if isinstance(row, dict))
    if not (names := list(dict.fromkeys(chain.from_iterable(first)))):
        raise InputError(f"{path} holds no JSON objects. Python literals need double quotes.")
    return InputTable(names, blocks)


def _record(text: str) -> Any:
    """Text that does not parse comes back as it is."""
    with suppress(ValueError, RecursionError):
        return _decode(text.strip().rstrip(","))
    return text.strip()
