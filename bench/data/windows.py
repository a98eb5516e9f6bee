"""Cutting histories into windows, and windows into batches of similar length.

Windows are counted from a user's oldest event. Counted from the newest, an event's position would
tell how many more are to come.
"""

from dataclasses import dataclass

import numpy as np

from bench.data.split import Part, Split
from bench.grouping import ranges

_POOL_BATCHES = 16
"""Windows are sorted by length within pools of this many batches, which keeps batches mixed."""


@dataclass(frozen=True)
class Windows:
    """Step s of a window reads event `start + s` and predicts event `start + s + steps_ahead`."""

    start: np.ndarray
    length: np.ndarray
    context: np.ndarray
    """How many first steps are history only, and not scored."""

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: np.ndarray) -> "Windows":
        return Windows(self.start[rows], self.length[rows], self.context[rows])

    @property
    def targets(self) -> int:
        return int((self.length - self.context).sum())


def training_windows(
    split: Split, steps_ahead: int, size: int, rng: np.random.Generator
) -> Windows:
    """Every training target once. A long history is cut at other places in each epoch."""
    starts, ends = split.bounds("train")
    ends = np.maximum(starts, ends - steps_ahead)
    shift = rng.integers(size, size=len(starts)) * (ends - starts > size)
    user, first = _steps(starts - shift, ends, size)
    start = np.maximum(first, starts[user])
    length = np.minimum(first + size, ends[user]) - start
    return Windows(start, length, np.zeros_like(start))


def evaluation_windows(split: Split, part: Part, steps_ahead: int, size: int) -> Windows:
    """Every target of the part once, with at least half a window of history or all that it has."""
    starts, ends = _scored_steps(split, part, steps_ahead)
    stride = evaluation_stride(split, part, steps_ahead, size)
    user, first = _steps(starts, ends, stride)
    start = np.maximum(split.log.offsets[user], first + stride - size)
    return Windows(start, np.minimum(first + stride, ends[user]) - start, first - start)


def evaluation_stride(split: Split, part: Part, steps_ahead: int, size: int) -> int:
    """The fewer targets a window scores, the more history each has. It scores a usual user's."""
    starts, ends = _scored_steps(split, part, steps_ahead)
    usual = -(-int((ends - starts).sum()) // max(1, int((ends > starts).sum())))
    return max(1, min(usual, size // 2))


def window_start(step: int, first_scored: int, stride: int, size: int) -> int:
    """Of the evaluation window that scores one step of one history."""
    return max(0, step - (step - first_scored) % stride + stride - size)


def _scored_steps(split: Split, part: Part, steps_ahead: int) -> tuple[np.ndarray, np.ndarray]:
    starts, ends = split.bounds(part)
    starts = np.maximum(split.log.offsets[:-1], starts - steps_ahead)
    return starts, np.maximum(starts, ends - steps_ahead)


def _steps(starts: np.ndarray, ends: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Every user's `arange(start, end, stride)`, with the user of each entry."""
    counts = -((starts - ends) // stride)
    user = np.arange(len(starts)).repeat(counts)
    return user, starts[user] + stride * ranges(np.zeros_like(counts), counts)


def shuffled_batches(windows: Windows, size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Rows of `windows` for each batch, with little padding."""
    order = rng.permutation(len(windows))
    pool = np.arange(len(order)) // (size * _POOL_BATCHES)
    batches = _cut(order[np.lexsort((windows.length[order], pool))], size)
    return [batches[index] for index in rng.permutation(len(batches))]


def sorted_batches(windows: Windows, size: int) -> list[np.ndarray]:
    return _cut(np.argsort(windows.length, kind="stable"), size)


def _cut(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
