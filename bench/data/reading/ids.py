"""User and item ids, which stay text."""

import numpy as np
import pyarrow.compute as pc

from bench.data.options import ReadOptions
from bench.data.reading.rows import Coded, Rows

_FAULTS = {
    "^$": "is a missing id",
    "\n": "is an id that runs over several lines",
    r"^\d[.,]\d{1,5}E\+\d\d$": "is an id that a spreadsheet has rounded",
    r"^-?\d\.\d+e\+\d\d$": "is an id that a float column has rounded",
    r"""^\{["'].*\}$|^\[(["'{]|\d+,).*\]$""": "is an object or a list, and no id",
}
_PLACEHOLDER = (
    r"(?i)^(n/?a|nan|null|none|nil|\\n|\(not set\)|\(null\)|<na>|undefined|unknown|anonymous|-|-1)$"
)


def read_ids(rows: Rows, column: int, options: ReadOptions) -> Coded:
    ids, name = rows.coded[column], rows.name(column)
    for pattern, reason in _FAULTS.items():
        flagged = np.asarray(pc.match_substring_regex(ids.texts, pattern))
        if flagged.any():
            rows.reject(ids.where(flagged), column, ids.text, reason)
    for code in np.flatnonzero(pc.match_substring_regex(ids.texts, _PLACEHOLDER)):
        found = (ids.codes == code) & rows.keep
        text, count = ids.texts[code].as_py(), found.sum()
        what = f"The column {name!r} has the placeholder '{text}' in {count:,} rows"
        if options.placeholder_ids == "drop":
            rows.keep &= ~found
            rows.problems.note(f"{what}, which are dropped.")
        else:
            rows.problems.warn(
                f"{what}, read as one id. Drop them with --set placeholder_ids=drop."
            )
    if pc.all(pc.match_substring_regex(ids.texts, r"^(\d+\.0)?$")).as_py():
        rows.problems.note(f"Every {name!r} ends in .0, which is left off.")
        return Coded(ids.codes, pc.replace_substring(ids.texts, ".0", ""))
    twins = pc.replace_substring(
        ids.texts.filter(pc.match_substring_regex(ids.texts, r"^\d+\.0$")), ".0", ""
    )
    if twins := twins.filter(pc.is_in(twins, ids.texts)).to_pylist():
        rows.problems.warn(
            f"The column {name!r} has both {twins[0]} and {twins[0]}.0, read as two ids "
            f"({len(twins):,} such pairs). If they are one, export the column as text."
        )
    return ids
