"""What to tell a user whose times are numbers that we will not guess at."""

import numpy as np

from bench.clock import DAY
from bench.data.reading.query import as_option, quoted

_SERIAL_DAYS = range(25_569, 73_050)  # 1970 to 2100


def for_time_of_day(date: str, clock: str, values: np.ndarray) -> str:
    """With the query for its likeliest spelling."""
    c, top = f"try_cast({quoted(clock)} AS DOUBLE)", values.max(initial=0)
    on_the_clock = (values % 100 < 60).all()
    if not len(values):
        spelling, seconds = "a date with a time", f"epoch({quoted(clock)}::TIMESTAMP) % {DAY}"
    elif top <= 24 and (values % 1).any():
        spelling, seconds = "hours.minutes", f"floor({c}) * 3600 + round({c} % 1 * 100) * 60"
    elif top <= 24:
        spelling, seconds = "hours", f"{c} * 3600"
    elif top < 2400 and on_the_clock:
        spelling, seconds = "HHMM", f"floor({c} / 100) * 3600 + {c} % 100 * 60"
    elif top < 240_000 and on_the_clock and (values % 10_000 < 6000).all():
        spelling, seconds = (
            "HHMMSS",
            f"floor({c} / 10000) * 3600 + floor({c} % 10000 / 100) * 60 + {c} % 100",
        )
    elif top <= DAY:
        spelling, seconds = "seconds", c
    else:
        spelling, seconds = "milliseconds", f"{c} / 1000"
    joined = f"{quoted(date)}::VARCHAR::DATE + to_seconds({seconds}) AS timestamp"
    option = as_option(f"* EXCLUDE ({quoted(date)}, {quoted(clock)}), {joined}")
    return (
        f"is not a time of day in a known spelling, such as 18:30. If it is {spelling}, leave "
        f"time= out of --columns and use {option}"
    )


def for_small_numbers(column: str, values: np.ndarray) -> str:
    month, day = np.divmod(values, 100)
    if ((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31) & (day % 1 == 0)).all():
        c = f"{quoted(column)}::INTEGER"
        option = as_option(
            f"* REPLACE (make_date(2024, {c} // 100, {c} % 100) AS {quoted(column)})"
        )
        return f"looks like a month and day with no year. If that is 2024, use {option}"
    if int(np.median(values)) in _SERIAL_DAYS:
        return (
            "is too small for a Unix time. If these are spreadsheet serial days, use --set "
            "time_unit=excel; if they count up from some start, time_unit=s, ms or days."
        )
    return (
        "is too small for a Unix time. If it is part of a date, join the parts, as in --columns "
        "time=year+month+day. Only if it counts up from some start, use "
        "--set time_unit=s, ms or days."
    )
