"""Dates written as text."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bench.clock import DAY, MICRO

DATE_ORDERS = {"dmy": "day", "mdy": "month", "ymd": "year"}

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]? +)?"
_ZONE = r" *(?P<utc>z|utc|gmt)? *(?:(?P<sign>[+-])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?"
_CLOCK = (
    r"(?:(?:t|,? +(?:at )?)(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)? *(?P<half>am|pm)?" + _ZONE + ")?"
)
_NAME = r"(?P<name>[a-z]{3,9})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_SPELLINGS = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)" + _CLOCK,
    r"(?P<year>\d{4})-(?P<month>\d\d?)-(?P<day>\d\d?)[t ](?P<hour>\d\d?)" + _ZONE,
    r"(?P<first>\d\d?)[-/.](?P<other>\d\d?)[-/.](?P<year>\d{4}|\d\d)" + _CLOCK,
    _WEEKDAY + _DAY + "[ /-]" + _NAME + r",?[ /-](?P<year>\d{4}|\d\d)" + _CLOCK,
    _WEEKDAY + _NAME + " +" + _DAY + r",? (?P<year>\d{4})" + _CLOCK,
    _WEEKDAY + _NAME + " +" + _DAY + _CLOCK + r" (?P<year>\d{4})",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)"
    r"(?:[t ]?(?P<hour>\d\d)(?P<minute>\d\d)?(?P<second>\d\d)?" + _ZONE + ")?",
)
_MONTHS = [
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
]
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, 4, 9)
}


@dataclass(frozen=True)
class Dates:
    micros: np.ndarray
    """`[3, rows]`: each value read in each of `DATE_ORDERS`."""
    valid: np.ndarray
    """`[3, rows]`: whether that reading is a real date."""
    zoned: np.ndarray
    """Whether the value states its UTC offset, which `micros` has then been corrected by."""
    offset: np.ndarray
    """That offset, in seconds."""


def parse_dates(text: pa.Array) -> Dates:
    dates = Dates(
        np.zeros((3, len(text)), np.int64),
        np.zeros((3, len(text)), bool),
        np.zeros(len(text), bool),
        np.zeros(len(text), np.int32),
    )
    for zoned in (False, True):  # Arrow is much faster where every value is plain ISO 8601
        try:
            parsed = text.cast(pa.timestamp("us", "UTC" if zoned else None))
        except pa.ArrowInvalid:
            continue
        dates.micros[:], dates.valid[:], dates.zoned[:] = parsed.cast(pa.int64()), True, zoned
        if zoned:
            ends = pc.dictionary_encode(pc.utf8_slice_codeunits(text, -6))
            offsets = np.array(list(map(_offset_of, ends.dictionary.to_pylist())))
            dates.offset[:] = offsets[ends.indices]
        return dates

    text = pc.replace_substring_regex(pc.utf8_lower(text), r"\pZ", " ")
    rows = np.arange(len(text))
    for spelling in _SPELLINGS:
        parts = pc.extract_regex(text, f"^{spelling}$")
        matched = parts.is_valid().to_numpy(zero_copy_only=False)
        if matched.any():
            found = _assemble(parts.filter(matched))
            dates.micros[:, rows[matched]] = found.micros
            dates.valid[:, rows[matched]] = found.valid
            dates.zoned[rows[matched]] = found.zoned
            dates.offset[rows[matched]] = found.offset
            rows, text = rows[~matched], text.filter(~matched)
    return dates


def _offset_of(end: str) -> int:
    found = re.search(r"([+-])(\d\d):?(\d\d)?$", end)
    return int(f"{found[1]}1") * (int(found[2]) * 3600 + int(found[3] or 0) * 60) if found else 0


def _assemble(parts: pa.StructArray) -> Dates:
    fields = {field.name: parts.field(field.name) for field in parts.type}

    def text(name: str) -> pa.Array:
        return fields.get(name, pa.repeat("", len(parts)))

    def equals(name: str, value: str) -> np.ndarray:
        return np.asarray(pc.equal(text(name), value))

    def number(name: str) -> np.ndarray:
        return np.asarray(pc.utf8_lpad(text(name), 1, "0").cast(pa.int64()))

    year = number("year")
    short = np.asarray(pc.utf8_length(text("year"))) == 2
    if "first" in fields:
        first, other = number("first"), number("other")
        day = np.stack([first, other, year * short])  # day 0 is no date
        month, year = np.stack([other, first, other]), np.stack([year, year, first])
    elif "name" in fields:
        index = pc.index_in(text("name"), pa.array(list(_MONTH_NUMBERS))).fill_null(-1)
        day, month = number("day"), np.array([*_MONTH_NUMBERS.values(), 0])[np.asarray(index)]
    else:
        day, month = number("day"), number("month")

    year = year + short * np.where(year < 69, 2000, 1900)

    hour, minute, second = number("hour"), number("minute"), number("second")
    twelve_hour = ~equals("half", "")
    valid = (hour <= np.where(twelve_hour, 12, 23)) & (minute < 60) & (second <= 60)
    hour = np.where(twelve_hour, hour % 12 + 12 * equals("half", "pm"), hour)
    offset = number("zone_hour") * 60 + number("zone_minute")
    valid = valid & (offset <= 14 * 60) & (month >= 1) & (month <= 12) & (day >= 1)
    offset = np.where(equals("sign", "-"), -offset, offset)

    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first_day, next_first_day = (
        (months + n).astype("datetime64[D]").view(np.int64) for n in (0, 1)
    )
    valid = valid & (first_day + day <= next_first_day)
    seconds = (first_day + day - 1) * DAY + (hour * 60 + minute - offset) * 60 + second
    fraction = np.asarray(pc.utf8_rpad(text("fraction"), 6, "0").cast(pa.int64()))
    zoned = ~(equals("utc", "") & equals("sign", ""))
    return Dates(seconds * MICRO + fraction, valid, zoned, offset * 60)
