"""The one training loop, for both tasks and every encoding."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.data.split import Part, Split
from bench.data.windows import (
    Windows,
    evaluation_windows,
    shuffled_batches,
    sorted_batches,
    training_windows,
)
from bench.errors import describe
from bench.nn.backbone import Architecture
from bench.nn.encoding import Encoding
from bench.nn.tokens import Dims
from bench.nn.torch_state import SeparateRandomness
from bench.plugins.deadline import deadline
from bench.plugins.encodings import ENCODINGS
from bench.records.setup import RunSpec, Settings
from bench.storage import atomic
from bench.tasks.backbones import BACKBONES
from bench.tasks.batch import Batch, make_batch
from bench.tasks.metric import Diverged, as_loss
from bench.tasks.task import Task
from bench.terminal import say

CHECKPOINT_SECONDS = 5.0
"""An epoch's end is saved once this much work would otherwise be lost."""
_EVALUATION_STEPS = 8192
_EVENTS_PER_LIMIT = 1_000_000


def time_allowance(task: Task) -> float:
    """How many times the usual deadline applies: in a large log, in proportion to its events."""
    return max(1.0, len(task.split.log) / _EVENTS_PER_LIMIT)


def dims_for(
    split: Split, settings: Settings, extra_passes: int = 0, pooling: bool = False
) -> Dims:
    origin, span = split.span
    return Dims(
        model=settings.d_model,
        heads=settings.heads,
        layers=settings.layers + extra_passes,
        max_length=settings.max_length,
        categories=split.categories,
        time_origin=origin,
        time_span=span,
        items=split.items + 1,
        features=sum(scaling.width for scaling in split.scalings),
        pooling=pooling,
    )


def architecture(settings: Settings) -> Architecture:
    return Architecture(
        width=settings.d_model,
        heads=settings.heads,
        layers=settings.layers,
        feed_forward=settings.feed_forward * settings.d_model,
        dropout=settings.dropout,
        residual_scale=settings.residual_scale,
        attention_scale=settings.attention_scale,
        head_widths=tuple(map(int, settings.head_widths.split("x"))),
        max_length=settings.max_length,
    )


def reseed(seed: int, purpose: str, epoch: int = 0) -> np.random.Generator:
    """Each stage's randomness stands alone, so a resumed run repeats an undisturbed one."""
    rng = np.random.default_rng([seed, epoch, *purpose.encode()])
    torch.manual_seed(int(rng.integers(2**63)))
    return rng


@dataclass
class Progress:
    """All that a checkpoint holds besides the model and the optimiser."""

    epoch: int = 0
    best_epoch: int = 0
    best: float = math.nan
    best_state: dict[str, Any] = field(default_factory=dict)
    curves: dict[str, list[float | None]] = field(default_factory=dict)
    training_seconds: float = 0.0
    targets: int = 0
    steps: int = 0


class Trainer:
    """For one seed, every encoding gets the same backbone, batches and dropout."""

    def __init__(
        self,
        task: Task,
        make_encoding: Callable[[Dims], Encoding],
        settings: Settings,
        seed: int,
        device: torch.device,
    ) -> None:
        self.task, self.settings, self.seed, self.device = task, settings, seed, device
        reseed(self.seed, "encoding")
        backbone = BACKBONES.get(settings.backbone)
        extra_passes = task.model_class(backbone).extra_passes()
        encoding = make_encoding(dims_for(task.split, settings, extra_passes, task.shows_labels))
        if encoding.overrides("fit"):
            encoding.fit(task.split.training_events.copy())
        reseed(self.seed, "backbone")
        blueprint = task.blueprint(architecture(settings), backbone, encoding)
        self.model = task.build(replace(blueprint, negatives=settings.negatives))
        self.model.to(device)
        # Decay would pull an encoding's frequencies and gates to zero, so it is spared.
        decayed: list[Tensor] = []
        spared: list[Tensor] = []
        for name, parameter in self.model.named_parameters():
            decays = parameter.dim() > 1 and not name.startswith("encoding.")
            (decayed if decays else spared).append(parameter)
        groups: Any = [{"params": decayed}, {"params": spared, "weight_decay": 0.0}]
        can_fuse = all(parameter.is_floating_point() for parameter in spared)
        optimiser = partial(torch.optim.AdamW, lr=settings.lr, weight_decay=settings.weight_decay)
        self.optimiser = optimiser(groups, fused=can_fuse)
        self.progress = Progress()
        self._encodings_randomness = SeparateRandomness(encoding, device)
        self._deadline = partial(deadline, time_allowance(task))

    @classmethod
    def of(cls, spec: RunSpec, task: Task, device: torch.device) -> "Trainer":
        make_encoding = partial(ENCODINGS.get(spec.method), **spec.options)
        return cls(task, make_encoding, spec.settings, spec.seed, device)

    def autocast(self) -> AbstractContextManager[Any]:
        enabled = self.settings.precision == "bfloat16"
        return torch.autocast(self.device.type, torch.bfloat16, enabled=enabled)

    def batch(self, windows: Windows) -> Batch:
        task, model = self.task, self.model
        batch = make_batch(task.split, windows, task.steps_ahead, self.device)
        return task.with_counts(batch, windows, model.training) if model.reads_counts else batch

    def step(self, batch: Batch, usual_targets: float) -> Tensor:
        """Dividing by the usual count, not this batch's, weighs short and long windows alike."""
        with self._deadline():
            with self.autocast():
                loss = self.model.loss(batch)
            self.optimiser.zero_grad()
            torch.autograd.backward(loss / usual_targets)
        self.optimiser.step()
        return loss.detach()

    def windows(self, rng: np.random.Generator) -> Windows:
        task = self.task
        return training_windows(task.split, task.steps_ahead, self.settings.max_length, rng)

    def steps(self) -> Iterator[tuple[Tensor, int]]:
        """Train on the next epoch's batches, yielding each one's loss and count of targets."""
        settings, epoch = self.settings, self.progress.epoch
        reseed(self.seed, "hooks", epoch)
        self._encodings_randomness.start()
        rng = reseed(self.seed, "epoch", epoch)
        windows = self.windows(rng)
        batches = shuffled_batches(windows, settings.batch_size, rng)
        usual_targets = windows.targets / len(batches)
        self.model.train()
        for index, rows in enumerate(batches):
            if settings.schedule == "cosine":
                done = (epoch + index / len(batches)) / settings.epochs
                for group in self.optimiser.param_groups:
                    group["lr"] = settings.lr * (1 + math.cos(math.pi * done)) / 2
            batch = self.batch(windows[rows])
            yield self.step(batch, usual_targets), len(batch.events)

    @property
    def clock(self) -> Callable[[], float]:
        """One thread's own time leaves out the moments when other processes had its core."""
        alone = self.device.type == "cpu" and self.settings.threads == 1
        return time.thread_time if alone else time.perf_counter

    def train_epoch(self) -> tuple[float, list[Tensor]]:
        """The epoch's mean loss, and its mean weights.

        Those weights are what is validated and kept. The last step's would add the noise of a
        few batches to early stopping and to every comparison.
        """
        now = self.clock
        started = now()
        total, targets = torch.zeros((), device=self.device), 0
        weights = self._weights()
        means = [weight.clone() for weight in weights]
        for step, (loss, count) in enumerate(self.steps(), start=1):
            total += loss
            targets += count
            self.progress.steps += 1
            torch._foreach_lerp_(means, weights, 1 / step)
        mean_loss = total.item() / targets
        self.progress.epoch += 1
        self.progress.targets += targets
        self.progress.training_seconds += now() - started
        if not math.isfinite(mean_loss):
            epoch = self.progress.epoch
            raise Diverged(f"the loss is {mean_loss} in epoch {epoch}; try a lower --set lr")
        return mean_loss, means

    def _weights(self) -> list[Tensor]:
        return [weight.detach() for weight in self.model.parameters() if weight.requires_grad]

    @contextmanager
    def using(self, weights: list[Tensor]) -> Iterator[None]:
        """Put these weights into the model for a while."""
        held = [weight.clone() for weight in self._weights()]
        torch._foreach_copy_(self._weights(), weights)
        yield
        torch._foreach_copy_(self._weights(), held)

    def predict(self, part: Part, length: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """A part's targets, in order, and the model's predictions for them."""
        task, size = self.task, length or self.settings.max_length
        windows = evaluation_windows(task.split, part, task.steps_ahead, size)
        events, predictions = [], []
        self.model.eval()
        with torch.no_grad(), self.autocast():
            for rows in sorted_batches(windows, max(1, _EVALUATION_STEPS // size)):
                batch = self.batch(windows[rows])
                events.append(batch.events)
                with self._deadline():
                    predictions.append(task.predict(self.model, batch))
        order = np.concatenate(events).argsort()
        return np.concatenate(events)[order], np.concatenate(predictions)[order]

    def test(self) -> np.ndarray:
        """Predictions for the test targets, on windows of `test_length` if that is set."""
        length = self.settings.test_length or self.settings.max_length
        if length > self.settings.max_length:
            self.model.encoding.stretch(length / self.settings.max_length)
        return self.predict("test", length)[1]

    @property
    def ran_out_of_patience(self) -> bool:
        progress = self.progress
        epochs_waited = progress.epoch - progress.best_epoch
        steps_waited = epochs_waited * progress.steps / max(1, progress.epoch)
        has_waited = 0 < self.settings.patience <= epochs_waited
        return has_waited and steps_waited >= self.model.backbone.patience_steps

    @property
    def is_undertrained(self) -> bool:
        """Whether it met the epoch limit while still improving."""
        return not self.ran_out_of_patience and self.progress.epoch - self.progress.best_epoch <= 1

    def fit(
        self,
        checkpoint: Path | None = None,
        on_epoch: Callable[[int], None] | None = None,
        epochs: int = 0,
    ) -> None:
        """Train until validation stops improving, and leave the model at its best epoch.

        With `epochs`, train for so many, and validate nothing.
        """
        if checkpoint and checkpoint.exists():
            self._resume(checkpoint)
        saved_at, progress = time.monotonic(), self.progress
        while progress.epoch < (epochs or self.settings.epochs) and not self.ran_out_of_patience:
            loss, mean_weights = self.train_epoch()
            with self.using(mean_weights):
                if epochs or self._validate(loss):
                    progress.best_epoch = progress.epoch
                    progress.best_state = copy.deepcopy(self.model.state_dict())
            if checkpoint and time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                self.save(checkpoint)
                saved_at = time.monotonic()
            if on_epoch:
                on_epoch(progress.epoch)
        self.model.load_state_dict(progress.best_state)

    def _validate(self, training_loss: float) -> bool:
        """Whether this is the best result so far."""
        progress, primary = self.progress, self.task.metrics[0]
        measures = self.task.measure(*self.predict("valid"))
        values = {f"valid_{name}": measure.value for name, measure in measures.items() if measure}
        values |= {"train_loss": training_loss}
        with self._deadline():
            scalars = self.model.encoding.scalars()
        values |= {f"encoding_{name}": float(value) for name, value in scalars.items()}
        for name, value in values.items():
            curve = progress.curves.setdefault(name, [])
            curve += [None] * (progress.epoch - 1 - len(curve))
            curve.append(value if math.isfinite(value) else None)
        value = values[f"valid_{primary.name}"]
        is_best = (
            not progress.best_epoch or as_loss(value - progress.best, primary.lower_is_better) < 0
        )
        progress.best = value if is_best else progress.best
        return is_best

    def save(self, path: Path) -> None:
        state = {"model": self.model.state_dict(), "optimiser": self.optimiser.state_dict()}
        try:
            with atomic(path) as stream:
                torch.save(state | {"progress": vars(self.progress)}, stream)
        except (OSError, RuntimeError) as error:
            say(f"No checkpoint could be written ({describe(error)}); training goes on.")

    def _resume(self, path: Path) -> None:
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
            progress = Progress(**state["progress"])
        except Exception as error:  # a damaged file can fail in many ways
            say(f"{path} cannot be read ({describe(error)}); this run starts again.")
            return
        self.model.load_state_dict(state["model"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.progress = progress
