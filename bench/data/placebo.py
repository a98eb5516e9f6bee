"""Logs with one signal destroyed. Made after the split, they keep its targets."""

from dataclasses import replace
from typing import Literal

import numpy as np

from bench.data.clock import WEEK
from bench.data.split import PARTS, Split

Placebo = Literal["none", "gaps", "offset", "order"]


def with_placebo(split: Split, placebo: Placebo, keep_span: bool = True) -> Split:
    """`gaps` shuffles each user's gaps, and `offset` shifts each user's clock; both keep the order.
    `order` shuffles each user's events within each part, and leaves the timestamps in place."""
    if placebo == "none":
        return split
    log, rng = split.log, np.random.default_rng(0)
    firsts, counts = log.offsets[:-1], np.diff(log.offsets)
    user = np.arange(log.users).repeat(counts)
    if placebo == "order":
        group = user * len(PARTS)
        for number, part in enumerate(PARTS):
            group[split.events(part)] += number
        order = np.lexsort((rng.random(len(log)), group))
        return replace(
            split,
            log=replace(
                log,
                item=log.item[order],
                labels=log.labels[order],
                category=None if log.category is None else log.category[order],
                oracle=None if log.oracle is None else log.oracle[order],
            ),
        )
    if placebo == "offset":
        weeks = -(-split.span[1] // WEEK)  # whole weeks, so that every phase is equally likely
        time = log.time + rng.integers(weeks * WEEK, size=log.users)[user]
    else:
        gaps, keys = np.diff(log.time, prepend=0), rng.random(len(log))
        gaps[firsts], keys[firsts] = 0, -1
        elapsed = gaps[np.lexsort((keys, user))].cumsum()
        time = elapsed + (log.time[firsts] - elapsed[firsts])[user]
    span = split.span if keep_span else None
    return replace(split, log=replace(log, time=time), true_time=log.time, true_span=span)
