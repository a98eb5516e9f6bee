"""What every input becomes: blocks of Arrow columns, and an account of the rows left out."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bench.errors import InputError


class NoEvents(InputError):
    """A fault in a log, and none in a history."""


@dataclass(frozen=True)
class RowBlock:
    columns: dict[str, pa.Array]
    lines: Sequence[int]
    place: str = "row"
    """The words before a row's number in a message."""


@dataclass(frozen=True)
class InputTable:
    names: list[str]
    blocks: Callable[[list[str]], Iterator[RowBlock]]


def distinct(names: list[str]) -> list[str]:
    """A name that repeats gets its column's number."""
    counts = Counter(names)
    return [f"{name} #{n}" if counts[name] > 1 else name for n, name in enumerate(names, 1)]


def as_text(column: pa.Array) -> pa.Array:
    """Each value as a CSV file would have it, with nothing for a missing one."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return as_text(column.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType):  # such as a UUID
        return pa.array(["" if value is None else str(value) for value in column.to_pylist()])
    if hasattr(kind, "value_field"):  # a list
        ends = np.append(0, pc.list_value_length(column).fill_null(0)).cumsum()
        inner = pc.binary_join(pa.ListArray.from_arrays(ends, as_text(column.flatten())), '", "')
        return pc.replace_substring_regex(inner, "(?s)^(.+)$", r'["\1"]')
    if pa.types.is_nested(kind):
        return pc.if_else(column.is_null(), "", '{"…"}')
    text = column.cast(pa.string())
    if pa.types.is_floating(kind):
        values, limits = np.asarray(column), np.finfo(kind.to_pandas_dtype())
        digits = column.cast(pa.int64(), safe=False).cast(pa.string())
        text = pc.if_else(np.isnan(values), "", pc.if_else(values.round() == values, digits, text))
        # Beyond 2^24 or 2^53 a float has lost digits, which an exponent gives away.
        is_large = np.abs(values) >= 2.0 ** (limits.nmant + 1)
        large = [f"{value:.{limits.precision}E}" for value in values[is_large]]
        text = pc.replace_with_mask(text, is_large, pa.array(large, pa.string()))
    return pc.utf8_trim_whitespace(text.fill_null(""))


class Problems:
    """Stops at the first bad row, or with `bad_rows=drop` counts them all."""

    def __init__(self, source: str, drop: bool) -> None:
        self.source, self.drop, self.empty_rows = source, drop, 0
        self.file = ""
        """Among several, the words that name the one being read."""
        self.dropped: Counter[str] = Counter()
        self._first: dict[str, str] = {}
        self._notes: list[str] = []
        self.note = self._notes.append

    def reject(self, place: str, value: str, reason: str, fix: str, count: int, of: int) -> None:
        """`count` of so many rows are bad. Where that is a large share, the reading is at fault."""
        found = f"{self.file}{place}: {value[:77] + '...' * (len(value) > 77)!r} {reason}"
        if not self.drop or count == of:
            others = f" ({count - 1:,} more rows like it)" if count > 1 else ""
            can_drop = count < of and count <= max(2, of // 10)
            drop = "leave such rows out with --set bad_rows=drop" if can_drop else ""
            advice = ", or ".join(filter(None, ["Correct it", fix, drop]))
            raise InputError(f"{self.source}, {found}{others}. {advice}.")
        self.dropped[reason] += count
        self._first.setdefault(reason, found)

    def notes(self) -> list[str]:
        empty = [f"Empty rows skipped: {self.empty_rows:,}."] if self.empty_rows else []
        counts = self.dropped.items()
        dropped = [f"Rows dropped: {n:,}, the first at {self._first[why]}." for why, n in counts]
        return [*dict.fromkeys(self._notes), *empty, *dropped]
