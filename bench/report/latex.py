"""Tables for pdfLaTeX that fit the page of an `article`, with no package but booktabs."""

import re
import unicodedata
from itertools import islice

from bench.report.table import Table

_LINE_POINTS, _CELL_POINTS, _GAP_POINTS = 340.0, 150.0, 6.0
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
    """One `tabular`, or several where the columns or the rows are too many for one."""
    comments = [f"% {' '.join(text.split())}" for text in (table.title, *table.notes)]
    widths = [
        min(_CELL_POINTS, max(map(_points, cells))) + _GAP_POINTS
        for cells in zip(table.columns, *table.rows, strict=True)
    ]
    parts = [
        _tabular(table, columns, rows)
        for columns in _column_groups(widths)
        for rows in _pages(table.rows)
    ]
    return "\n".join([*comments, "\n\\par\\medskip\n".join(parts), "\\par\\bigskip", ""])


def _column_groups(widths: list[float]) -> list[list[int]]:
    """Each begins with the first column, which names the rows."""
    groups = [[0]]
    for column in range(1, len(widths)):
        if sum(widths[each] for each in groups[-1]) + widths[column] > _LINE_POINTS:
            groups.append([0])
        groups[-1].append(column)
    return groups


def _pages(rows: list[list[str]]) -> list[list[list[str]]]:
    pages: list[list[list[str]]] = [[]]
    used = 0
    for row in rows:
        lines = 1 + int(max(map(_points, row)) // _CELL_POINTS * 1.5 + 0.5)
        if used + lines > _LINES_PER_PAGE:
            pages.append([])
            used = 0
        pages[-1].append(row)
        used += lines
    return pages


def _tabular(table: Table, columns: list[int], rows: list[list[str]]) -> str:
    align = "".join("lr"[table.is_numeric(column)] for column in columns)
    head, *body = (
        " & ".join(_cell(row[column]) for column in columns) + r" \\"
        for row in (table.columns, *rows)
    )
    opening = (
        rf"\noindent{{\footnotesize\setlength{{\tabcolsep}}{{3pt}}\begin{{tabular}}{{{align}}}"
    )
    return "\n".join(
        [opening, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}}"]
    )


def _cell(text: str) -> str:
    if _points(text) <= _CELL_POINTS:
        return escape(text)
    letters = iter(text)
    pieces = iter(lambda: "".join(islice(letters, 3)), "")  # a name may have no space to break at
    broken = r"\penalty500{}".join(map(escape, pieces))
    return rf"\parbox[t]{{{_CELL_POINTS:g}pt}}{{\raggedright {broken}\strut}}"


def _points(text: str) -> float:
    """At least its width in 8-point Computer Modern."""
    return sum(map(_letter_points, text))


def _letter_points(letter: str) -> float:
    if _escaped(letter).startswith("(U+"):
        return 45
    if letter.isdigit():
        return 4.3
    if letter in " .,:;[]'-fijlt":
        return 3.4
    return 4.8 if re.fullmatch("[a-z_/()]", letter) and letter not in "mw" else 8.8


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
