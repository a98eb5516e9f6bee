"""Functions that group items by a key, and that list or sample ranges of array indices."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Group the items by `key(item)`. The groups are in the order of their first items."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def ranges(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the concatenation of `arange(start, end)` for every pair of a start and an end."""
    counts = ends - starts
    joined: np.ndarray = np.repeat(ends - counts.cumsum(), counts) + np.arange(counts.sum())
    return joined


def sample_events(starts: np.ndarray, ends: np.ndarray, users: int, events: int) -> np.ndarray:
    """Return the event indices of a random sample of users, which is the same on every call.

    User u owns the events `starts[u]:ends[u]`. The sample has at most `users` users and `events`
    events. A long history is cut to its latest `events // 100` events.
    """
    starts = np.maximum(starts, ends - events // 100)
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(ends > starts))[:users]
    is_within_limit = (ends - starts)[chosen].cumsum() <= events
    chosen = np.sort(chosen[is_within_limit])
    return ranges(starts[chosen], ends[chosen])
