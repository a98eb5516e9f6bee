"""Cutting histories into windows, and windows into batches of similar length.

Windows are counted from a user's oldest event. Counted from the newest, an event's position would
tell how many more are to come.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bench.data.split import Part, Split
from bench.grouping import ranges

_POOL_BATCHES = 16
"""Windows are sorted by length within pools of this many batches, which keeps batches mixed."""
_FEWEST_STEPS, MOST_STEPS, _USUAL_BATCHES = 512, 2048, 32


@dataclass(frozen=True)
class Windows:
    """Step s of a window reads event `start + s`.

    At engagement it predicts that event. At next-item it predicts the page after it: all the
    events for which it is the last that they see.
    """

    start: np.ndarray
    length: np.ndarray
    first_target: np.ndarray
    end_target: np.ndarray

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: np.ndarray) -> "Windows":
        return Windows(*(column[rows] for column in vars(self).values()))

    @property
    def targets(self) -> int:
        return int((self.end_target - self.first_target).sum())

    @property
    def steps_per_batch(self) -> int:
        """Unless its rows are set. A few short windows would cost more in Python than in sums."""
        return int(np.clip(self.length.sum() // _USUAL_BATCHES, _FEWEST_STEPS, MOST_STEPS))


def training_windows(
    split: Split, steps_ahead: int, size: int, rng: np.random.Generator
) -> Windows:
    """Every training target once. A long history is cut at other places in each epoch."""
    starts, ends = _scored_steps(split, "train", steps_ahead)
    shift = rng.integers(size, size=len(starts)) * (ends - starts > size)
    user, first = _steps(starts - shift, ends, size)
    start = np.maximum(first, starts[user])
    return _windows(split, "train", steps_ahead, start, start, np.minimum(first + size, ends[user]))


def evaluation_windows(split: Split, part: Part, steps_ahead: int, size: int) -> Windows:
    """Every target of the part once, with at least half a window of history or all that it has."""
    starts, ends = _scored_steps(split, part, steps_ahead)
    stride = evaluation_stride(split, part, steps_ahead, size)
    user, first = _steps(starts, ends, stride)
    start = np.maximum(split.log.offsets[user], first + stride - size)
    return _windows(split, part, steps_ahead, start, first, np.minimum(first + stride, ends[user]))


def evaluation_stride(split: Split, part: Part, steps_ahead: int, size: int) -> int:
    """The fewer targets a window scores, the more history each has. It scores a usual user's."""
    starts, ends = _scored_steps(split, part, steps_ahead)
    usual = -(-int((ends - starts).sum()) // max(1, int((ends > starts).sum())))
    return max(1, min(usual, size // 2))


def window_start(
    step: np.ndarray, first_scored: np.ndarray, stride: np.ndarray | int, size: int
) -> np.ndarray:
    """Of the evaluation window that scores one step of each history."""
    return np.asarray(np.maximum(0, step - (step - first_scored) % stride + stride - size))


def _scored_steps(split: Split, part: Part, steps_ahead: int) -> tuple[np.ndarray, np.ndarray]:
    """Per user, the first step that predicts an event of the part, and the one after the last."""
    starts, ends = split.bounds(part)
    if not steps_ahead:
        return starts, ends
    visible, has_events = split.knowledge.visible, ends > starts
    first = np.maximum(split.log.offsets[:-1], visible[starts * has_events] - 1)
    return first, np.maximum(first, visible[ends - 1] * has_events)


def _windows(
    split: Split, part: Part, ahead: int, start: np.ndarray, first: np.ndarray, end: np.ndarray
) -> Windows:
    """Those that read `start:end`, and predict from the steps `first:end`, if that is anything."""
    if not ahead:
        return Windows(start, end - start, first, end)
    bounds = [edge[split.log.user_of(start)] for edge in split.bounds(part)]
    visible = split.knowledge.visible
    targets = (visible.searchsorted(step.astype(visible.dtype), "right") for step in (first, end))
    windows = Windows(start, end - start, *(target.clip(*bounds) for target in targets))
    return windows[windows.end_target > windows.first_target]


def _steps(starts: np.ndarray, ends: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Every user's `arange(start, end, stride)`, with the user of each entry."""
    counts = -((starts - ends) // stride)
    user = np.arange(len(starts)).repeat(counts)
    return user, starts[user] + stride * ranges(np.zeros_like(counts), counts)


def shuffled_batches(windows: Windows, size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Rows of `windows` for each batch, with little padding. A `size` of 0 goes by their steps."""
    order, batches = rng.permutation(len(windows)), []
    counted = np.arange(len(order)) if size else windows.length[order].cumsum() - 1
    steps = windows.steps_per_batch
    pool = counted // ((size or steps) * _POOL_BATCHES)
    for rows in np.split(order, 1 + np.flatnonzero(np.diff(pool))):
        if size:
            rows = rows[windows.length[rows].argsort(kind="stable")]
            batches += np.split(rows, range(size, len(rows), size))
        else:
            batches += [rows[places] for places in sorted_batches(windows[rows], steps)]
    return [batches[index] for index in rng.permutation(len(batches))]


def sorted_batches(windows: Windows, steps: int) -> Iterator[np.ndarray]:
    """Rows of `windows`, longest first, for batches of about so many steps with their padding."""
    rows = np.argsort(-windows.length, kind="stable")
    while len(rows):
        batch, rows = np.split(rows, [max(1, steps // windows.length[rows[0]])])
        yield batch


def sampled(windows: Windows, targets: int) -> Windows:
    """A fixed random choice of windows with about so many targets, unless they have few more."""
    if windows.targets < 1.5 * targets:
        return windows
    order = np.random.default_rng(0).permutation(len(windows))
    counts = (windows.end_target - windows.first_target)[order]
    return windows[order[: 1 + counts.cumsum().searchsorted(targets)]]
