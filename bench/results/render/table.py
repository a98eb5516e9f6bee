"""One table, written as text, Markdown, CSV or LaTeX. Users' text stays text in each."""

import csv
import io
import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from bench.results.statistics import Estimate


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


def number(value: float | None, style: str = ".4f") -> str:
    return "" if value is None or math.isnan(value) else format(value, style)


def assignments(values: Mapping[str, object], style: str, separator: str) -> str:
    """Like `lr=0.01 depth=2`. `style` is for floats."""
    shown = (f"{k}={v:{style}}" if isinstance(v, float) else f"{k}={v}" for k, v in values.items())
    return separator.join(shown)


def interval(estimate: Estimate | None, style: str) -> str:
    if not estimate or math.isnan(estimate.error):
        return ""
    return "[{}, {}]".format(*(number(end, style) for end in estimate.interval))


def verdict_mark(verdict: str) -> str:
    return verdict if verdict in ("better", "worse") else ""


def gain_text(gain: Estimate | None, verdict: str = "") -> str:
    """Like `+3.42% ± 1.20% better`."""
    if not gain:
        return ""
    reach = number(gain.reach, ".2%")
    parts = number(gain.mean, "+.2%"), reach and f"± {reach}", verdict_mark(verdict)
    return " ".join(filter(None, parts))


_LINE_WIDTH, _CELL_WIDTH, _GAP = 78, 30, 2
"""In digits' widths. A wider cell is wrapped."""
_LINES_PER_PAGE = 48

_MATHS = {
    "↑": "uparrow", "↓": "downarrow", "Δ": "Delta", "±": "pm", "×": "times", "·": "cdot",
    "λ": "lambda", "ω": "omega", "≤": "leq", "≥": "geq",
}  # fmt: skip
_SIGNS = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[*"},  # after a row's end, these would be its arguments
    **{sign: f"${sign}$" for sign in "<>|"},
    **{sign: f"$\\{command}$" for sign, command in _MATHS.items()},
    **{"\\": r"$\backslash$", "~": r"\~{}", "^": r"\^{}", "₀": "$_0$", "−": "$-$"},
    **{"“": "``", "”": "''", '"': "''", "ß": r"\ss{}", "ø": r"\o{}"},
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def latex(table: Table) -> str:
    """One table, or several where the columns are too many for one."""
    comments = [f"% {' '.join(text.split())}" for text in (table.title, *table.notes)]
    columns = zip(table.columns, *table.rows, strict=True)
    widths = [min(_CELL_WIDTH, max(map(_width, cells))) + _GAP for cells in columns]
    keys = list(range(table.keys))  # which every part repeats
    groups = [keys.copy()]
    for column in range(table.keys, len(widths)):
        if groups[-1] != keys and sum(widths[i] for i in (*groups[-1], column)) > _LINE_WIDTH:
            groups.append(keys.copy())
        groups[-1].append(column)
    parts = (_tabular(table.with_columns(columns)) for columns in groups)
    return "\n".join([*comments, "\n\\par\\medskip\n".join(parts), "\\par\\bigskip", ""])


def _tabular(table: Table) -> str:
    """A `longtable` only where it needs several pages, since that cannot stand in a float."""
    align = "".join("lr"[table.is_numeric(column)] for column in range(len(table.columns)))
    head, *body = (" & ".join(map(_cell, row)) + r" \\" for row in (table.columns, *table.rows))
    lines = sum(math.ceil(max(1, *map(_width, row)) / _CELL_WIDTH) for row in table.rows)
    kind, head_end = ("longtable", r"\endhead") if lines > _LINES_PER_PAGE else ("tabular", "")
    opening = rf"\noindent{{\footnotesize\setlength{{\tabcolsep}}{{3pt}}\begin{{{kind}}}{{{align}}}"
    closing = [r"\bottomrule", rf"\end{{{kind}}}}}"]
    return "\n".join([opening, r"\toprule", head, r"\midrule" + head_end, *body, *closing])


def _cell(text: str) -> str:
    if _width(text) <= _CELL_WIDTH:
        return escape(text)
    pieces = re.findall(".{1,3}", text, re.DOTALL)  # a name may have no space to break at
    broken = r"\penalty500{}".join(map(escape, pieces))
    return rf"\parbox[t]{{{_CELL_WIDTH / 2:g}em}}{{\raggedright {broken}\strut}}"


def _width(text: str) -> int:
    """Roughly, in digits: capitals and signs count twice, and a code point in full."""
    spelt = (code if (code := _escaped(letter)).startswith("(U+") else letter for letter in text)
    return sum(len(part) + len(re.findall(r"[^a-ln-vx-z\d .,:()\[\]/_-]", part)) for part in spelt)


def escape(text: str) -> str:
    return "".join(map(_escaped, unicodedata.normalize("NFC", text))).replace("--", "-{}-")


def _escaped(letter: str) -> str:
    if letter in _SIGNS:
        return _SIGNS[letter]
    if letter.isspace():
        return " "
    if letter.isascii() and letter.isprintable():
        return letter
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return f"(U+{ord(letter):04X})"  # pdfLaTeX has no glyph for it, and would stop
