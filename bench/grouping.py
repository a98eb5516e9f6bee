"""Groups of items, and the ranges of an array that groups take up."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Each key's items, in the order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def ranges(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Every `arange(start, end)`, joined."""
    counts = ends - starts
    joined: np.ndarray = np.repeat(ends - counts.cumsum(), counts) + np.arange(counts.sum())
    return joined


def sample_events(starts: np.ndarray, ends: np.ndarray, users: int, events: int) -> np.ndarray:
    """The events of a fixed random sample of users, within both limits; long histories are cut."""
    starts = np.maximum(starts, ends - events // 100)
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(ends > starts))[:users]
    chosen = np.sort(chosen[(ends - starts)[chosen].cumsum() <= events])
    return ranges(starts[chosen], ends[chosen])
