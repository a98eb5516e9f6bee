"""Placebos: copies of a log in which one signal, such as the time gaps, is destroyed.

A placebo is made after the split, and so keeps the split's targets. Every placebo keeps pages
whole, and draws its random numbers from what a target may know. A fake time would otherwise tell
how many rows the target's page has.
"""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from bench.clock import MICRO, WEEK
from bench.data.events import EventLog
from bench.data.hashing import uniform_by
from bench.data.knowledge import Knowledge, Sight
from bench.data.split import PARTS, Split
from bench.grouping import ranges

Placebo = Literal["none", "gaps", "offset", "order"]

_SHORTEST_FAKED_GAP = 2 * MICRO
"""A shorter gap may lie between a request and an event that it cannot see, so it stays true."""


def with_placebo(split: Split, placebo: Placebo) -> Split:
    """Return the split with its gaps shuffled, its clocks shifted, or its pages shuffled."""
    if placebo == "gaps":
        return split.with_clock(_with_shuffled_gaps(split))
    if placebo == "offset":
        return split.with_clock(_with_shifted_clocks(split))
    if placebo == "order":
        return _with_shuffled_order(split)
    return split


def _draws(log: EventLog, user: np.ndarray) -> np.ndarray:
    """Return a random number in [0, 1) for each entry of the sorted array `user`.

    A user's n-th number is the same whatever else the log holds.
    """
    ordinal = np.arange(len(user)) - user.searchsorted(user)
    return uniform_by(log.user_bucket[user], log.time[log.offsets[user]], ordinal)


def _with_shifted_clocks(split: Split) -> np.ndarray:
    """Return the events' times in microseconds, with each bucket of users shifted at random."""
    log = split.log
    _, span_seconds = split.span
    weeks = math.ceil(span_seconds / WEEK)  # whole weeks, so that every phase is equally likely
    seconds = (uniform_by(log.user_bucket) * weeks * WEEK).astype(np.int64)
    return np.asarray(log.micros + MICRO * seconds[log.user])


def _with_shuffled_gaps(split: Split) -> np.ndarray:
    """Return the events' times in microseconds, with each user's training gaps in a random order.

    A gap after training is drawn from the user's training gaps, or from all users' training gaps if
    the user has none.
    """
    log, sight = split.log, split.sight
    micros = log.micros
    user = log.user
    firsts = log.offsets[:-1]
    gaps = np.diff(micros, prepend=0)
    gaps[firsts] = 0
    faked = np.flatnonzero(gaps >= _SHORTEST_FAKED_GAP)
    owner = user[faked]
    draw = _draws(log, owner)
    is_training = faked < split.train_end[owner]

    trained, later = faked[is_training], faked[~is_training]
    pool = gaps[trained][np.lexsort((draw[is_training], owner[is_training]))]
    gaps[trained] = pool
    first = user[trained].searchsorted(user[later], "left")
    count = user[trained].searchsorted(user[later], "right") - first
    later_draw = draw[~is_training]
    chosen = np.where(count > 0, first + later_draw * count, later_draw * len(pool))
    gaps[later] = pool[chosen.astype(np.int64)] if len(pool) else _SHORTEST_FAKED_GAP

    elapsed = gaps.cumsum()
    fake: np.ndarray = elapsed + (micros[firsts] - elapsed[firsts])[user]
    if split.rule.delay > MICRO:
        # The fake gaps of the events whose labels are still open would tell how many there are.
        return np.where(sight.has_history, fake[sight.visible - 1] + split.rule.delay, micros)
    return fake


def _with_shuffled_order(split: Split) -> Split:
    """Return the split with each user's bursts shuffled within each part.

    A burst is a run of events of which none sees the one before it. It moves whole, and becomes
    one page at the time of the burst whose place it takes.
    """
    log, sight, knowledge = split.log, split.sight, split.knowledge
    starts = np.flatnonzero(sight.visible == np.arange(len(log)))
    ends = np.append(starts[1:], len(log))
    part = np.full(len(log), len(PARTS))  # what follows a rolling origin's test part
    for number, name in enumerate(PARTS):
        part[split.events(name)] = number
    # A burst that a cut divides gets a segment of its own, and so stays where it is.
    segment = part[starts] + part[ends - 1]
    user = log.user_of(starts)
    moved = np.lexsort((_draws(log, user), segment, user))

    sizes = (ends - starts)[moved]
    order = ranges(starts[moved], ends[moved])
    place = starts.repeat(sizes)
    page_start = (sizes.cumsum() - sizes).repeat(sizes).astype(np.int32)
    # An event is counted at the later of its two times, and predicted at the earlier. It then finds
    # neither itself in the counts, nor what others did in its true second.
    counted_at = np.maximum(knowledge.counted_at[order], log.micros[place])
    cutoff = np.minimum(knowledge.cutoff[starts[moved]], knowledge.cutoff[starts]).repeat(sizes)
    return replace(
        split,
        log=log.rearranged(order, place),
        true_span=split.span,
        true_sight=Sight(split.rule, log.offsets, page_start, page_start),
        true_knowledge=Knowledge(counted_at, cutoff),
    )
