"""Which of a history's events a request sees, and where the benchmark would cut its window."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bench.clock import MICRO
from bench.data.windows import window_start
from bench.errors import InputError
from bench.serving.folder import Description
from bench.serving.request import Events


@dataclass(frozen=True)
class Requests:
    """A request for each user of `events`, all at one moment."""

    description: Description
    events: Events
    now: int
    now_offset: int | None
    """Its UTC offset, as in `Events`."""

    @property
    def delay(self) -> int:
        """Microseconds from an event until it may be known."""
        window = round(self.description.label_window * MICRO)
        return max(window + bool(window), MICRO * (self.description.hides == "a second"))

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.events.user, minlength=len(self.events.users))

    def latest_seen(self, micros: np.ndarray) -> np.ndarray | None:
        """The time of the last event that these may see; None where they see every earlier row."""
        if self.delay:
            return np.asarray(micros - self.delay)
        before_its_second = np.asarray(micros - micros % MICRO - 1)
        return None if self.description.hides == "nothing" else before_its_second

    def visible(self, place: np.ndarray) -> np.ndarray:
        """How many events each user's event at this place sees. The last place is the request's."""
        latest = self.latest_seen(self._at(place, self.events.micros, self.now))
        return place if latest is None else self._count_until(latest)

    def window_starts(self, steps_ahead: int, length: int) -> np.ndarray:
        description, sizes = self.description, self.sizes
        start = description.test_start
        if start is None:  # leave-one-out tests the last page
            start = self.now // MICRO + (description.hides == "nothing")
        first = self._count_until(np.full(len(sizes), start * MICRO - 1))
        step, first = ((self.visible(at) - 1 if steps_ahead else at) for at in (sizes, first))
        is_tested = description.test_start is None or self.now >= start * MICRO
        return window_start(step, first.clip(min=0), description.stride if is_tested else 1, length)

    def utc_offsets(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each event, and of each user's request."""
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
        return stated, self._at((sizes - 1).clip(min=0), stated, 0)

    def _at(self, place: np.ndarray, values: np.ndarray, of_request: int) -> np.ndarray:
        sizes = self.sizes
        rows = np.where(place < sizes, sizes.cumsum() - sizes + place, -1)
        return np.asarray(np.append(values, of_request)[rows])

    def _count_until(self, latest: np.ndarray) -> np.ndarray:
        user = self.events.user
        return np.bincount(user[self.events.micros <= latest[user]], minlength=len(latest))


def time_inputs(micros: np.ndarray, utc_offset: np.ndarray) -> dict[str, np.ndarray]:
    seconds, rest = np.divmod(micros, MICRO)
    return {
        "time": seconds,
        "fraction": (rest / MICRO).astype(np.float32),
        "utc_offset": utc_offset,
    }
