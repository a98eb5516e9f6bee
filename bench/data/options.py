"""How a file is to be read."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from bench.errors import InputError, unknown

if TYPE_CHECKING:
    import numpy as np

ROLES = ("user", "item", "time", "label", "category", "utc_offset", "feature", "view")
REPEATABLE = ("label", "feature")
NO_COLUMN = "none"
WITHHELD = "withheld"
"""Stands for a query in what is stored, since only one that a command names may run."""
ANY_NUMBER = 1e38
"""As a label's upper bound, since JSON has no infinity."""

Columns = tuple[tuple[str, str], ...]
"""Pairs of a role and a column's name or number."""


@dataclass(frozen=True)
class ReadOptions:
    columns: Columns = ()
    min_events: int | None = None
    ties: Literal["shuffle", "file"] = "shuffle"
    timezone: str = ""
    date_order: Literal["auto", "dmy", "mdy", "ymd"] = "auto"
    time_unit: Literal["auto", "s", "ms", "us", "ns", "days", "excel"] = "auto"
    rating_scale: Literal["auto", "5", "10"] = "auto"
    bad_rows: Literal["stop", "drop"] = "stop"
    fractions: Literal["keep", "drop"] = "keep"
    placeholder_ids: Literal["stop", "keep", "drop"] = "stop"
    far_times: Literal["stop", "keep"] = "stop"
    rating_zero: Literal["auto", "unrated", "lowest"] = "auto"
    label_window: float = 0.0
    """Seconds after an event within which its label is decided."""
    trusted_features: str = ""
    """Those that are known before the label, however well they predict it; with commas between."""
    query: str = ""


@dataclass(frozen=True)
class LabelRule:
    """A label is 1 where its column's number is from `low` to `high`, or its type `equals`."""

    column: str
    low: float = 1
    high: float = 1
    top: int = 0
    """Of the scale, where the column holds ratings."""
    zero_is_unrated: bool = False
    equals: str | None = None

    def holds(self, values: "np.ndarray") -> "np.ndarray":
        return (values >= self.low) & (values <= min(self.high, ANY_NUMBER))


def parse_columns(text: str) -> Columns:
    """Read `user=a,item=b,label=c,label=d`."""
    pairs: list[tuple[str, str]] = []
    for part in filter(str.strip, re.split(r",(?=\s*\w+\s*=|\s*$)", text)):
        role, equals, column = (piece.strip() for piece in part.partition("="))
        if not equals or not column:
            raise InputError(f"--columns takes role=column pairs, as in user=uid; not {part!r}.")
        role = {"rating": "label", "timestamp": "time"}.get(role.lower(), role.lower())
        if role not in ROLES:
            raise unknown("role in --columns", role, ROLES)
        if role not in REPEATABLE and role in dict(pairs):
            raise InputError(f"--columns names {role} twice. Only label and feature may repeat.")
        pairs.append((role, column))
    return tuple(pairs)
