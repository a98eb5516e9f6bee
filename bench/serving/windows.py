"""Which of a history's events a request sees, and where its window starts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bench.clock import MICRO
from bench.data.knowledge import Rule
from bench.data.windows import evaluation_stride, window_start
from bench.errors import InputError
from bench.serving.folder import Description
from bench.serving.request import CallerEvents


@dataclass(frozen=True)
class Requests:
    """A request for each user of `events`, all at one moment."""

    description: Description
    rule: Rule
    events: CallerEvents
    now: int
    now_offset: int | None
    """The moment's UTC offset, as in `CallerEvents`."""

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many events each user has."""
        return np.bincount(self.events.user, minlength=len(self.events.users))

    @cached_property
    def visible(self) -> np.ndarray:
        """How many of its user's events each request sees."""
        is_seen = self.events.micros <= self.rule.latest_seen(self.now)
        return np.bincount(self.events.user[is_seen], minlength=len(self.events.users))

    def window_starts(self, steps_ahead: int, length: int) -> np.ndarray:
        """Return the step of each history at which the benchmark would start its window."""
        stride = evaluation_stride(self.description.settings["split"], length)
        return window_start(self.visible - steps_ahead, stride, length)

    def utc_offsets(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the UTC offset of each event, and that of each user's request."""
        stated, sizes = self.events.utc_offset, self.sizes
        if stated is None and self.now_offset is None:
            raise InputError(
                "This model knows local time. Give datetimes with a zone, or a column "
                "`utc_offset` in minutes."
            )
        offset = self.now_offset or 0
        if stated is None:
            return np.full(len(self.events), offset), np.full(len(sizes), offset)
        if offset or self.description.reading["timezone"]:
            return stated, np.full(len(sizes), offset)
        # A server's clock is in UTC wherever its user is, so the last event tells.
        last = np.where(sizes > 0, sizes.cumsum() - 1, len(stated))
        return stated, np.append(stated, 0)[last]


def time_inputs(micros: np.ndarray, utc_offset: np.ndarray) -> dict[str, np.ndarray]:
    """Return these times as the three inputs of a `Network`."""
    seconds, rest = np.divmod(micros, MICRO)
    return {
        "time": seconds,
        "fraction": (rest / MICRO).astype(np.float32),
        "utc_offset": utc_offset,
    }
