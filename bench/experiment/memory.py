"""The least memory that a run's largest training step needs, found without taking that step."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from bench.data.windows import Windows, shuffled_batches, training_windows
from bench.experiment.training import architecture, dims_for, reseed
from bench.model.backbone import BACKBONES
from bench.model.encoding import Encoding, count_parameters
from bench.model.tokens import Dims
from bench.store.settings import Settings
from bench.tasks.batch import make_batch
from bench.tasks.task import Model, Task

_PROBED_LENGTH = 128
_PER_PARAMETER = 20
"""Bytes: the weight, its gradient, Adam's two moments, and the epoch's mean."""
_PER_SAMPLED_LOGIT = 12
"""Bytes: the log-softmax, and the gradients before and after it."""


@dataclass(frozen=True)
class Need:
    """In bytes."""

    weights: float
    windows: float
    """What the forward pass keeps for the backward pass."""
    negatives: float
    rows: int
    """Of the largest batch."""

    @property
    def total(self) -> float:
        return self.weights + self.windows + self.negatives


def generous_bound(settings: Settings, items: int) -> float:
    """More than any built-in encoding needs, from the sizes alone."""
    length, passes = settings.max_length, settings.layers + 1
    per_event = passes * (64 * settings.heads * length + 256 * settings.d_model)
    per_event += _PER_SAMPLED_LOGIT * settings.negatives
    weights = settings.d_model * (items + 16 * passes * settings.d_model)
    return settings.batch_size * length * per_event + _PER_PARAMETER * weights


def least_need(
    task: Task, make_encoding: Callable[[Dims], Encoding], settings: Settings, device: torch.device
) -> Need:
    """What short windows keep is measured, and extended as a parabola in their length."""
    backbone = BACKBONES.get(settings.backbone)
    passes = task.model_class(backbone).extra_passes(task)
    encoding = make_encoding(dims_for(task.split, settings, passes, not task.ahead))
    model = task.model(architecture(settings), backbone, encoding, negatives=1).to(device)

    rng = reseed(0, "epoch")
    windows = training_windows(task.split, task.ahead, settings.max_length, rng)
    longest = windows.length.argmax()
    probed = np.linspace(0, min(_PROBED_LENGTH, windows.length[longest]), 4)[1:].clip(min=1)

    def parabola(rows: int) -> np.ndarray:
        copies = windows[np.full(rows, longest)]
        cut = (replace(copies, length=np.full(rows, int(length))) for length in probed)
        kept = [_kept_bytes(model, task, each, device) for each in cut]
        powers = probed.astype(int)[:, None] ** np.arange(3)
        return np.asarray(np.linalg.lstsq(powers, kept, rcond=None)[0])

    # A bias by distance is kept once for all rows, so a further row tells what each one costs.
    of_two = parabola(2)
    of_each = parabola(3) - of_two

    def kept_by(batch: Windows) -> float:
        _, linear, square = of_two + (len(batch) - 2) * of_each
        length = int(batch.length.max())
        return float(length * (linear + square * length))

    batches = [windows[rows] for rows in shuffled_batches(windows, settings.batch_size, rng)]
    sampled = max(batch.targets for batch in batches) * settings.negatives * task.ahead
    return Need(
        weights=_PER_PARAMETER * count_parameters(model),
        windows=max(map(kept_by, batches)),
        negatives=_PER_SAMPLED_LOGIT * sampled,
        rows=max(map(len, batches)),
    )


def _kept_bytes(model: Model, task: Task, windows: Windows, device: torch.device) -> int:
    sizes: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    batch = make_batch(task.split, windows, task.ahead, True, device, model.counted(task, True))
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model.loss(batch)
    return sum(sizes.values())
