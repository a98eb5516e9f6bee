"""The one rule of what a prediction may know, for both tasks, every model, and serving.

A prediction may know the events of any user from at least a second before its request, and the
labels that were decided by then. Loggers stamp the events of one request milliseconds apart, so a
whole second keeps them from each other, wherever they fall on the clock.

A page is a run of one user's events that know the same earlier events. All of them are requested
at the time of the first, because an event's own stamp would tell its place in the page.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bench.clock import DAY, MICRO
from bench.data.events import EventLog

NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Rule:
    """The settings that decide what a prediction may know."""

    delay: int = MICRO
    """The microseconds from an event until it may be known."""
    shows_earlier_rows: bool = False
    """Whether a target sees all its user's rows before it, as in published tables."""
    hides_request_time: bool = False
    """Whether a request is told the time of the last event that it sees, instead of its own."""

    def awaiting(self, label_window: int) -> "Rule":
        """Return a copy whose delay is longer than `label_window`, which is in microseconds.

        An event then stays hidden until its label has been decided.
        """
        delay = max(self.delay, label_window + 1)
        return Rule(delay, self.shows_earlier_rows, self.hides_request_time)

    def latest_seen(self, request_time: int) -> int:
        """Return the latest time at which a request can see an event of its own user."""
        return request_time if self.shows_earlier_rows else request_time - self.delay


@dataclass(frozen=True, eq=False)
class Sight:
    """For each event, the earlier events of the same user that its prediction may see.

    Events are sorted by user and time.
    """

    rule: Rule
    offsets: np.ndarray
    """User u owns the events `offsets[u]:offsets[u + 1]`."""
    page_start: np.ndarray
    """For each event, the index of the first event of its page."""
    visible: np.ndarray
    """For each event, the index after the last one that it sees. It ascends through the log."""

    @classmethod
    def of(cls, micros: np.ndarray, offsets: np.ndarray, rule: Rule) -> "Sight":
        """Work out what each event may see under the rule, from the times in microseconds."""
        index = np.arange(len(micros), dtype=np.int32)
        if rule.shows_earlier_rows:
            return cls(rule, offsets, index, index)
        visible = _ends_before(micros, offsets, min(rule.delay, MICRO))
        starts_page = np.diff(visible, prepend=np.int32(-1)) > 0
        page_start = np.maximum.accumulate(index * starts_page)
        if rule.delay > MICRO:
            visible = _ends_before(micros, offsets, rule.delay)[page_start]
        return cls(rule, offsets, page_start, visible)

    @property
    def has_history(self) -> np.ndarray:
        """Whether each event sees at least one earlier event of its user."""
        return np.asarray(self.visible > self.offsets[:-1].repeat(np.diff(self.offsets)))

    @cached_property
    def after_hidden(self) -> np.ndarray:
        """The indices of the events that may not see their user's previous event."""
        return np.flatnonzero(self.visible < np.arange(len(self.visible), dtype=np.int32))

    def request_times(self, micros: np.ndarray) -> np.ndarray:
        """Return the time that each event's prediction is told, given every event's own time.

        Where the request's time is hidden, a request with no history is told the start of its day.
        """
        asked: np.ndarray = micros[self.page_start]
        if not self.rule.hides_request_time:
            return asked
        start_of_day = asked - asked % (DAY * MICRO)
        return np.asarray(np.where(self.has_history, micros[self.visible - 1], start_of_day))


def _ends_before(micros: np.ndarray, offsets: np.ndarray, delay: int) -> np.ndarray:
    """Return, for each event, the index after its user's last event at least `delay` before it."""
    # With every gap cut down to the delay, all users fit on one ascending clock.
    gaps = np.diff(micros, prepend=0).clip(max=delay)
    gaps[offsets[:-1]] = delay
    clock = gaps.cumsum(out=gaps)
    return np.asarray(clock.searchsorted(clock - delay, "right"), np.int32)


@dataclass(frozen=True, eq=False)
class Knowledge:
    """For each event, the events of all users that its live counts may include.

    All times are in microseconds, and are the true ones even under a placebo.
    """

    counted_at: np.ndarray
    """For each event, the time at which it enters the live counts, or `NEVER`."""
    cutoff: np.ndarray
    """Each event's prediction may count the events whose `counted_at` is no later than this."""

    @classmethod
    def of(cls, log: EventLog, sight: Sight, is_counted: np.ndarray | bool = True) -> "Knowledge":
        """Work out when each event is counted, and the cutoff of each event's prediction.

        An event for which `is_counted` is False never enters the live counts.
        """
        micros = log.micros
        cutoff = sight.request_times(micros) - sight.rule.delay
        counted_at = micros if log.known_after is None else micros + log.known_after * MICRO
        return cls(np.where(is_counted, counted_at, NEVER), cutoff)
