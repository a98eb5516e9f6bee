"""Windows as tensors, cut from the log's arrays with no work per sample."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.clock import clock_features
from bench.data.split import Split
from bench.data.windows import Windows
from bench.grouping import ranges
from bench.nn.tokens import Tokens


@dataclass(frozen=True)
class Experts:
    """The live counts, for a model that mixes them into its ranking."""

    item: Tensor
    """`[B, S]`, by the catalogue's numbers, which new items have too."""
    scores: Callable[[Any, Tensor], Tensor]
    """As `Live.scores`, for some rows of the targets."""
    of_target: Tensor | None = None
    """In training, `[T, EXPERTS]`: each one's share of the target."""
    votes: Tensor | None = None
    """In training, `[T, 2, S]`: what each step gives the target, as habit and by its neighbours."""


@dataclass(frozen=True)
class Batch:
    item: Tensor
    """`[B, S]`, 0 for an item that training has not seen."""
    labels: Tensor
    """`[B, S, labels]` float32, with NaN for one that is missing."""
    query: Tokens
    key: Tokens
    scored: Tensor
    """`[T]`: the step that predicts each target, as an index into the flattened `[B, S]`."""
    target_item: Tensor
    """`[T]`."""
    events: np.ndarray
    """`[T]`: the targets."""
    counted: Tensor | None = None
    """`[B, S, features]`: what the model has had counted for each event, beyond any window."""
    visible: Tensor | None = None
    """`[B, S]`: how many of the window's events each sees, where ties make that fewer than all
    the earlier ones."""
    experts: Experts | None = None
    keys: int = 0
    """If not 0, no step sees any but the first so many."""

    @property
    def rows(self) -> Tensor:
        """`[T]`: each target's window."""
        return self.scored // self.item.shape[1]

    def at_targets(self, x: Tensor) -> Tensor:
        """`[B, S, ...]` to `[T, ...]`."""
        return x.flatten(0, 1).index_select(0, self.scored)


def to_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    made = torch.from_numpy(np.ascontiguousarray(array))
    if device.type == "cuda":  # a copy from pageable memory would wait for the last step
        return made.pin_memory().to(device, non_blocking=True)
    return made.to(device)


def events_of(windows: Windows, steps_ahead: int = 0) -> np.ndarray:
    """`[B, S + steps_ahead]`. Padding repeats the last, so that it holds nothing of the future."""
    steps = np.arange(windows.length.max() + steps_ahead)
    last = windows.length[:, None] + steps_ahead - 1
    return np.asarray(windows.start[:, None] + np.minimum(steps, last))


def make_batch(split: Split, windows: Windows, steps_ahead: int, device: torch.device) -> Batch:
    log, tensor = split.log, partial(to_tensor, device=device)
    length, timed = int(windows.length.max()), events_of(windows, steps_ahead)
    events, time, fraction = timed[:, :length], log.time[timed], log.fraction(timed)
    offset = 0 if log.utc_offset is None else log.utc_offset[timed]
    clock = clock_features(time, offset, *split.span)
    if steps_ahead:  # padding would otherwise hold the item of the last target
        events = events_of(windows)

    key = query = Tokens(
        position=torch.arange(length, device=device).expand(len(windows), length),
        time=tensor(time[:, :length]),
        clock=tensor(clock[:, :length]),
        category=tensor(split.category(events)),
        item=tensor(split.item(events)),
        features=tensor(split.features(events)),
        fraction=tensor(fraction[:, :length]),
    )
    if steps_ahead and not split.rule.hides_request_time:
        # The request's time is known when serving; all else about it would give the answer away.
        query = replace(key, time=tensor(time[:, 1:]), clock=tensor(clock[:, 1:]))
        query = replace(query, fraction=tensor(fraction[:, 1:]), one_ahead=True)

    visible, targets = split.knowledge.visible, ranges(windows.first_target, windows.end_target)
    row = np.arange(len(windows)).repeat(windows.end_target - windows.first_target)
    if not steps_ahead and log.labelled is not None:
        has_label = log.labelled[targets].any(axis=1)
        targets, row = targets[has_label], row[has_label]
    step = (visible[targets] - 1 if steps_ahead else targets) - windows.start[row]
    has_pages = not steps_ahead and (visible[events] < events).any()
    # A window that starts within a page has nothing to show to the rest of that page.
    seen = (visible[events] - windows.start[:, None]).clip(min=0)
    return Batch(
        item=key.item,
        labels=tensor(log.labels_at(events)),
        query=query,
        key=key,
        scored=tensor(row * length + step),
        target_item=tensor(split.item(targets)),
        events=targets,
        visible=tensor(seen) if has_pages else None,
    )
