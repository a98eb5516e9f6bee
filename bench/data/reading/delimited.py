"""Text with one event per line and a separator between fields."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from bench.data.dataset import LAYOUTS
from bench.data.options import Columns
from bench.data.reading.columns import header_score
from bench.data.reading.dates import parse_dates
from bench.data.reading.rows import as_text
from bench.data.reading.streams import MAX_LINE, lines, open_text, read_line
from bench.data.reading.table import Block, Problems, Table, text_block
from bench.errors import InputError

_SEPARATORS = ("::", "\t", ",", ";", "|", " ")
_UNIT_SEPARATOR = "\x1f"  # stands in for "::", since parsers take one character
_HEADER_WITHIN = 50
_BLOCK = 16 << 20

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


class DelimitedTable(Table):
    def __init__(self, path: Path, columns: Columns) -> None:
        self.path = path
        with open_text(path) as stream:
            head = list(islice(lines(stream, path), _HEADER_WITHIN))
        filled = [index for index, line in enumerate(head) if line.strip()]
        if not filled:
            raise InputError(f"{path} is empty. Export the events again.")

        self.titles = self.unnamed = 0
        self.has_header = True
        self._find_header(head, filled, columns)
        first_rows = [_split(line, self.separator) for line in head[self.skip :] if line.strip()]
        self.example = dict(zip(self.names, first_rows[0] if first_rows else (), strict=False))
        widths = {len(row) for row in first_rows}
        if len(first_rows) > 1 and len(widths) == 1 and first_rows[0][-1].strip():
            self.unnamed = max(0, widths.pop() - len(self.names))

    def _find_header(self, head: list[str], filled: list[int], columns: Columns) -> None:
        scored = (
            (header_score(_split(head[index], separator), columns), separator != " ", -index, -rank)
            for index in filled
            for rank, separator in enumerate(_SEPARATORS)
        )
        score, _, index, rank = max(scored)
        if score >= 2:
            self.separator, self.skip = _SEPARATORS[-rank], 1 - index
            self.names = _split(head[-index], self.separator)
            self.titles = sum(each < -index for each in filled)
            return

        is_comment = [re.match(r"[%#]+\s", head[index]) is not None for index in filled]
        self.titles = 0 if all(is_comment) else is_comment.index(False)
        filled = filled[self.titles :]
        first = head[filled[0]]
        commonest = max(_SEPARATORS[:-1], key=first.count)
        self.separator = commonest if commonest in first else " "
        self.names = _split(first, self.separator)
        self.skip = filled[0] + 1
        has_number = any(re.fullmatch(r"[-+]?\d[\d.,:]*", cell.strip()) for cell in self.names)
        if has_number or parse_dates(as_text(pa.array(self.names))).valid.any():
            self.has_header, self.skip = False, filled[0] if self.titles else 0
            self.names = _headerless_names([_split(head[i], self.separator) for i in filled])

    def blocks(self, wanted: list[int], problems: Problems) -> Iterator[Block]:
        if self.titles:
            problems.note(f"Title or comment lines skipped: {self.titles}.")
        if not self.has_header:
            problems.note(f"No header: the columns are taken as {', '.join(self.names)}.")
        # The last name may cover a list. If it is in use, its value may have been cut in two.
        if wanted[-1] >= len(self.names) - 1:
            self.unnamed = 0
        if self.unnamed:
            problems.note(f"Every row has {self.unnamed} unused fields beyond the header's.")
        with open_text(self.path) as stream:
            for _ in range(self.skip):
                read_line(stream, self.path)
            done = self.skip
            while text := stream.read(_BLOCK):
                text += read_line(stream, self.path)
                count = text.count("\n") + (not text.endswith("\n"))
                if columns := self._parse_quickly(text, count, wanted):
                    block = Block(columns, range(done + 1, done + count + 1))
                else:
                    # A quoted field may run on past this block, so the parser may read further.
                    source = chain(io.StringIO(text), lines(stream, self.path))
                    block, count = self._parse_carefully(source, count, done, wanted, problems)
                done += count
                yield block

    def _parse_quickly(self, text: str, count: int, wanted: list[int]) -> list[pa.Array] | None:
        """Arrow's parser, for a block in which every line is one well-formed row."""
        separator = self.separator
        if separator == "::":
            text, separator = text.replace("::", _UNIT_SEPARATOR), _UNIT_SEPARATOR
        elif '"' in text and (text.count('"') % 2 or f'{separator} "' in text):
            return None
        names = [str(index) for index in range(len(self.names) + self.unnamed)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(text.encode()),
                pyarrow.csv.ReadOptions(
                    column_names=names, block_size=8 * _BLOCK, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=separator, quote_char=self.separator != "::" and '"'
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=[names[index] for index in wanted],
                ),
            )
        except pa.ArrowInvalid:
            return None
        return [column.combine_chunks() for column in table] if len(table) == count else None

    def _parse_carefully(
        self, source: Iterable[str], count: int, done: int, wanted: list[int], problems: Problems
    ) -> tuple[Block, int]:
        width = len(self.names) + self.unnamed
        named = max((i + 1 for i, name in enumerate(self.names) if name.strip()), default=0)
        least = width if self.unnamed else max(named, wanted[-1] + 1)
        rows, numbers, last_line = [], [], done
        for line, last_line, cells in self._records(source, count, done, width):  # noqa: B007
            if not "".join(cells).strip():
                problems.empty_rows += 1
            elif len(cells) < least or "".join(cells[width:]).strip():
                reason = f"does not have the {width} fields of the other lines"
                fix = "quote fields that hold the separator"
                problems.reject(f"line {line}", self.separator.join(cells), reason, fix)
            else:
                rows.append([cells[index] for index in wanted])
                numbers.append(line)
        return text_block(rows, numbers, len(wanted)), last_line - done

    def _records(
        self, source: Iterable[str], count: int, done: int, width: int
    ) -> Iterator[tuple[int, int, list[str]]]:
        """Each with its first and last line. Tab-separated files are often written with no quoting,
        so there a mark that would swallow whole rows is just a letter."""
        source, as_written = tee(source)
        reader = _reader(source, self.separator, strict=True)
        while (before := reader.line_num) < count:
            line, fault = done + before + 1, ""
            try:
                cells = next(reader)
            except csv.Error as error:
                cells, fault = [], str(error)
            taken = list(islice(as_written, reader.line_num - before))
            filled = [each for each in taken if each.strip()]
            are_rows = (fault or len(filled) > 1) and all(
                each.count(self.separator) == width - 1 for each in filled
            )
            if are_rows and self.separator == "\t":
                for number, text in enumerate(taken, start=line):
                    yield number, number, list(map(_unquoted, text.rstrip("\n").split("\t")))
            elif fault or (are_rows and len(filled) > 2):
                raise InputError(
                    f"{self.path}, line {line}: a quotation mark is not closed or not doubled "
                    f"({fault or 'it swallows whole rows'}). "
                    'Write a quotation mark inside a field as "".'
                )
            else:
                yield line, done + reader.line_num, cells


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell


def _reader(source: Iterable[str], separator: str, strict: bool) -> Any:
    if separator == "::":
        source = (line.replace("::", _UNIT_SEPARATOR) for line in source)
        return csv.reader(source, delimiter=_UNIT_SEPARATOR, quoting=csv.QUOTE_NONE)
    return csv.reader(source, delimiter=separator, skipinitialspace=True, strict=strict)


def _split(line: str, separator: str) -> list[str]:
    return list(next(_reader([line.rstrip("\n")], separator, strict=False), []))


def _headerless_names(rows: list[list[str]]) -> list[str]:
    """From a registered layout, else the columns' numbers."""
    for name in LAYOUTS.names():
        if names := LAYOUTS.get(name)(rows):
            return names
    return [str(number) for number in range(1, len(rows[0]) + 1)]
