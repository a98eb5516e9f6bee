"""Intervals that carry the noise of training seeds, of test users, and of the test's days.

Runs and buckets of users form a two-way table. The variance of its mean has a part from seeds
and a part from users. Noise that belongs to one seed on one user is inside both, and is taken out
once. Live counts tie users together in time, so blocks of time add what they vary beyond what
their users explain (Cameron, Gelbach and Miller 2011). The interval is Student's t, with
Satterthwaite's degrees of freedom.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

from bench.data.events import USER_BUCKETS
from bench.tasks.metric import TIME_BLOCKS

ALPHA = 0.05
POWER = 0.8
_EDGES = USER_BUCKETS, USER_BUCKETS + TIME_BLOCKS


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float = math.nan
    """The standard error; NaN where one seed leaves it unknown."""
    freedom: float = math.nan
    alpha: float = ALPHA
    """The share of such intervals that may miss the truth."""

    @property
    def interval(self) -> tuple[float, float]:
        return self.mean - self.reach, self.mean + self.reach

    @cached_property
    def reach(self) -> float:
        """Half the interval's width."""
        return self.error * self._quantile(1 - self.alpha / 2)

    @property
    def p_value(self) -> float:
        """Two-sided, against a true value of 0."""
        if self.error == 0:
            return float(self.mean == 0)
        return float(2 * stdtr(self.freedom, -abs(self.mean) / self.error))

    def detectable(self, comparisons: int) -> float:
        """The true difference that the corrected test would find four times in five."""
        return self.error * (self._quantile(1 - ALPHA / 2 / comparisons) + self._quantile(POWER))

    def _quantile(self, probability: float) -> float:
        return float(stdtrit(self.freedom, probability))


def estimate(values: np.ndarray, influence: np.ndarray | None, seeded: bool = True) -> Estimate:
    """From a value per seed, and `[seeds, CLUSTERS]` influences (None for a cost).

    For a paired difference, pass the differences of both. `seeded=False` is for a method that
    has no randomness, so that its one run has only the noise of test users.
    """
    seeds, mean = len(values), float(values.mean())
    if seeded and seeds < 2:
        return Estimate(mean)
    parts = [(float(values.var(ddof=1)) / seeds, seeds - 1.0)] if seeded else []
    if influence is not None:
        users, blocks, cells = np.split(influence.astype(np.float64), _EDGES, axis=1)
        users = users[:, users.any(axis=0)]
        if users.shape[1] == 1:  # one user says nothing about others
            return Estimate(mean)
        parts += [*_user_parts(users), *_time_parts(blocks.mean(axis=0), cells.mean(axis=0))]
    variance = sum(part for part, _ in parts)
    if variance <= 0:
        return Estimate(mean, 0.0, max(1.0, seeds - 1.0))
    freedom = variance**2 / sum(part**2 / freedom for part, freedom in parts)
    # Two or three seeds that agree by luck would otherwise claim the users' freedom.
    most = 3.0 * (seeds - 1) ** 2 if seeded else math.inf
    usual = Estimate(mean, math.sqrt(variance), min(freedom, most))
    least = min(part_freedom for _, part_freedom in parts)
    if freedom >= least:
        return usual
    # The subtraction has cancelled so much that the interval can have any width. The largest
    # part's variance, with the fewest degrees of freedom that any part has, bounds it.
    bound = Estimate(mean, math.sqrt(max(variance, *(part for part, _ in parts))), least)
    return usual if usual.reach < bound.reach else bound


def _user_parts(influence: np.ndarray) -> list[tuple[float, float]]:
    """The users' variance, and minus what the seeds' part has counted; each with its freedom."""
    seeds, buckets = influence.shape
    squares = np.square(influence.mean(axis=0))
    if not squares.any():
        return []
    users = float(squares.sum()) * buckets / (buckets - 1)
    # Where a few busy users carry most of the variance, it has few degrees of freedom.
    freedom = min(buckets - 1.0, 3 / float(np.square(squares / squares.sum()).sum()))
    if seeds == 1:
        return [(users, freedom)]
    shared = float(influence.var(axis=0, ddof=1).sum()) * buckets / (buckets - 1) / seeds
    return [(users, freedom), (-min(shared, users), freedom * (seeds - 1))]


def _time_parts(blocks: np.ndarray, cells: np.ndarray) -> list[tuple[float, float]]:
    """The variance that users share within blocks of time, if any, with its freedom."""
    filled = np.count_nonzero(blocks)
    if filled < 2:
        return []
    shared = float(np.square(blocks).sum() * filled / (filled - 1) - np.square(cells).sum())
    return [(shared, filled - 1.0)] if shared > 0 else []


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction. A NaN is no test: it stays, and is not counted."""
    tests = sorted((p, index) for index, p in enumerate(p_values) if not math.isnan(p))
    adjusted, floor = list(p_values), 0.0
    for rank, (p, index) in enumerate(tests):
        floor = adjusted[index] = min(1.0, max(floor, p * (len(tests) - rank)))
    return adjusted
