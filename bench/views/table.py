"""One table, written as text, Markdown or CSV. Users' text stays text in each."""

import csv
import io
import math
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    keys: int = 1
    """How many of the first columns it takes to tell the rows apart."""

    def is_numeric(self, column: int) -> bool:
        cells = [row[column] for row in self.rows if row[column] not in ("", "undefined")]
        return bool(cells) and all(re.match(r"[-+<\[]?[-+]?\d", cell) for cell in cells)

    def without_empty_columns(self) -> "Table":
        filled = [i for i in range(len(self.columns)) if any(row[i] for row in self.rows)]
        return self.with_columns(filled)

    def without(self, heading: str) -> "Table":
        return self.with_columns([i for i, title in enumerate(self.columns) if title != heading])

    def with_columns(self, used: list[int]) -> "Table":
        rows = [[row[i] for i in used] for row in self.rows]
        return replace(self, columns=[self.columns[i] for i in used], rows=rows)

    def grid(self, escape: Callable[[str], str] = str) -> str:
        """A Markdown table whose columns also line up as plain text."""
        cells = [[escape(cell) for cell in row] for row in (self.columns, *self.rows)]
        widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
        right = [self.is_numeric(column) for column in range(len(widths))]
        cells.insert(1, ["-" * (w - r) + ":" * r for w, r in zip(widths, right, strict=True)])
        padded = (
            (c.rjust(w) if r else c.ljust(w) for c, w, r in zip(row, widths, right, strict=True))
            for row in cells
        )
        return "\n".join(f"| {' | '.join(row)} |" for row in padded)

    def text(self) -> str:
        wrapper = textwrap.TextWrapper(100, initial_indent="- ", subsequent_indent="  ")
        notes = map(wrapper.fill, self.notes)
        return "\n".join([self.title, "", self.grid(), *[""] * bool(self.notes), *notes]) + "\n"

    def markdown(self) -> str:
        notes = "\n".join(f"- {escape_markdown(note)}" for note in self.notes)
        parts = f"## {escape_markdown(self.title)}", self.grid(escape_markdown), notes
        return "\n\n".join(filter(None, parts)) + "\n"


def escape_markdown(text: str) -> str:
    text = re.sub(r"[\\`*|<&~$]|\](?=\()|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return " ".join(text.split("\n"))


def csv_text(
    columns: Sequence[str], rows: Iterable[Mapping[str, object]], with_header: bool = True
) -> str:
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    if with_header:
        writer.writerow(columns)
    writer.writerows([_csv_cell(row.get(column)) for column in columns] for row in rows)
    return stream.getvalue()


def _csv_cell(value: object) -> object:
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return "'" + value  # or a spreadsheet would run it as a formula
    return value
