"""Text with one event per line and a separator between fields."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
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
_HEADER_LINES, _HEADER_CHARACTERS = 50, 1 << 17


class Delimited:
    def __init__(
        self, texts: Callable[[], Iterable[str]], source: str, columns: Columns, problems: Problems
    ) -> None:
        """`texts` gives the file in blocks of whole lines, each time that it is called."""
        self.texts, self.source, self.problems = texts, source, problems
        head = next(iter(texts()), "")[:_HEADER_CHARACTERS].split("\n")[:_HEADER_LINES]
        filled = {number: line for number, line in enumerate(head) if line.strip()}
        if not filled:
            raise InputError(f"{source} is empty. Export the events again.")
        self.written, first = _first_line(filled, columns)
        self.separator = _plain(self.written, self.written) or " "
        rows = _rows([line for number, line in filled.items() if number >= first], self.written)
        within("columns", len(rows[0]), source)
        if titles := list(filled).index(first):
            problems.note(f"Title or comment lines skipped: {titles}.")
        names, self.skip = [name.strip() for name in rows[0]], first + 1
        has_value = any(re.match(r"[-+]?\d[\d.,]*$|.*\d[-/:]\d", name) for name in names)
        if has_value and header_score(names, columns) < 2:
            known = filter(None, (layout(rows) for _, layout in LAYOUTS.items()))
            names, self.skip = next(known, [str(n + 1) for n in range(len(names))]), first
            problems.note(f"No header: the columns are taken as {', '.join(names)}.")
        # Rows may end in a separator, or in fields with no name; or the header alone may.
        named = max((number for number, name in enumerate(names, 1) if name), default=1)
        self.width = max(named, mode(map(len, [*rows[1:], rows[0]])))
        self.names = distinct(names[: self.width])
        self.runs_on = any("".join(row[len(names) :]).strip() for row in rows)

    def blocks(self, wanted: list[str]) -> Iterator[RowBlock]:
        if self.runs_on and self.names[-1] in wanted:  # that field may have been cut in two
            self.width = len(self.names)
        texts, done, rest = iter(self.texts()), self.skip, ""
        for text in chain([next(texts).split("\n", self.skip)[-1]], texts, [""]):
            is_last = not text or len(rest) > LIMITS["line"][0]
            lines = rest + _plain(text, self.written)
            block, used, rest = self._parse(lines, wanted, done, is_last)
            done += used
            yield block

    def _parse(
        self, text: str, wanted: list[str], done: int, is_last: bool, quotes: bool = True
    ) -> tuple[RowBlock, int, str]:
        """The block, how many lines it has used, and a row whose quoted field runs on."""
        count, places = text.count("\n"), {name: str(self.names.index(name)) for name in wanted}
        within("cells", count * self.width, self.source)
        quotes &= self.written != "::" and '"' in text
        # The last row is the empty one that is added here, unless a quotation mark is still open.
        table, misfits = self._read_csv(text + "\n", quotes, [] if quotes else [*places.values()])
        fits = np.ones(len(table) + len(misfits), bool)
        fits[list(misfits)] = False
        starts, rest = np.arange(len(fits)), ""
        if len(fits) <= count:
            lines, spans = text.split("\n"), np.ones(len(fits), int)
            spans[fits] += sum(np.asarray(pc.count_substring(cells, "\n")) for cells in table)
            spans[~fits] += np.array([row.count("\n") for row in misfits.values()], int)
            starts = spans.cumsum() - spans
            rest, long = "\n".join(lines[starts[-1] :]), np.flatnonzero(spans[:-1] > 1)
            faults = [row for row in long if self._are_rows(lines[starts[row] : starts[row + 1]])]
            faults += [np.int64(-1)] if rest and is_last else []
            if faults and self.separator == "\t":  # many such files are written with no quoting
                return self._parse(text, wanted, done, is_last, quotes=False)
            if faults:
                raise InputError(
                    f"{self.source}, line {done + 1 + starts[faults[0]]}: a quotation mark is not "
                    'closed or not doubled. Write one inside a field as "".'
                )
        misfits.pop(len(fits) - 1, None)
        bad = [row for row, line in misfits.items() if line.strip(f' \t"{self.separator}')]
        self.problems.empty_rows += len(misfits) - len(bad)
        if bad:
            place, line = f"line {done + 1 + starts[bad[0]]}", misfits[bad[0]]
            reason = f"does not have the {len(self.names)} fields of the header"
            fix = "quote fields that hold the separator"
            self.problems.reject(place, line, reason, fix, len(bad), count + 1)
        numbers = (done + 1 + starts[:-1])[fits[:-1]]
        columns = {name: table[at].combine_chunks()[: len(numbers)] for name, at in places.items()}
        for name in columns if not quotes and '"' in text else ():
            columns[name] = pc.replace_substring_regex(columns[name], '^"(.*)"$', r"\1")
        in_a_row = range(done + 1, done + 1 + count) if len(numbers) == count else numbers.data
        return RowBlock(columns, in_a_row, "line"), int(starts[-1]), rest

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether one quoted field has swallowed rows."""
        counts = [line.count(self.separator) for line in lines if line.strip()]
        return set(counts) == {self.width - 1} and len(counts) > 1 + (self.separator != "\t")

    def _read_csv(
        self, text: str, quotes: bool, kept: list[str]
    ) -> tuple[pa.Table, dict[int, str]]:
        """Text columns named by their numbers, and by place the rows that have another width."""
        names, data, misfits = list(map(str, range(self.width))), text.encode(), {}

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            misfits[row.number - 1] = row.text
            return "skip"

        read = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names)
        parse = pyarrow.csv.ParseOptions(delimiter=self.separator, quote_char=quotes and '"')
        parse.ignore_empty_lines, parse.invalid_row_handler = False, set_aside
        types = dict.fromkeys(names, pa.string())
        convert = pyarrow.csv.ConvertOptions(column_types=types, include_columns=kept)
        return pyarrow.csv.read_csv(pa.BufferReader(data), read, parse, convert), misfits


def _plain(text: str, separator: str) -> str:
    """With a separator of one character, and no space between it and a quotation mark."""
    if separator == " ":
        return re.sub(r"(?m)^ +| +(?= |$)", "", text)
    if separator == "::":
        return text.replace("::", "\x1f")
    return text.replace(f'{separator} "', f'{separator}"') if '"' in text else text


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    delimiter = _plain(separator, separator) or " "
    return list(csv.reader((_plain(line, separator) for line in lines), delimiter=delimiter))


def _first_line(lines: dict[int, str], columns: Columns) -> tuple[str, int]:
    """The separator, and the line that names most roles, or else the first that is no comment."""
    score, _, number, rank = max(
        (header_score(_rows([line], separator)[0], columns), separator != " ", -number, -rank)
        for number, line in lines.items()
        for rank, separator in enumerate(_SEPARATORS)
    )
    if score >= 2:
        return _SEPARATORS[-rank], -number
    first = next((at for at, line in lines.items() if not re.match(r"[%#]+\s", line)), min(lines))
    commonest = max(_SEPARATORS[:-1], key=lines[first].count)
    return commonest if commonest in lines[first] else " ", first
