"""Logs with one signal destroyed. Made after the split, they keep its targets."""

from dataclasses import replace
from typing import Literal

import numpy as np

from bench.clock import WEEK
from bench.data.split import PARTS, Split

Placebo = Literal["none", "gaps", "offset", "order"]


def with_placebo(split: Split, placebo: Placebo) -> Split:
    """`gaps` shuffles each user's gaps, and `offset` shifts each user's clock; both keep the order.
    `order` shuffles each user's events within each part, and leaves the timestamps in place."""
    if placebo == "none":
        return split
    log, rng = split.log, np.random.default_rng(0)
    firsts = log.offsets[:-1]
    user = log.user
    if placebo == "order":
        return _shuffled(split, user, rng)
    ticks = log.ticks
    if placebo == "offset":
        weeks = -(-split.span[1] // WEEK)  # whole weeks, so that every phase is equally likely
        fake = replace(log, time=log.time + rng.integers(weeks * WEEK, size=log.users)[user])
    else:
        gaps, keys = np.diff(ticks, prepend=0), rng.random(len(log))
        gaps[firsts], keys[firsts] = 0, -1
        elapsed = gaps[np.lexsort((keys, user))].cumsum()
        fake = log.with_ticks(elapsed + (ticks[firsts] - elapsed[firsts])[user])
    return split.with_clock(fake)


def _shuffled(split: Split, user: np.ndarray, rng: np.random.Generator) -> Split:
    """A burst moves whole, or its events would see each other's labels."""
    log = split.log
    part = np.full(len(log), len(PARTS))  # what follows a rolling origin's test part
    for number, name in enumerate(PARTS):
        part[split.events(name)] = number
    place = rng.random(len(log))[split.knowledge.burst_start]
    order = np.lexsort((place, part, user))
    moved = replace(
        log,
        item=log.item[order],
        labels=log.labels[order],
        labelled=None if log.labelled is None else log.labelled[order],
        category=None if log.category is None else log.category[order],
        oracle=None if log.oracle is None else log.oracle[order],
        features=None if log.features is None else log.features[order],
    )
    return replace(split, log=moved, true_knowledge=split.knowledge.moved(order))
