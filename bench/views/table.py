"""Tables as plain text, Markdown or CSV. A user's text never becomes markup or a formula."""

import csv
import io
import math
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Table:
    """A table for people. Its cells are text, and its notes are shown under it."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    keys: int = 1
    """The number of leading columns that are needed to tell the rows apart."""

    def is_numeric(self, column: int) -> bool:
        """Return whether a column has values, and each starts like a number or an interval."""
        cells = [row[column] for row in self.rows if row[column] not in ("", "undefined")]
        return bool(cells) and all(re.match(r"[-+<\[]?[-+]?\d", cell) for cell in cells)

    def without_empty_columns(self) -> "Table":
        """Return a copy without the columns whose cells are all empty. Key columns stay."""
        others = range(self.keys, len(self.columns))
        filled = [i for i in others if any(row[i] for row in self.rows)]
        return self.with_columns([*range(self.keys), *filled])

    def without(self, heading: str) -> "Table":
        """Return a copy without the column that has this heading."""
        return self.with_columns([i for i, title in enumerate(self.columns) if title != heading])

    def with_columns(self, used: list[int]) -> "Table":
        """Return a copy that has only the columns with these indices, in this order."""
        rows = [[row[i] for i in used] for row in self.rows]
        return replace(self, columns=[self.columns[i] for i in used], rows=rows)

    def grid(self, escape: Callable[[str], str] = str) -> str:
        """Return the headings and rows as a Markdown table that also lines up as plain text.

        `escape` is applied to every cell. Numeric columns are aligned to the right.
        """
        cells = [[escape(cell) for cell in row] for row in (self.columns, *self.rows)]
        widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
        columns = []
        for index, width in enumerate(widths):
            if self.is_numeric(index):
                column = [row[index].rjust(width) for row in cells]
                rule = "-" * (width - 1) + ":"
            else:
                column = [row[index].ljust(width) for row in cells]
                rule = "-" * width
            column.insert(1, rule)
            columns.append(column)
        line_count = len(cells) + 1
        lines = (" | ".join([column[line] for column in columns]) for line in range(line_count))
        return "\n".join(f"| {line} |" for line in lines)

    def text(self) -> str:
        """Return the title, the rows and the wrapped notes as plain text for the terminal."""
        wrapper = textwrap.TextWrapper(100, initial_indent="- ", subsequent_indent="  ")
        lines = [self.title, "", self.grid()]
        if self.notes:
            lines.append("")
            lines += [wrapper.fill(note) for note in self.notes]
        return "\n".join(lines) + "\n"

    def markdown(self) -> str:
        """Return the title, the rows and the notes as a Markdown section."""
        notes = "\n".join(f"- {escape_markdown(note)}" for note in self.notes)
        parts = f"## {escape_markdown(self.title)}", self.grid(escape_markdown), notes
        return "\n\n".join(filter(None, parts)) + "\n"


def escape_markdown(text: str) -> str:
    """Return a text on one line, with Markdown's special characters escaped."""
    # An underscore between two letters or digits has no meaning in Markdown, and stays as it is.
    text = re.sub(r"[\\`*|<&~$]|\](?=\()|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return text.replace("\n", " ")


def csv_text(
    columns: Sequence[str], rows: Iterable[Mapping[str, object]], with_header: bool = True
) -> str:
    """Return the rows as CSV text with these columns. A missing value or a NaN is left empty."""
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    if with_header:
        writer.writerow(columns)
    writer.writerows([_csv_cell(row.get(column)) for column in columns] for row in rows)
    return stream.getvalue()


def _csv_cell(value: object) -> object:
    """Return a value that is safe to write to CSV: None for NaN, and text that is no formula."""
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return "'" + value  # or a spreadsheet would run it as a formula
    return value
