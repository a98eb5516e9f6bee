"""Parsing dates that are written as text.

A log has few distinct days, so the time of day is split off, and pandas parses each day only once.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bench.clock import MICRO

DATE_ORDERS = {"dmy": r"\2/\1/\3", "mdy": r"\1/\2/\3", "ymd": r"\2/\3/\1"}
"""For each order of day, month and year, the regex replacement that puts the month first."""
NO_ZONE = np.iinfo(np.int32).min
"""The value that stands for the UTC offset of a time that states none."""

_AMBIGUOUS_DATE = r"^(\d\d?)[-/.](\d\d?)[-/.](\d+)$"
_WHOLE_DAY = r"^\d{8}$|^\d+([-/.]\d+){2}$|^(?=.*[a-z]{3})[a-z .,/-]*\d+[a-z .,/-]+\d+$"
_NO_COLONS = r"^(\d{8}|\d{4}-\d\d-\d\d)[t ]?(\d\d)(\d\d)?(\d\d)?($|[z+. -])"
_TIME_OF_DAY = (
    r"(?:t|,? +(?:at )?)(?P<hour>\d\d?):(?P<minute>\d\d|):?(?P<second>\d\d|)"
    r"(?:[.,](?P<fraction>\d{1,6})\d*)? *(?P<half>[ap]m|) *(?P<utc>z|utc|gmt|) *"
    r"(?:(?P<sign>[+-])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d|))?"
)


@dataclass(frozen=True)
class Dates:
    """A column of dates in text, each split into its day, its time of day and its UTC offset."""

    days: pa.DictionaryArray
    """The text of each day, not yet parsed. It is empty where the time of day is invalid."""
    clock: np.ndarray
    """The time of day, in microseconds since midnight."""
    offset: np.ndarray
    """The UTC offset that the text states, in seconds, or `NO_ZONE` if it states none."""

    @classmethod
    def of(cls, text: pa.Array) -> "Dates":
        """Split each text, such as `Jan 31, 2024 6:30 PM +01:00`, into day, time and offset."""
        text = pc.replace_substring_regex(pc.utf8_lower(text), r"\pZ", " ")
        text = pc.replace_substring_regex(text, _NO_COLONS, r"\1 \2:\3:\4\5")
        parts = pc.extract_regex(text, rf"(?s)^(?P<day>.*?)(?:{_TIME_OF_DAY}(?P<year> \d{{4}}|))?$")

        def number(name: str) -> np.ndarray:
            return np.asarray(pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.int64()))

        def equals(name: str, value: str) -> np.ndarray:
            return np.asarray(pc.equal(parts.field(name), value))

        hour, minute, second = number("hour"), number("minute"), number("second")
        offset = 60 * number("zone_hour") + number("zone_minute")
        is_valid = (hour <= np.where(equals("half", ""), 23, 12)) & (minute < 60) & (second <= 60)
        is_valid &= offset <= 14 * 60
        hour = np.where(equals("half", ""), hour, hour % 12 + 12 * equals("half", "pm"))
        fraction = np.asarray(pc.utf8_rpad(parts.field("fraction"), 6, "0").cast(pa.int64()))
        offset *= np.where(equals("sign", "-"), -60, 60)
        day = pc.binary_join_element_wise(parts.field("day"), parts.field("year"), "")
        return cls(
            days=pc.dictionary_encode(pc.if_else(is_valid, day, "")),
            clock=((hour * 60 + minute) * 60 + second) * MICRO + fraction,
            offset=np.where(equals("utc", "") & equals("sign", ""), NO_ZONE, offset).astype(
                np.int32
            ),
        )


def midnights(days: pa.Array, order: str) -> np.ndarray:
    """Parse days in text to `datetime64[us]` at midnight, with NaT for an invalid day.

    `order` is "dmy", "mdy" or "ymd", and says how to read a date like 03/04/24.
    """
    written = pd.Series(days.to_pylist(), dtype=object)
    text = written.str.replace(_AMBIGUOUS_DATE, DATE_ORDERS[order], regex=True)
    with warnings.catch_warnings(action="ignore"):
        whole = text.where(text.str.match(_WHOLE_DAY))
        parsed = pd.to_datetime(whole, format="mixed", errors="coerce", utc=True)
    # pandas swaps a month and a day that do not fit.
    month, day = text.str.extract(r"^(\d+)/(\d+)/").astype(float).to_numpy().T
    fits = ~written.str.match(_AMBIGUOUS_DATE) | (
        (parsed.dt.month == month) & (parsed.dt.day == day)
    )
    return np.asarray(parsed.where(fits).dt.tz_localize(None).to_numpy("datetime64[us]"))
