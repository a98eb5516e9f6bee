"""Reading delimited text, such as CSV, with one event per line and a separator between fields."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, product
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bench.data.dataset import LAYOUTS
from bench.data.options import Columns
from bench.data.reading.columns import header_score
from bench.data.reading.table import Problems, RowBlock, distinct
from bench.data.shards import LIMITS, within
from bench.errors import InputError

_SEPARATORS = ("::", "\t", ",", ";", "|", " ")
_HEADER_LINES = 50
_HEADER_CHARACTERS = 1 << 17


class Delimited:
    """A reader of delimited text, which detects the separator and the header by itself."""

    def __init__(
        self, texts: Callable[[], Iterable[str]], source: str, columns: Columns, problems: Problems
    ) -> None:
        """Find the separator and the column names from the first lines.

        Each call of `texts` must give the whole file again, in blocks of whole lines.
        """
        self.texts = texts
        self.source = source
        self.problems = problems
        head = next(iter(texts()), "")[:_HEADER_CHARACTERS].split("\n")[:_HEADER_LINES]
        filled = {number: line for number, line in enumerate(head) if line.strip()}
        if not filled:
            raise InputError(f"{source} is empty. Export the events again.")
        self.written_separator, first = _separator_and_first_line(filled, columns)
        self.separator = _single_character(self.written_separator)
        lines = [line for number, line in filled.items() if number >= first]
        rows = _split_fields(lines, self.written_separator)
        within("columns", len(rows[0]), source)
        if titles := list(filled).index(first):
            problems.note(f"Title or comment lines skipped: {titles}.")

        names = [name.strip() for name in rows[0]]
        if _is_header(names, columns):
            self.skipped_lines = first + 1
        else:
            self.skipped_lines = first
            names = _names_without_header(rows)
            problems.note(f"No header: the columns are taken as {', '.join(names)}.")
        # Rows may end in a separator, or in fields with no name; or the header alone may.
        last_named = max((number for number, name in enumerate(names, 1) if name), default=1)
        usual_width = mode(len(row) for row in [*rows[1:], rows[0]])
        self.width = max(last_named, usual_width)
        self.names = distinct(names[: self.width])
        self.has_extra_fields = any("".join(row[len(names) :]).strip() for row in rows)

    def blocks(self, wanted: list[str]) -> Iterator[RowBlock]:
        """Yield the `wanted` columns as text, in one block of rows for each block of the file."""
        if self.has_extra_fields and self.names[-1] in wanted:
            self.width = len(self.names)  # the last field may have been cut in two
        texts = iter(self.texts())
        lines_done = self.skipped_lines
        unfinished = ""
        # The empty text at the end flushes a row that is still unfinished.
        for text in chain([next(texts).split("\n", self.skipped_lines)[-1]], texts, [""]):
            is_last = not text or len(unfinished) > LIMITS["line"][0]
            lines = unfinished + _normalised(text, self.written_separator)
            block, lines_used, unfinished = self._parse(lines, wanted, lines_done, is_last)
            lines_done += lines_used
            yield block

    def _parse(
        self, text: str, wanted: list[str], lines_done: int, is_last: bool, quotes: bool = True
    ) -> tuple[RowBlock, int, str]:
        """Parse a block of text that follows the file's first `lines_done` lines.

        Return the rows, the number of lines that they take up, and the text of a last row whose
        quoted field continues in the next block. Without `quotes`, quotation marks group nothing.
        """
        line_count = text.count("\n")
        positions = {name: str(self.names.index(name)) for name in wanted}
        within("cells", line_count * self.width, self.source)
        quotes = quotes and self.written_separator != "::" and '"' in text
        # The last row is the empty one that is added here, unless a quotation mark is still open.
        kept = [] if quotes else list(positions.values())
        table, misfits = self._read_csv(text + "\n", quotes, kept)
        fits = np.ones(len(table) + len(misfits), bool)
        fits[list(misfits)] = False

        starts = np.arange(len(fits))  # the line of the block on which each row starts
        unfinished = ""
        if len(fits) <= line_count:  # some row takes up several lines
            lines = text.split("\n")
            spans = _lines_per_row(table, misfits, fits)
            starts = spans.cumsum() - spans
            unfinished = "\n".join(lines[starts[-1] :])
            faults = [
                starts[row]
                for row in np.flatnonzero(spans[:-1] > 1)
                if self._look_like_rows(lines[starts[row] : starts[row + 1]])
            ]
            if unfinished and is_last:
                faults.append(starts[-1])
            if faults and self.separator == "\t":  # many such files are written with no quoting
                return self._parse(text, wanted, lines_done, is_last, quotes=False)
            if faults:
                raise InputError(
                    f"{self.source}, line {lines_done + 1 + faults[0]}: a quotation mark is not "
                    'closed or not doubled. Write one inside a field as "".'
                )
        first_line = lines_done + 1
        misfits.pop(len(fits) - 1, None)
        self._report_misfits(misfits, first_line + starts, line_count)

        line_numbers = (first_line + starts[:-1])[fits[:-1]]
        columns = {
            name: table[position].combine_chunks()[: len(line_numbers)]
            for name, position in positions.items()
        }
        if not quotes and '"' in text:
            for name in columns:
                columns[name] = pc.replace_substring_regex(columns[name], '^"(.*)"$', r"\1")
        if len(line_numbers) == line_count:  # a range takes no memory
            block = RowBlock(columns, range(first_line, first_line + line_count), "line")
        else:
            block = RowBlock(columns, line_numbers.data, "line")
        return block, int(starts[-1]), unfinished

    def _report_misfits(
        self, misfits: dict[int, str], line_numbers: np.ndarray, line_count: int
    ) -> None:
        """Report the rows with the wrong number of fields as empty rows, or else as bad rows."""
        bad = [row for row, line in misfits.items() if line.strip(f' \t"{self.separator}')]
        self.problems.empty_rows += len(misfits) - len(bad)
        if bad:
            place = f"line {line_numbers[bad[0]]}"
            reason = f"does not have the {len(self.names)} fields of the header"
            fix = "quote fields that hold the separator"
            self.problems.reject(place, misfits[bad[0]], reason, fix, len(bad), line_count + 1)

    def _look_like_rows(self, lines: list[str]) -> bool:
        """Return whether the lines of one multi-line row look like whole rows of their own.

        If they do, a stray quotation mark has probably joined them.
        """
        counts = [line.count(self.separator) for line in lines if line.strip()]
        fewest_lines = 2 if self.separator == "\t" else 3
        return set(counts) == {self.width - 1} and len(counts) >= fewest_lines

    def _read_csv(
        self, text: str, quotes: bool, kept: list[str]
    ) -> tuple[pa.Table, dict[int, str]]:
        """Parse the text with Arrow, and return a table and the rows that have the wrong width.

        The table has text columns named "0", "1" and so on: those in `kept`, or all if `kept` is
        empty. The rows of the wrong width are returned as their text, by row index.
        """
        names = [str(number) for number in range(self.width)]
        data = text.encode()
        misfits = {}

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            misfits[row.number - 1] = row.text
            return "skip"

        read = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names)
        parse = pyarrow.csv.ParseOptions(
            delimiter=self.separator,
            quote_char='"' if quotes else False,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        )
        types = dict.fromkeys(names, pa.string())
        convert = pyarrow.csv.ConvertOptions(column_types=types, include_columns=kept)
        return pyarrow.csv.read_csv(pa.BufferReader(data), read, parse, convert), misfits


def _lines_per_row(table: pa.Table, misfits: dict[int, str], fits: np.ndarray) -> np.ndarray:
    """Return how many lines each row takes up. A row is in `table` if it `fits`, else a misfit."""
    spans = np.ones(len(fits), int)
    spans[fits] += sum(np.asarray(pc.count_substring(cells, "\n")) for cells in table)
    spans[~fits] += np.array([row.count("\n") for row in misfits.values()], int)
    return spans


def _is_header(cells: list[str], columns: Columns) -> bool:
    """Return whether a first row is a header: it has no number or date, or it names two roles."""
    has_value = any(re.match(r"[-+]?\d[\d.,]*$|.*\d[-/:]\d", cell) for cell in cells)
    return not has_value or header_score(cells, columns) >= 2


def _names_without_header(rows: list[list[str]]) -> list[str]:
    """Return the column names from the first layout that knows these rows, or numbers from 1."""
    width = len(rows[0])
    for _, layout in LAYOUTS.items():
        if names := layout(rows):
            return names
    return [str(number) for number in range(1, width + 1)]


def _single_character(separator: str) -> str:
    """Return the character that stands for the separator in normalised text."""
    return "\x1f" if separator == "::" else separator


def _normalised(text: str, separator: str) -> str:
    """Rewrite the text so that a CSV parser can read it.

    The separator becomes a single character, and a space between it and a quotation mark is
    removed.
    """
    if separator == " ":
        return re.sub(r"(?m)^ +| +(?= |$)", "", text)
    if separator == "::":
        return text.replace(separator, _single_character(separator))
    return text.replace(f'{separator} "', f'{separator}"') if '"' in text else text


def _split_fields(lines: list[str], separator: str) -> list[list[str]]:
    """Split lines of delimited text into rows of fields."""
    normalised = (_normalised(line, separator) for line in lines)
    return list(csv.reader(normalised, delimiter=_single_character(separator)))


def _separator_and_first_line(lines: dict[int, str], columns: Columns) -> tuple[str, int]:
    """Return the separator and the number of the table's first line, given lines by number.

    The first line is the one that names the most roles, if it names at least two. Otherwise it is
    the first line that is no comment.
    """

    def score(number: int, separator: str) -> int:
        return header_score(_split_fields([lines[number]], separator)[0], columns)

    # Among equal scores, a space is the last choice. Then the earliest line and separator win.
    number, separator = max(
        product(lines, _SEPARATORS), key=lambda pair: (score(*pair), pair[1] != " ")
    )
    if score(number, separator) >= 2:
        return separator, number

    uncommented = [number for number, line in lines.items() if not re.match(r"[%#]+\s", line)]
    first = uncommented[0] if uncommented else min(lines)
    commonest = max(_SEPARATORS[:-1], key=lines[first].count)
    if commonest in lines[first]:
        return commonest, first
    return " ", first
