"""The time column, as microseconds since 1970 in UTC."""

from collections.abc import Callable
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bench.clock import DAY, MICRO
from bench.data.options import ReadOptions
from bench.data.reading.dates import DATE_ORDERS, parse_dates
from bench.data.reading.rows import Rows, as_text
from bench.data.reading.time_advice import for_small_numbers, for_time_of_day
from bench.errors import InputError

_EARLIEST, _LATEST = 365 * DAY * MICRO, 4_102_444_800 * MICRO  # 1971 and 2100
_NUMBER = r"^[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?$"
_ROUNDED = r"^\d[.,]\d{1,5}E\+"
_UNITS = {  # name, microseconds, and the Unix time of 0
    "s": ("seconds since 1970", MICRO, 0),
    "ms": ("milliseconds since 1970", 1000, 0),
    "us": ("microseconds since 1970", 1, 0),
    "ns": ("nanoseconds since 1970", 1, 0),
    "days": ("days since 1970", DAY * MICRO, 0),
    "excel": ("spreadsheet serial days", DAY * MICRO, -25569 * DAY * MICRO),
}
_QUARTER_HOUR = 900 * MICRO
_CHUNK = 1 << 20
_SAMPLE = 1000
_STRAY_SHARE = 0.05

Parsed = tuple[np.ndarray, np.ndarray]
"""Microseconds, and whether each is a wall-clock reading with no zone."""


class TimeColumn:
    def __init__(self, rows: Rows, columns: list[int], is_named: bool) -> None:
        """`is_named` says that the user has asked for these very columns."""
        self.rows = rows
        self.column = columns[0]
        self.chunks, *others = (rows.times.pop(column) for column in columns)
        self._offsets: np.ndarray | None = None
        if len(others) > 1:
            self.chunks = [_from_parts(parts) for parts in zip(self.chunks, *others, strict=True)]
        elif others and _share(others[0], r"^\d\d?:\d\d") > 0.5:
            pairs = zip(map(_dates_as_text, self.chunks), map(as_text, others[0]), strict=True)
            self.chunks = [pc.binary_join_element_wise(d, c, " ") for d, c in pairs]
        elif others:
            self._take_whole_times(columns[1], others[0], is_named)

    def _take_whole_times(self, column: int, chunks: list[pa.Array], is_named: bool) -> None:
        """The second column is no time of day. It may stand alone, if the dates agree."""
        date = self.rows.name(self.column)
        dates = parse_dates(_dates_as_text(self.chunks[0][:_SAMPLE]))
        self.column, self.chunks = column, chunks
        own, values = parse_dates(as_text(chunks[0][:_SAMPLE])), np.zeros(0)
        if _share(chunks, _NUMBER) > 0.5:
            values = self._each(_to_numbers)
            is_whole = bool(values.max() > DAY * 1000)
        else:
            apart = np.abs(own.micros - dates.micros).min(0) if is_named else 0
            is_whole = bool(np.median(apart) < 2 * DAY * MICRO)
        if not is_whole:
            raise self._stop(0, for_time_of_day(date, self.rows.name(column), values))
        whole = self.rows.name(column)
        self.rows.problems.note(f"{whole!r} is a whole time, so {date!r} is not used.")

    def text(self, row: int) -> str:
        for chunk in self.chunks:
            if row < len(chunk):
                return str(as_text(chunk[row : row + 1])[0].as_py())
            row -= len(chunk)
        raise IndexError(row)

    def blank(self) -> np.ndarray:
        def is_blank(chunk: pa.Array) -> pa.Array:
            if _is_text(chunk):
                return pc.match_substring_regex(chunk, r"^\s*$")
            return chunk.is_null(nan_is_null=True)

        return self._each(is_blank)

    def parse(
        self, options: ReadOptions, utc_offset: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The times, and any UTC offsets that they are written with. `utc_offset` is each row's
        own, where the file has a column for it."""
        self._reject(self.blank(), "is a missing time")
        if pa.types.is_timestamp(self.chunks[0].type):
            micros = self._each(_timestamp_micros)
            naive = np.full(len(micros), self.chunks[0].type.tz is None)
            zone = self.chunks[0].type.tz
            if zone not in (None, "UTC", "+00:00") and not options.timezone:
                self.rows.problems.warn(
                    f"Times are in {zone}, but phases in UTC. For local ones, use --set timezone."
                )
        elif _share(self.chunks, _NUMBER) > 0.5 and not self._looks_like_dates(options):
            micros, naive = self._numbers(options)
        else:
            micros, naive = self._dates(options)
        earliest = _EARLIEST if options.time_unit == "auto" else 0
        outside = (micros < earliest) | (micros >= _LATEST)
        self._reject(outside, f"is not a time between {1971 if earliest else 1970} and 2100")
        self._find_strays(micros)
        naive &= self.rows.keep
        if options.timezone and naive.any():
            micros[naive] = self._from_wall_clock(micros[naive], ZoneInfo(options.timezone))
        elif utc_offset is not None and naive.any():
            is_local = "local" in self.rows.name(self.column).casefold()
            micros -= (naive & is_local) * utc_offset.astype(np.int64) * MICRO
            zone = "local time" if is_local else "UTC"
            self.rows.problems.note(f"Dates with no zone are in {zone}.")
        elif naive.any() and not naive[self.rows.keep].all():
            fix = "say which zone it is in with --set timezone=UTC (or Europe/Paris, ...)"
            self._reject(naive, "has no UTC offset, though other times have", fix)
        has_offsets = self._offsets is not None and self._offsets[self.rows.keep].any()
        return micros, self._offsets if has_offsets else None

    def _find_strays(self, micros: np.ndarray) -> None:
        """A few times far from all the rest stretch the span that encodings are scaled by."""
        every = slice(None, None, 1 + len(micros) // 10**6)
        sample = micros[every][self.rows.keep[every]]
        if not len(sample):
            return
        low, high = np.quantile(sample, [_STRAY_SHARE, 1 - _STRAY_SHARE], method="nearest")
        reach = max(10 * (high - low), 365 * DAY * MICRO)
        stray = ((micros < low - reach) | (micros > high + reach)) & self.rows.keep
        if self.rows.problems.drop:
            self._reject(stray, "is far from the other times")
        elif stray.any():
            row = int(stray.argmax())
            self.rows.problems.warn(
                f"Times far from all the others: {stray.sum():,}, the first at "
                f"{self.rows.place(row, self.column)}: {self.text(row)!r}. "
                "Drop them with --set bad_rows=drop."
            )

    def _each(self, function: Callable[[pa.Array], pa.Array]) -> np.ndarray:
        return np.concatenate([np.asarray(function(chunk)) for chunk in self.chunks])

    def _reject(self, bad: np.ndarray, reason: str, fix: str = "") -> None:
        self.rows.reject(bad, self.column, self.text, reason, fix)

    def _stop(self, row: int, message: str) -> InputError:
        place = self.rows.place(row, self.column)
        return InputError(f"{self.rows.problems.source}, {place}: {self.text(row)!r} {message}")

    def _looks_like_dates(self, options: ReadOptions) -> bool:
        """20220425 and 20220425183000 are dates, though they pass for numbers."""
        compact = r"^(19[7-9]\d|20\d\d)(0\d|1[0-2])[0-3]\d([0-2]\d([0-5]\d){0,2})?$"
        return options.time_unit == "auto" and _share(self.chunks, compact) > 0.9

    def _numbers(self, options: ReadOptions) -> Parsed:
        values = self._each(_to_numbers)
        if any(map(_is_text, self.chunks)):
            is_number = self._each(lambda chunk: pc.match_substring_regex(as_text(chunk), _NUMBER))
            self._reject(~is_number, "is not a number, as the other times are")
            is_rounded = self._each(lambda c: pc.match_substring_regex(as_text(c), _ROUNDED))
            fix = "export it with all its digits"
            self._reject(is_rounded, "is a time that a spreadsheet has rounded", fix)
        unit = options.time_unit
        if unit == "auto":  # the median, so that no stray value decides
            kept = values if self.rows.keep.all() else values[self.rows.keep]
            usual = np.median(kept[:: 1 + len(values) // 10**6])
            if usual < _EARLIEST / MICRO:
                advice = for_small_numbers(self.rows.name(self.column), values[self.rows.keep])
                raise self._stop(int(self.rows.keep.argmax()), advice)
            unit = "s" if usual < 1e11 else "ms" if usual < 1e14 else "us" if usual < 1e17 else "ns"
        name, factor, origin = _UNITS[unit]
        self.rows.problems.note(f"Times are {name}.")
        if unit == "ns":
            values //= 1000
        limit = (_LATEST - origin) // factor + 1
        if values.dtype.kind == "f":
            # A serial day with the usual five or more decimals is good to the second, no finer.
            step = MICRO if factor > MICRO else 1
            values = np.nan_to_num(values, nan=-1).clip(-1, limit)
            micros = np.rint(values * (factor // step)).astype(np.int64) * step
        else:
            micros = np.multiply(values.clip(-1, limit, out=values), factor, out=values)
        micros += origin
        return micros, np.full(len(micros), unit == "excel")

    def _dates(self, options: ReadOptions) -> Parsed:
        micros, valid, zoned, shifts, offsets = [], [], [], [], []
        for chunk in self.chunks:
            for start in range(0, len(chunk), _CHUNK):
                dates = parse_dates(as_text(chunk[start : start + _CHUNK]))
                micros.append(dates.micros[0].copy())
                shifts.append(((dates.micros[1:] - dates.micros[0]) // (DAY * MICRO)).astype("i4"))
                valid.append(dates.valid)
                zoned.append(dates.zoned)
                offsets.append(dates.offset)
        self._offsets = np.concatenate(offsets)
        readable, days_later = np.concatenate(valid, axis=1), np.concatenate(shifts, axis=1)
        if options.date_order == "auto":
            order = self._date_order(readable & self.rows.keep, np.any(days_later, axis=0))
        else:
            order = list(DATE_ORDERS).index(options.date_order)
        reason = "is not a date and time in a known spelling, such as 2024-01-31 18:30:00"
        self._reject(~readable[order], reason)
        times = np.concatenate(micros)
        if order:
            times += days_later[order - 1].astype(np.int64) * (DAY * MICRO)
        return times, ~np.concatenate(zoned)

    def _date_order(self, valid: np.ndarray, differs: np.ndarray) -> int:
        """The one order that nearly every date fits. A few stray values decide nothing."""
        open_rows = valid.any(axis=0) & differs
        if not open_rows.any():
            return 0
        misfits = (~valid & open_rows).sum(axis=1)
        fitting = np.flatnonzero(misfits <= _STRAY_SHARE * open_rows.sum())
        firsts, fix = list(DATE_ORDERS.values()), "Choose with --set date_order=dmy, mdy or ymd."
        if len(fitting) == 1:
            self.rows.problems.note(f"Dates have the {firsts[fitting[0]]} first.")
            return int(fitting[0])
        if len(fitting):
            row = int((valid[fitting].all(axis=0) & differs).argmax())
            choices = " or ".join(firsts[order] for order in fitting)
            raise self._stop(row, f"could have {choices} first. {fix}")
        usual = int(misfits.argmin())
        row = int((open_rows & ~valid[usual]).argmax())
        other = int(valid[:, row].argmax())
        rival = self.text(int((valid[usual] & ~valid[other]).argmax()))
        message = f"has the {firsts[other]} first, but {rival!r} has the {firsts[usual]} first."
        raise self._stop(row, f"{message} {fix}")

    def _from_wall_clock(self, micros: np.ndarray, zone: ZoneInfo) -> np.ndarray:
        codes, quarters = pd.factorize(micros // _QUARTER_HOUR)
        starts = pd.to_datetime(quarters * 900, unit="s").to_pydatetime()
        first, second = (
            np.array([_offset(zone, start.replace(fold=fold)) for start in starts])
            for fold in (0, 1)
        )
        if unclear := int((first != second)[codes].sum()):
            self.rows.problems.note(
                f"Times in an hour that daylight saving repeats or skips: {unclear:,}, "
                "read with the offset before the change."
            )
        utc: np.ndarray = micros - first[codes] * MICRO
        return utc


def utc_offsets(micros: np.ndarray, timezone: str) -> np.ndarray:
    """Seconds that local time is ahead of UTC at each moment, daylight saving included."""
    codes, quarters = pd.factorize(micros // _QUARTER_HOUR)
    utc = pd.to_datetime(quarters * 900, unit="s")
    local = utc.tz_localize("UTC").tz_convert(ZoneInfo(timezone)).tz_localize(None)
    offsets: np.ndarray = (local - utc).total_seconds().to_numpy(np.int32)[codes]
    return offsets


def _offset(zone: ZoneInfo, wall_clock: datetime) -> int:
    return int((zone.utcoffset(wall_clock) or timedelta()).total_seconds())


def _is_text(chunk: pa.Array) -> bool:
    return bool(pa.types.is_string(chunk.type))


def _share(chunks: list[pa.Array], pattern: str) -> float:
    """The share of a spread-out sample of the filled values that match."""
    sample = pa.concat_arrays([as_text(chunk[:: 1 + len(chunk) // 1000]) for chunk in chunks])
    filled = sample.filter(pc.not_equal(sample, ""))
    return float(np.asarray(pc.match_substring_regex(filled, pattern)).sum() / max(1, len(filled)))


def _from_parts(parts: tuple[pa.Array, ...]) -> pa.Array:
    """A year, a month and a day, and perhaps the hour, minute and second."""
    text = as_text(parts[0])
    for part, separator in zip(parts[1:], "-- ::", strict=False):
        text = pc.binary_join_element_wise(text, pc.utf8_lpad(as_text(part), 2, "0"), separator)
    return text


def _dates_as_text(chunk: pa.Array) -> pa.Array:
    return as_text(chunk.cast(pa.date32()) if pa.types.is_timestamp(chunk.type) else chunk)


def _timestamp_micros(chunk: pa.Array) -> pa.Array:
    return chunk.cast(pa.timestamp("us", chunk.type.tz), safe=False).cast(pa.int64()).fill_null(0)


def _to_numbers(chunk: pa.Array) -> pa.Array:
    if chunk.type == pa.float32():
        raise InputError(
            "The time column is float32, which rounds today's times to 128 seconds. "
            "Export it as int64 or float64."
        )
    if _is_text(chunk):
        chunk = pc.if_else(pc.match_substring_regex(chunk, _NUMBER), chunk, "0")
        try:
            return chunk.cast(pa.int64())
        except pa.ArrowInvalid:
            return pc.replace_substring(chunk, ",", ".").cast(pa.float64())
    return chunk.fill_null(0)
