"""Windows as tensors, cut from the log's arrays with no work per sample."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from bench.clock import clock_features
from bench.data.split import Split
from bench.data.windows import Windows
from bench.nn.tokens import Tokens, is_captured


@dataclass(frozen=True)
class Batch:
    item: Tensor
    """`[B, S]`, 0 for an item that training has not seen."""
    labels: Tensor
    """`[B, S, labels]` float32."""
    query: Tokens
    key: Tokens
    scored: Tensor
    """`[T]`: the steps whose predictions count, as indices into the flattened `[B, S]`."""
    target_item: Tensor
    """`[T]`."""
    events: np.ndarray
    """`[T]`: the events that those steps predict."""
    counted: Tensor | None = None
    """`[B, S, features]`: what the model has had counted for each event, beyond any window."""
    visible: Tensor | None = None
    """`[B, S]`: how many of the window's events each sees, where ties make that fewer than all
    the earlier ones."""

    @property
    def window_items(self) -> Tensor:
        """`[T, S]`: the items of each target's window."""
        return self.item[self.scored // self.item.shape[1]]

    def at_targets(self, x: Tensor) -> Tensor:
        """`[B, S, ...]` to `[T, ...]`."""
        flat = x.flatten(0, 1)
        is_all = not is_captured() and len(self.scored) == len(flat)
        return flat if is_all else flat.index_select(0, self.scored)


def make_batch(
    split: Split,
    windows: Windows,
    steps_ahead: int,
    request_time: bool,
    device: torch.device,
    counted: np.ndarray | None = None,
) -> Batch:
    """Padding repeats a window's last event, so that it holds nothing from the future."""
    log = split.log
    length = int(windows.length.max())
    steps = np.arange(length + steps_ahead)
    events = windows.start[:, None] + np.minimum(steps, windows.length[:, None] + steps_ahead - 1)
    item, time, fraction = split.item(events), log.time[events], log.fraction(events)
    offset = 0 if log.utc_offset is None else log.utc_offset[events]
    clock = clock_features(time, offset, *split.span)

    step = steps[:length]
    scored = (step >= windows.context[:, None]) & (step < windows.length[:, None])
    if steps_ahead:
        scored &= item[:, steps_ahead:] > 0

    def tensor(array: np.ndarray) -> Tensor:
        made = torch.from_numpy(np.ascontiguousarray(array))
        if device.type == "cuda":  # a copy from pageable memory would wait for the last step
            return made.pin_memory().to(device, non_blocking=True)
        return made.to(device)

    key = query = Tokens(
        position=torch.arange(length, device=device).expand(len(windows), length),
        time=tensor(time[:, :length]),
        clock=tensor(clock[:, :length]),
        category=tensor(split.category(events[:, :length])),
        item=tensor(item[:, :length]),
        features=tensor(split.features(events[:, :length])),
        fraction=tensor(fraction[:, :length]),
    )
    if steps_ahead and request_time:
        # The request's time is known when serving; all else about it would give the answer away.
        query = replace(key, time=tensor(time[:, 1:]), clock=tensor(clock[:, 1:]))
        query = replace(query, fraction=tensor(fraction[:, 1:]), one_ahead=True)
    visible = _visible(split, windows, events)
    return Batch(
        item=key.item,
        labels=tensor(log.labels[events[:, :length]].astype(np.float32)),
        query=query,
        key=key,
        scored=tensor(np.flatnonzero(scored)),
        target_item=tensor(item[:, steps_ahead:][scored]),
        events=events[:, steps_ahead:][scored],
        counted=None if counted is None else tensor(counted[events[:, :length]]),
        visible=None if visible is None else tensor(visible),
    )


def _visible(split: Split, windows: Windows, events: np.ndarray) -> np.ndarray | None:
    """A window that starts within a page has nothing to show to the rest of that page."""
    ends = split.visible_end(events)
    if (ends == events).all():
        return None
    counts: np.ndarray = (ends - windows.start[:, None]).clip(min=0)
    return counts
