"""What every file format is reduced to, and the account of rows that cannot be used."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from bench.errors import InputError


@dataclass(frozen=True)
class Block:
    columns: list[pa.Array]
    lines: Sequence[int]
    """Each row's line in the file."""
    file: str = ""
    """Among several, the words that name it before a line's number."""


class Problems:
    """Stops at the first bad row, or with `bad_rows=drop` counts them all."""

    def __init__(self, source: str, drop: bool) -> None:
        self.source = source
        self.drop = drop
        self.empty_rows = 0
        self.file = ""
        self.dropped: Counter[str] = Counter()
        self._first: dict[str, str] = {}
        self._notes: list[str] = []

    def reject(self, place: str, value: object, reason: str, fix: str = "", count: int = 1) -> None:
        shown = repr(value)
        found = f"{self.file}{place}: {shown if len(shown) < 80 else shown[:77] + '...'}"
        if not self.drop:
            others = f" ({count - 1:,} more rows like it)" if count > 1 else ""
            raise InputError(
                f"{self.source}, {found} {reason}{others}. Correct it, {fix}{', ' if fix else ''}"
                "or leave such rows out with --set bad_rows=drop."
            )
        self.dropped[reason] += count
        self._first.setdefault(reason, found)

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.append(text)

    def warn(self, text: str) -> None:
        self.note(f"Warning: {text}")

    def notes(self) -> list[str]:
        empty = [f"Empty rows skipped: {self.empty_rows:,}."] if self.empty_rows else []
        dropped = [
            f"Rows dropped: {count:,}, the first at {self._first[reason]} {reason}."
            for reason, count in self.dropped.items()
        ]
        return self._notes + empty + dropped


class Table(ABC):
    names: list[str]
    """The header. Without one, the publisher's column names, or else the columns' numbers."""
    example: Mapping[str, object]
    """The first row, by the columns' names."""
    row_word = "line"

    @abstractmethod
    def blocks(self, wanted: list[int], problems: Problems) -> Iterator[Block]:
        """The wanted columns, a block of rows at a time."""


def text_block(rows: list[list[str]], lines: list[int], width: int) -> Block:
    columns = zip(*rows, strict=True) if rows else [()] * width
    return Block([pa.array(column, pa.string()) for column in columns], lines)
