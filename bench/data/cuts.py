"""The moments at which a log is cut into parts."""

from datetime import UTC, datetime
from fractions import Fraction

import numpy as np

from bench.data.events import EventLog
from bench.errors import InputError

DEFAULT_CUTS = "0.8,0.9"

Cut = Fraction | datetime


def parse_cuts(text: str) -> list[Cut]:
    cuts = [_parse(part.strip(), text) for part in text.split(",")]
    if len(cuts) != 2:
        raise _refusal(text)
    return cuts


def canonical_cuts(text: str) -> str:
    """One spelling for each pair of cuts, so that two spellings make no two tables."""
    return ",".join(
        str(float(cut)) if isinstance(cut, Fraction) else cut.isoformat().removesuffix("T00:00:00")
        for cut in parse_cuts(text)
    )


def cut_times(log: EventLog, text: str) -> list[int]:
    first, second = (
        _at_share(log, [cut])[0] if isinstance(cut, Fraction) else _at_date(log, cut)
        for cut in parse_cuts(text)
    )
    if first > second:
        raise InputError(f"cuts is {text!r}, whose first comes after its second. Swap them.")
    return [first, second]


def rolling_cuts(log: EventLog, origins: int, horizon: float) -> list[int]:
    """Where each origin's validation and test parts begin. The last test part ends the log."""
    step = Fraction(str(horizon))
    return _at_share(log, [1 - parts_left * step for parts_left in range(2 * origins, 0, -1)])


def _at_share(log: EventLog, shares: list[Fraction]) -> list[int]:
    ranks = [int(len(log) * share) for share in shares]
    return [int(time) for time in np.partition(log.time, ranks)[ranks]]


def _at_date(log: EventLog, date: datetime) -> int:
    """A date with no offset is in the log's local time."""
    seconds = int(date.replace(tzinfo=date.tzinfo or UTC).timestamp())
    if date.tzinfo or log.utc_offset is None:
        return seconds
    nearest = np.abs(log.time + log.utc_offset - seconds).argmin()
    return seconds - int(log.utc_offset[nearest])


def _parse(part: str, text: str) -> Cut:
    try:
        return datetime.fromisoformat(part) if "-" in part[1:] else _share(part, text)
    except (ValueError, ZeroDivisionError):
        raise _refusal(text) from None


def _share(part: str, text: str) -> Fraction:
    share = Fraction(part)
    if not 0 < share < 1:
        raise _refusal(text)
    return share


def _refusal(text: str) -> InputError:
    return InputError(
        f"cuts is {text!r}. Give two shares of the events, as in 0.8,0.9, or two dates, as in "
        "2024-03-01,2024-03-08."
    )
