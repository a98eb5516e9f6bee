"""A table as LaTeX that pdfLaTeX compiles, whatever text it holds."""

import math
import re
import unicodedata

from bench.views.table import Table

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
