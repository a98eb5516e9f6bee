"""The options that say how a log is read, and the parser of `--columns`."""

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
"""The text that is stored in place of a query, since only a query given to a command may run."""
ANY_NUMBER = 1e38
"""The upper bound of a label that has only a threshold. JSON cannot store infinity."""

Columns = tuple[tuple[str, str], ...]
"""Pairs of a role and a column's name or number."""


@dataclass(frozen=True)
class ReadOptions:
    """The options that decide how a source's rows become events. docs/data.md describes them."""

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
    """The number of seconds after an event within which its label is decided."""
    trusted_features: str = ""
    """The features that the leak check skips, with commas between their names.

    The user confirms that they are known before the label, however well they predict it.
    """
    query: str = ""


@dataclass(frozen=True)
class LabelRule:
    """The rule that derives a binary label from a column.

    The label is 1 where the column's number is from `low` to `high`, both included. If `equals` is
    set, the label is 1 where the column has that text instead.
    """

    column: str
    low: float = 1
    high: float = 1
    top: int = 0
    """The highest rating of the scale, or 0 if the column does not hold ratings."""
    zero_is_unrated: bool = False
    equals: str | None = None

    def holds(self, values: "np.ndarray") -> "np.ndarray":
        """Return whether each value is from `low` to `high`. A NaN gives False."""
        return (values >= self.low) & (values <= min(self.high, ANY_NUMBER))


def parse_columns(text: str) -> Columns:
    """Parse the value of `--columns`, such as `user=a,label=c`, into (role, column) pairs."""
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
