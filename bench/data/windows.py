"""Cutting histories into windows, and windows into batches of similar length.

Where a target's window starts depends only on how many events the target sees. Any other rule,
such as counting from the newest event or from the target's own row, would tell the model something
about events that it may not know.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bench.data.split import Part, Split, SplitKind
from bench.grouping import ranges

_POOL_BATCHES = 16
"""Windows are sorted by length within pools of this many batches, which keeps batches mixed."""
_FEWEST_STEPS, MOST_STEPS, _USUAL_BATCHES = 512, 2048, 32
TARGETS_PER_SIZE = 2
"""However large a page is, an engagement window has at most so many times `max_length` targets."""


@dataclass(frozen=True)
class Windows:
    """Each window reads `length` events from `start` on, and predicts `first_target:end_target`.

    At next-item, a step predicts the events for which it is the last that they see. At engagement,
    a step predicts its own event, so the targets are a window's last steps. Events before them that
    none of them sees are skipped.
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
        """How many events the windows predict."""
        return int((self.end_target - self.first_target).sum())

    @property
    def steps_per_batch(self) -> int:
        """The steps of a batch whose number of windows is not set.

        A batch of a few short windows would spend more time in Python than in arithmetic.
        """
        return int(np.clip(self.length.sum() // _USUAL_BATCHES, _FEWEST_STEPS, MOST_STEPS))

    def events(self, steps_ahead: int) -> np.ndarray:
        """Return the `[B, S]` events that the steps read. Padding repeats a window's last event."""
        steps = np.minimum(np.arange(self.length.max(initial=0)), self.length[:, None] - 1)
        from_start: np.ndarray = self.start[:, None] + steps
        if steps_ahead:
            return from_start
        from_end = (self.end_target - self.length)[:, None] + steps
        return np.where(from_end >= self.first_target[:, None], from_end, from_start)


def evaluation_stride(kind: SplitKind, size: int) -> int:
    """Return the steps from one evaluation window's start to the next one's.

    Leave-one-out tests one page of each user, so a full window for each costs nothing.
    """
    return 1 if kind == "leave-one-out" else max(1, size // 2)


def window_start(step: np.ndarray, stride: int, size: int) -> np.ndarray:
    """Return where the evaluation window starts that predicts from this step of a history."""
    return np.asarray(np.maximum(0, (step - size) // stride + 1) * stride)


def training_windows(
    split: Split, steps_ahead: int, size: int, rng: np.random.Generator
) -> Windows:
    """Return windows that have every training target once.

    A user's first window is always whole. The later ones are cut at other places in each epoch.
    """
    first, end = _predicting_steps(split, "train", steps_ahead)
    shift = rng.integers(size, size=len(first))
    has_targets = np.flatnonzero(end > first)
    later_user, later = _strided(size - shift, end * (end > size), size)
    user = np.append(has_targets, later_user)
    start = np.append(np.zeros_like(has_targets), np.maximum(size, later))
    stop = np.append(np.full(len(has_targets), size), later + size)
    order = user.argsort(kind="stable")
    user, start, stop = user[order], start[order], stop[order]
    return _windows(split, "train", steps_ahead, size, user, start, start, stop)


def evaluation_windows(split: Split, part: Part, steps_ahead: int, size: int) -> Windows:
    """Return windows that have every target of the part once.

    A target has at least half a window of history, or else all that there is.
    """
    first, end = _predicting_steps(split, part, steps_ahead)
    stride = evaluation_stride(split.kind, size)
    last_start = window_start(end - 1, stride, size)
    user, start = _strided(
        window_start(first, stride, size), (last_start + 1) * (end > first), stride
    )
    first_step = np.where(start > 0, start + size - stride, 0)
    return _windows(split, part, steps_ahead, size, user, start, first_step, start + size)


def without_hidden_rows(split: Split, windows: Windows) -> Windows:
    """Return engagement windows in which every target sees all the steps before it.

    A target that comes after a hidden event gets a window of its own, so this is slow on a log with
    many pages.
    """
    after_hidden = split.sight.after_hidden
    cuts = np.union1d(after_hidden, after_hidden + 1)
    return _divided(split, 0, windows, cuts)


def _predicting_steps(split: Split, part: Part, steps_ahead: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the range of the steps of each user's history that predict the part's events.

    A target is predicted from the step after its visible history at engagement, and from the last
    step of that history at next-item. Steps count from the user's first event.
    """
    starts, ends = split.bounds(part)
    has_events, visible = ends > starts, split.sight.visible
    origin = split.log.offsets[:-1] + steps_ahead
    first = np.maximum(0, visible[starts * has_events] - origin)
    end = np.maximum(0, visible[ends - 1] - origin + 1)
    return first * has_events, end * has_events


def _windows(
    split: Split,
    part: Part,
    steps_ahead: int,
    size: int,
    user: np.ndarray,
    start: np.ndarray,
    first_step: np.ndarray,
    end_step: np.ndarray,
) -> Windows:
    """Return the windows that start at `start` and predict from `first_step:end_step`, if any."""
    sight, origin = split.sight, split.log.offsets[user]
    lowest, highest = (edge[user] for edge in split.bounds(part))

    def first_target_from(step: np.ndarray) -> np.ndarray:
        visible = (origin + step + steps_ahead).astype(sight.visible.dtype)
        return np.asarray(sight.visible.searchsorted(visible).clip(lowest, highest))

    first, end = first_target_from(first_step), first_target_from(end_step)
    kept = end > first
    windows = _reading(split, steps_ahead, (origin + start)[kept], first[kept], end[kept])
    if steps_ahead:
        return _divided(split, steps_ahead, windows, _ends_of_late_pages(split))
    most = TARGETS_PER_SIZE * size
    _, cuts = _strided(windows.first_target + most, windows.end_target, most)
    return _divided(split, steps_ahead, windows, cuts)


def _ends_of_late_pages(split: Split) -> np.ndarray:
    """Return the index after each page that starts less than a second after a hidden event.

    At next-item, a step's query has the time of the next event. For such a page that event is a
    hidden one, so the page must end its window, whose last query has the time of the request.
    """
    sight = split.sight
    if split.rule.hides_request_time:
        return np.zeros(0, np.int64)
    starts = sight.after_hidden[sight.page_start[sight.after_hidden] == sight.after_hidden]
    return np.asarray(sight.page_start.searchsorted(starts.astype(np.int32), "right"))


def _reading(
    split: Split, steps_ahead: int, start: np.ndarray, first: np.ndarray, end: np.ndarray
) -> Windows:
    """Return the windows that read from `start` what the targets `first:end` need."""
    seen = split.sight.visible[end - 1]
    if steps_ahead:
        return Windows(start, seen - start, first, end)
    return Windows(start, np.minimum(seen, first) - start + (end - first), first, end)


def _divided(split: Split, steps_ahead: int, windows: Windows, cuts: np.ndarray) -> Windows:
    """Return the windows, with a new one from each of the targets `cuts`, which ascend."""
    if not len(cuts):
        return windows
    low = cuts.searchsorted(windows.first_target, "right")
    high = cuts.searchsorted(windows.end_target, "left")
    row = np.arange(len(windows)).repeat(high - low + 1)
    edges, place = np.concatenate([[0], cuts, [len(split.log)]]), ranges(low, high + 1)
    first = np.maximum(edges[place], windows.first_target[row])
    end = np.minimum(edges[place + 1], windows.end_target[row])
    return _reading(split, steps_ahead, windows.start[row], first, end)


def _strided(starts: np.ndarray, ends: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the value of every entry of each row's `arange(start, end, stride)`."""
    counts = np.maximum(0, -((starts - ends) // stride))
    row = np.arange(len(starts)).repeat(counts)
    return row, starts[row] + stride * ranges(np.zeros_like(counts), counts)


def shuffled_batches(windows: Windows, size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return the rows of `windows` for each batch, chosen so that there is little padding.

    A batch has `size` windows. If that is 0, it has about `windows.steps_per_batch` steps.
    """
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
    """Yield rows of `windows`, longest first, for batches of about so many steps with padding."""
    rows = np.argsort(-windows.length, kind="stable")
    while len(rows):
        batch, rows = np.split(rows, [max(1, steps // windows.length[rows[0]])])
        yield batch


def sampled(windows: Windows, targets: int) -> Windows:
    """Return a fixed random choice of windows with about so many targets, or all if few more."""
    if windows.targets < 1.5 * targets:
        return windows
    order = np.random.default_rng(0).permutation(len(windows))
    counts = (windows.end_target - windows.first_target)[order]
    return windows[order[: 1 + counts.cumsum().searchsorted(targets)]]
