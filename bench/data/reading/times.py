"""The time column, as microseconds since 1970 in UTC."""

from collections.abc import Callable
from contextlib import suppress
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bench.clock import DAY, MICRO
from bench.data.options import ReadOptions
from bench.data.reading.dates import DATE_ORDERS, NO_ZONE, Dates, midnights
from bench.data.reading.rows import Coded, Rows
from bench.data.reading.table import as_text
from bench.errors import InputError

_EARLIEST, _LATEST = 365 * DAY * MICRO, 4_102_444_800 * MICRO  # 1971 and 2100
_NUMBER = r"^[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?$"
_COMPACT_DATE = r"^(19[7-9]\d|20\d\d)(0\d|1[0-2])[0-3]\d([0-2]\d([0-5]\d){0,2})?$"
_UNITS = {"s": MICRO, "ms": 1000, "us": 1, "ns": 1e-3, "days": DAY * MICRO, "excel": DAY * MICRO}
_UNIT_BOUNDS, _SERIAL_DAY_OF_1970 = (1e10, 1e13, 1e16), 25_569
_FIRST = {"dmy": "day", "mdy": "month", "ymd": "year"}
_STRAY_SHARE = 0.05


def compact(chunk: pa.Array) -> pa.Array:
    """Whole numbers and ISO 8601 as their own types, which are small and quick; else text."""
    if pa.types.is_timestamp(chunk.type) or _is_numeric(chunk):
        return chunk
    chunk = chunk if chunk.type == pa.string() else as_text(chunk)
    for narrow in (pa.int64(), pa.timestamp("us")):
        with suppress(pa.ArrowInvalid):
            return chunk.cast(narrow)
    return as_text(chunk)


class TimeColumn:
    def __init__(self, rows: Rows, columns: list[str], is_named: bool) -> None:
        """`is_named` says that the user has asked for these very `Roles.time`."""
        parts = [rows.chunks.pop(column) for column in columns]
        last = min(2, len(parts) - 1)  # the time of day, or the day of the month
        self.rows, self.column, self.chunks = rows, columns[last], parts[last]
        self.date_order, self.is_zoned = "auto", False
        if last and _share(self.chunks, r"^\d\d?:\d\d" if last == 1 else r"^\d\d?$") > 0.5:
            separators = " " if last == 1 else "-- ::"
            self.chunks = [_join(pieces, separators) for pieces in zip(*parts, strict=True)]
        elif last and (is_named or _share(self.chunks, r"\d{9}|\d[-/.]\d+[-/.]|[a-zA-Z]{3}") < 0.5):
            advice = "Join it to its date with --query, as docs/data.md shows."
            raise self._stop(0, f"is not a time of day such as 18:30. {advice}")
        elif last:
            rows.problems.note(f"{self.column!r} is a whole time, and is used alone.")

    def text(self, row: int) -> str:
        ends = np.cumsum([len(chunk) for chunk in self.chunks])
        at = int(ends.searchsorted(row, "right"))
        return str(as_text(self.chunks[at][row - ends[at] :][:1])[0]).removesuffix(".000000")

    def blank(self) -> np.ndarray:
        def is_blank(chunk: pa.Array) -> pa.Array:
            is_text = chunk.type == "string"
            return pc.equal(chunk, "") if is_text else chunk.is_null(nan_is_null=True)

        return self._each(is_blank)

    def parse(
        self, options: ReadOptions, stated: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The times, and their UTC offsets if any are known. `stated` are those of a column."""
        self._reject(self.blank(), "is a missing time")
        is_date = options.time_unit == "auto" and _share(self.chunks, _COMPACT_DATE) > 0.9
        if _share(self.chunks, _NUMBER) > 0.5 and not is_date:
            micros = self._numbers(options.time_unit)
            is_local = options.time_unit == "excel"
            offset = np.broadcast_to(np.int32(NO_ZONE * is_local), len(micros))
        else:
            micros, offset = self._dates(options.date_order)
            self.is_zoned = bool((offset != NO_ZONE).all(where=self.rows.keep))
        earliest = _EARLIEST if options.time_unit == "auto" else 0
        outside = (micros < earliest) | (micros >= _LATEST)
        self._reject(outside, f"is not a time between {1971 if earliest else 1970} and 2100")
        if options.far_times == "stop":
            fix = "keep it with --set far_times=keep"
            self._reject(_strays(micros, self.rows.keep), "is far from all the other times", fix)

        name, keep = self.column.casefold(), self.rows.keep
        naive = (offset == NO_ZONE) & keep & ("utc" not in name and "gmt" not in name)
        if options.timezone and naive.any():
            micros[naive] -= _offsets(micros[naive], options.timezone, is_local=True) * MICRO
        elif stated is not None and naive.any():
            micros -= (naive & ("local" in name)) * stated.astype(np.int64) * MICRO
            zone = "local time" if "local" in name else "UTC"
            self.rows.problems.note(f"Dates with no zone are in {zone}.")
        elif naive.any() and not naive[keep].all():
            fix = "say which zone it is in with --set timezone=UTC (or Europe/Paris, ...)"
            self._reject(naive, "has no UTC offset, though other times have", fix)
        if options.timezone:
            return micros, _offsets(micros * keep, options.timezone).astype(np.int32)
        if stated is None and ((offset != NO_ZONE) & (offset != 0) & keep).any():
            return micros, np.where(offset == NO_ZONE, 0, offset)
        return micros, stated

    def _each(self, function: Callable[[pa.Array], pa.Array]) -> np.ndarray:
        return np.concatenate([np.asarray(function(chunk)) for chunk in self.chunks])

    def _reject(self, bad: np.ndarray, reason: str, fix: str = "") -> None:
        self.rows.reject(bad, self.column, self.text, reason, fix)

    def _stop(self, row: int, message: str) -> InputError:
        place = self.rows.place(row, self.column)
        return InputError(f"{self.rows.problems.source}, {place}: {self.text(row)!r} {message}")

    def _numbers(self, unit: str) -> np.ndarray:
        def matches(pattern: str) -> np.ndarray:
            return self._each(lambda chunk: pc.match_substring_regex(as_text(chunk), pattern))

        if not all(map(_is_numeric, self.chunks)):
            self._reject(~matches(_NUMBER), "is not a number, as the other times are")
            reason = "is a time that a spreadsheet or a float32 column has rounded"
            self._reject(matches(r"^\d[.,]\d{1,6}E\+"), reason, "export it with all its digits")
        micros = self._each(lambda chunk: _as_micros(chunk, unit))
        if unit == "auto" and (micros < _EARLIEST).mean(where=self.rows.keep) > 0.5:
            raise self._stop(
                int(self.rows.keep.argmax()),
                "is too small for a Unix time. For spreadsheet serial days, use --set "
                "time_unit=excel. If it is part of a date, join the parts, as in --columns "
                "time=year+month+day. Only if it counts up from some start, use --set "
                "time_unit=s, ms or days.",
            )
        return micros

    def _dates(self, order: str) -> tuple[np.ndarray, np.ndarray]:
        """Microseconds, in UTC where a zone is known; and the offsets, or `NO_ZONE`."""
        if all(pa.types.is_timestamp(chunk.type) for chunk in self.chunks):
            return self._each(_micros), self._each(_zone_offsets)
        parts = [Dates.of(as_text(chunk)) for chunk in self.chunks]
        days = Coded.of([Coded(np.asarray(p.days.indices), p.days.dictionary) for p in parts])
        readings = {order: midnights(days.texts, order) for order in DATE_ORDERS}
        self.date_order = order if order != "auto" else self._order(days, readings)
        midnight = readings.get(self.date_order, readings["mdy"])
        reason = "is not a date and time in a known spelling, such as 2024-01-31 18:30:00"
        self._reject(days.where(np.isnat(midnight)), reason)
        offset = np.concatenate([part.offset for part in parts])
        micros = days.where(midnight.view(np.int64)) + np.concatenate([p.clock for p in parts])
        return micros - np.where(offset == NO_ZONE, 0, offset).astype(np.int64) * MICRO, offset

    def _order(self, days: Coded, readings: dict[str, np.ndarray]) -> str:
        """The one order that nearly every date fits. A few stray values decide nothing."""
        orders, dates = list(readings), np.stack(list(readings.values()))
        is_open = (dates.view(np.int64) != dates[0].view(np.int64)).any(0)
        weights = np.bincount(days.codes[self.rows.keep], minlength=len(is_open)) * is_open
        if not weights.any():
            return "auto"
        fits = ~np.isnat(dates)
        fitting = np.flatnonzero(~fits @ weights <= _STRAY_SHARE * weights.sum())
        if len(fitting) == 1:
            self.rows.problems.note(f"Dates have the {_FIRST[orders[fitting[0]]]} first.")
            return str(orders[fitting[0]])
        choices = " or ".join(_FIRST[orders[order]] for order in fitting)
        fault = f"could have {choices} first" if choices else "has another order than other dates"
        is_named = fits[fitting].all(0) if choices else ~fits[(fits @ weights).argmax()]
        row = int(days.where(is_named & is_open).argmax())
        raise self._stop(row, f"{fault}. Choose with --set date_order=dmy, mdy or ymd.")


def _strays(micros: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """A few times far from all the rest would stretch the log's span, and move its end."""
    every = slice(None, None, 1 + len(micros) // 10**6)
    sample = micros[every][keep[every]] if keep[every].any() else micros[keep]
    low, high = np.quantile(sample, [_STRAY_SHARE, 1 - _STRAY_SHARE], method="nearest")
    reach = max(10 * (high - low), 365 * DAY * MICRO)
    return np.asarray((micros < low - reach) | (micros > high + reach))


def _offsets(micros: np.ndarray, timezone: str, is_local: bool = False) -> np.ndarray:
    """Seconds that a zone is ahead of UTC. An hour that repeats has the earlier offset."""
    codes, quarters = pd.factorize(micros // (900 * MICRO))
    zone, starts = ZoneInfo(timezone), pd.to_datetime(quarters * 900, unit="s", utc=True)
    moments = starts.to_pydatetime()
    local = (s.replace(tzinfo=zone) if is_local else s.astimezone(zone) for s in moments)
    return np.array([moment.utcoffset().total_seconds() for moment in local], np.int64)[codes]


def _share(chunks: list[pa.Array], pattern: str) -> float:
    """The share of a spread-out sample of the filled values that match."""
    sample = pa.concat_arrays([as_text(chunk[:: 1 + len(chunk) // 1000]) for chunk in chunks])
    filled = sample.filter(pc.not_equal(sample, ""))
    return float(np.asarray(pc.match_substring_regex(filled, pattern)).sum() / max(1, len(filled)))


def _join(parts: tuple[pa.Array, ...], separators: str) -> pa.Array:
    text = as_text(parts[0].cast(pa.date32()) if pa.types.is_timestamp(parts[0].type) else parts[0])
    for part, separator in zip(parts[1:], separators, strict=False):
        text = pc.binary_join_element_wise(text, pc.utf8_lpad(as_text(part), 2, "0"), separator)
    return pc.if_else(pc.match_substring_regex(text, "^[-: 0]*$"), "", text)


def _micros(stamps: pa.Array) -> pa.Array:
    return stamps.cast(pa.timestamp("us", stamps.type.tz), safe=False).cast(pa.int64()).fill_null(0)


def _zone_offsets(stamps: pa.Array) -> np.ndarray:
    if not stamps.type.tz:
        return np.full(len(stamps), NO_ZONE, np.int32)
    ahead = np.subtract(_micros(pc.local_timestamp(stamps)), _micros(stamps))
    return np.asarray(ahead // MICRO, np.int32)


def _as_micros(chunk: pa.Array, unit: str) -> np.ndarray:
    """From 1971 to 2100 no two units overlap, so each value can tell its own."""
    if not _is_numeric(chunk):
        text = pc.if_else(pc.match_substring_regex(as_text(chunk), _NUMBER), as_text(chunk), "0")
        chunk = pc.replace_substring(text, ",", ".")
    values = np.nan_to_num(np.asarray(chunk.cast(pa.float64(), safe=False))).clip(-1, 1e20)
    factor = _UNITS.get(unit) or np.take([MICRO, 1e3, 1, 1e-3], np.digitize(values, _UNIT_BOUNDS))
    micros = (values - _SERIAL_DAY_OF_1970 * (unit == "excel")) * factor
    decimals = -6 if unit in ("days", "excel") else 0  # a serial day is good to the second
    return np.asarray(micros.clip(-1, _LATEST).round(decimals), np.int64)


def _is_numeric(chunk: pa.Array) -> bool:
    return bool(pa.types.is_integer(chunk.type) or chunk.type == pa.float64())
