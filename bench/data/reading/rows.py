"""The rows of a table in memory, with the means to point at a bad one."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bench.data.reading.table import Problems, Table
from bench.errors import InputError

MAX_ROWS = 200_000_000


@dataclass(frozen=True)
class Coded:
    """A column as its distinct texts, sorted, and each row's number among them."""

    codes: np.ndarray
    texts: pa.Array

    def where(self, flagged_texts: Any) -> np.ndarray:
        rows: np.ndarray = np.asarray(flagged_texts)[self.codes]
        return rows

    def text(self, row: int) -> str:
        return str(self.texts[int(self.codes[row])].as_py())


class Rows:
    """Reads the wanted columns. Time columns stay as chunks; the others are `Coded`."""

    def __init__(
        self,
        table: Table,
        wanted: list[int],
        times: set[int],
        vectors: set[int],
        problems: Problems,
    ) -> None:
        self._vectors = vectors
        self.table = table
        self.problems = problems
        self._starts = [0]
        self._lines: list[Sequence[int]] = []
        self._files: list[str] = []
        # Arrow lets go of the interpreter's lock, so columns can be coded side by side.
        with ThreadPoolExecutor(2) as threads:
            chunks = self._read(wanted, times, threads)
            self.times = {index: chunks.pop(index) for index in times}
            self.coded = dict(zip(chunks, threads.map(_unify, chunks.values()), strict=True))
        self.keep = np.ones(self._starts[-1], bool)

    def _read(
        self, wanted: list[int], times: set[int], threads: ThreadPoolExecutor
    ) -> dict[int, list[pa.Array]]:
        problems = self.problems
        chunks: dict[int, list[pa.Array]] = {index: [] for index in wanted}
        is_time = [index in times for index in wanted]
        for block in self.table.blocks(wanted, problems):
            if not len(block.lines):
                continue
            compacted = threads.map(self._compact, block.columns, wanted, is_time)
            for index, column in zip(wanted, compacted, strict=True):
                chunks[index].append(column)
            for index in times:
                kinds = [_kind_of_time(each) for each in (chunks[index][0], chunks[index][-1])]
                if kinds[0] != kinds[1]:
                    raise InputError(
                        f"{block.file}the column {self.name(index)!r} holds {kinds[1]}, but "
                        f"{self._files[0]}it holds {kinds[0]}. Give them one layout."
                    )
            self._files.append(block.file)
            lines = block.lines
            self._lines.append(lines if isinstance(lines, range) else np.array(lines).data)
            self._starts.append(self._starts[-1] + len(lines))
            if self._starts[-1] > MAX_ROWS:
                raise InputError(
                    f"{problems.source} has over {MAX_ROWS:,} rows, which is the limit. "
                    "Keep a sample of the users."
                )
        if not self._lines and problems.dropped:
            raise InputError(f"{problems.source} has no usable row. {problems.notes()[-1]}")
        if not self._lines:
            raise InputError(f"{problems.source} has no events, only a header. Export it again.")
        return chunks

    def _compact(self, column: pa.Array, index: int, is_time: bool) -> pa.Array:
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        try:
            if pa.types.is_nested(column.type) and index in self._vectors:
                column = pc.binary_join(column.cast(pa.list_(pa.string())), " ")
            if not is_time:
                coded = pc.dictionary_encode(column, null_encoding="encode")
                return pa.DictionaryArray.from_arrays(coded.indices, as_text(coded.dictionary))
            if pa.types.is_timestamp(column.type) or pa.types.is_floating(column.type):
                return column
            if not pa.types.is_integer(column.type):
                column = as_text(column)
        except pa.ArrowException as error:
            raise InputError(
                f"{self.problems.source}: the column {self.name(index)!r} holds {column.type}. "
                "Convert it to text or numbers, or unpack it with --query."
            ) from error
        try:
            return column.cast(pa.int64())
        except pa.ArrowInvalid:
            return as_text(column)

    def name(self, column: int) -> str:
        return self.table.names[column].strip()

    def place(self, row: int, column: int) -> str:
        block = bisect_right(self._starts, row) - 1
        line = self._lines[block][row - self._starts[block]]
        return f"{self._files[block]}{self.table.row_word} {line}, column {self.name(column)!r}"

    def reject(
        self, bad: np.ndarray, column: int, value: Callable[[int], str], reason: str, fix: str = ""
    ) -> None:
        """Stop at, or drop, the rows marked `bad`. `value` gives a row's text."""
        bad = bad & self.keep
        if bad.any():
            row = int(bad.argmax())
            self.problems.reject(self.place(row, column), value(row), reason, fix, int(bad.sum()))
            self.keep &= ~bad
            if not self.keep.any():
                raise InputError(
                    f"{self.problems.source} has no usable row: at {self.place(row, column)}, "
                    f"{value(row)!r} {reason}. Correct it{', or ' + fix if fix else ''}."
                )


def _kind_of_time(column: pa.Array) -> str:
    if not pa.types.is_timestamp(column.type):
        return "text or numbers"
    return "datetimes with a zone" if column.type.tz else "datetimes with no zone"


def as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):  # whole ids that a gap in the column made floats of
        whole = pc.and_(pc.equal(column, pc.floor(column)), pc.less(pc.abs(column), 2.0**53))
        digits = column.cast(pa.int64(), safe=False).cast(pa.string())
        column = pc.if_else(whole, digits, column.cast(pa.string()))
    return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))


def _unify(chunks: list[pa.DictionaryArray]) -> Coded:
    """Number texts in sorted order, so that the order of rows changes no number."""
    merged = pc.dictionary_encode(pa.concat_arrays([chunk.dictionary for chunk in chunks]))
    order = np.asarray(pc.sort_indices(merged.dictionary))
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order))
    ends = np.cumsum([len(chunk.dictionary) for chunk in chunks])
    ranks = np.split(rank[np.asarray(merged.indices)], ends[:-1])
    codes = [own[np.asarray(chunk.indices)] for own, chunk in zip(ranks, chunks, strict=True)]
    return Coded(np.concatenate(codes), merged.dictionary.take(order))
