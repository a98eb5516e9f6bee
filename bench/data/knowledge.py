"""The one rule of what a prediction may know, for both tasks and every model, rival and placebo.

It may know the events of any user from at least a second before its request, and the labels that
were decided by then. Loggers stamp the events of one page milliseconds apart, so a whole second
keeps them from each other, wherever the page falls on the clock.
"""

from dataclasses import dataclass

import numpy as np

from bench.clock import DAY, MICRO
from bench.data.events import EventLog

NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Rule:
    delay: int = MICRO
    """Microseconds from an event until it may be known. A label's window makes that longer."""
    shows_earlier_rows: bool = False
    """Whether a target sees all its user's rows before it, as in published tables."""
    hides_request_time: bool = False
    """If so, all is counted as of the last event that the request sees."""


@dataclass(frozen=True, eq=False)
class Knowledge:
    """Each array has an entry per event. Times are true ones, in microseconds."""

    visible: np.ndarray
    """The index after the last event of its user that its prediction may see."""
    counted_at: np.ndarray
    """The time at which it stands in the live counts, or `NEVER`."""
    cutoff: np.ndarray
    """Its prediction may count the events whose `counted_at` is no later."""

    @classmethod
    def of(cls, log: EventLog, rule: Rule, is_counted: np.ndarray | bool = True) -> "Knowledge":
        micros, visible = log.micros, visible_ends(log, rule)
        now = last_seen(log, visible) if rule.hides_request_time else micros
        return cls(visible, np.where(is_counted, micros, NEVER), now - rule.delay)

    @property
    def burst_start(self) -> np.ndarray:
        """The first event of each one's burst: a run in which none sees the one before it."""
        index = np.arange(len(self.visible), dtype=self.visible.dtype)
        return np.maximum.accumulate(index * (self.visible == index))

    def moved(self, order: np.ndarray) -> "Knowledge":
        """For a log whose bursts have changed places, so that event `order[i]` now stands at i.

        An event is counted at the later of its two times, and predicted at the earlier. It then
        finds neither itself in the counts, nor what others did in its true second.
        """
        index = np.arange(len(order), dtype=self.visible.dtype)
        visible = np.maximum.accumulate(index * (self.burst_start[order] == order))
        counted_at = np.maximum(self.counted_at, self.counted_at[order])
        return Knowledge(visible, counted_at, np.minimum(self.cutoff, self.cutoff[order]))


def visible_ends(log: EventLog, rule: Rule) -> np.ndarray:
    """`Knowledge.visible`, which ascends through the whole log."""
    if rule.shows_earlier_rows:
        return np.arange(len(log), dtype=np.int32)
    # With every gap cut down to the delay, all users fit on one ascending clock.
    gaps = np.diff(log.micros, prepend=0).clip(max=rule.delay)
    gaps[log.offsets[:-1]] = rule.delay
    clock = gaps.cumsum(out=gaps)
    return np.asarray(clock.searchsorted(clock - rule.delay, "right"), np.int32)


def last_seen(log: EventLog, visible: np.ndarray) -> np.ndarray:
    """The time of the last event that each one sees; with none, the start of its own day."""
    micros = log.micros
    has_history = visible > log.offsets[:-1].repeat(np.diff(log.offsets))
    return np.asarray(np.where(has_history, micros[visible - 1], micros - micros % (DAY * MICRO)))
