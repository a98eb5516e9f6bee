"""User and item ids, which stay text."""

import numpy as np
import pyarrow.compute as pc

from bench.data.reading.columns import NESTED
from bench.data.reading.rows import Coded, Rows
from bench.data.reading.table import NoEvents
from bench.errors import InputError

_FAULTS = {
    "^$": ("is a missing id", "name another column with --columns"),
    "\n": ("is an id that runs over several lines", ""),
    r"(?i)^-?\d([.,]\d+)?e\+\d\d$": (
        "is an id that a spreadsheet or a float column has rounded",
        "export the ids as text or whole numbers",
    ),
    r"""^\{["'].*\}$|^\[(["'{]|\d+,).*\]$""": ("is an object or a list, and no id", NESTED),
}
_PLACEHOLDER = (
    r"(?i)^(#?n/?a|nan|null|none|nil|\\n|\(not set\)|\(null\)|<na>|\[deleted\]|undefined|unknown"
    r"|anon(ymous)?|guest|-|-1|0{8}(-?0{4}){3}-?0{12})$"
)


def read_ids(rows: Rows, column: str, placeholders: str) -> Coded:
    """`placeholders` is the setting `placeholder_ids`."""
    ids = rows.coded[column]
    if ids.matches(r"^[a-z]?\d{1,31}$").all():  # the usual kind, in which nothing can be wrong
        return ids
    for pattern, (reason, fix) in _FAULTS.items():
        if (flagged := ids.matches(pattern)).any():
            rows.reject(ids.where(flagged), column, ids.text, reason, fix)
    for code in np.flatnonzero(ids.matches(_PLACEHOLDER)) if placeholders != "keep" else ():
        found = (ids.codes == code) & rows.keep
        text, count = ids.texts[code].as_py(), found.sum()
        what = f"has the placeholder '{text}' in {count:,} rows"
        if placeholders == "drop":
            rows.keep &= ~found
            rows.problems.note(f"The column {column!r} {what}, which are dropped.")
        # NA is also a pair of initials, and a country.
        elif count > (np.bincount(ids.codes[~found]).max(initial=0) if text == "NA" else 0):
            raise InputError(
                f"{rows.problems.source}: the column {column!r} {what}, which may stand for "
                "many. Leave those rows out with --set placeholder_ids=drop or, if it is a real "
                "id, use --set placeholder_ids=keep."
            )
    if not rows.keep.any():
        raise NoEvents(f"{rows.problems.source} has only placeholder ids. Check --columns.")
    texts = pc.replace_substring_regex(pc.utf8_normalize(ids.texts, "NFC"), r"\pZ", " ")
    if not ids.matches(r"^-?\d+\.\d*[1-9]\d*$").any():  # among 1.1 and 1.2, 1.0 is not 1
        texts = pc.replace_substring_regex(texts, r"^(-?\d+)\.0+$", r"\1")
    return ids if texts.equals(ids.texts) else Coded.of([Coded(ids.codes, texts)])
