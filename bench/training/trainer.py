"""The one training loop, for both tasks and every encoding."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.data.split import Part, Split
from bench.data.windows import (
    Windows,
    evaluation_windows,
    sampled,
    shuffled_batches,
    sorted_batches,
    training_windows,
    without_hidden_rows,
)
from bench.errors import describe
from bench.nn.backbone import Architecture
from bench.nn.encoding import Encoding
from bench.nn.tokens import Dims
from bench.nn.torch_state import SeparateRandomness
from bench.plugins.checking import hidden_rows
from bench.plugins.deadline import deadline
from bench.plugins.encodings import ENCODINGS
from bench.records.setup import RunSpec, Settings
from bench.storage import atomic
from bench.tasks.backbones import BACKBONES
from bench.tasks.batch import Batch
from bench.tasks.metric import Diverged, as_loss
from bench.tasks.task import Task
from bench.terminal import say
from bench.training.optimiser import AdamW

CHECKPOINT_SECONDS = 5.0
"""An epoch's end is saved once this much work would otherwise be lost."""
STRETCH = 64
"""A long epoch is validated in stretches of at least so many steps."""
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
    """The epochs that have begun."""
    steps: int = 0
    targets: int = 0
    training_seconds: float = 0.0
    mean_weights: list[Tensor] = field(default_factory=list)
    """A running mean, which is what is validated and kept. The last step's weights would add the
    noise of a few batches to early stopping and to every comparison."""
    validation: float = math.nan
    """The fitted model's primary metric on the whole validation part."""
    best: float = math.nan
    """The same on the sample, so far."""
    best_state: dict[str, Any] = field(default_factory=dict)
    best_length: float = 0.0
    """In epochs."""
    best_step: int = 0
    validations_waited: int = 0
    curves: dict[str, list[float | None]] = field(default_factory=dict)
    """For each epoch, the values at its best validation."""

    @property
    def best_epoch(self) -> int:
        return math.ceil(self.best_length)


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
        backbone = BACKBONES.get(settings.backbone)
        extra_passes = task.model_class(backbone).extra_passes()
        dims = dims_for(task.split, settings, extra_passes, task.shows_labels)
        self.keeps_targets_apart = task.has_hidden_rows and (
            hidden_rows.read_by_encoding(make_encoding, dims)
            or hidden_rows.read_by_backbone(backbone, architecture(settings))
        )
        """Whether the model could read the hidden rows of a window, which must then have none."""
        reseed(self.seed, "encoding")
        encoding = make_encoding(dims)
        if encoding.overrides("fit"):
            encoding.fit(task.split.training_events.copy())
        reseed(self.seed, "backbone")
        blueprint = task.blueprint(architecture(settings), backbone, encoding)
        self.model = task.build(replace(blueprint, negatives=settings.negatives))
        self.model.to(device)
        self.optimiser = AdamW(self.model, settings.lr, settings.weight_decay)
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
        """Return these windows as the model's input."""
        task, model = self.task, self.model
        batch = task.batch(windows, self.device)
        return task.with_counts(batch, windows, model.training) if model.reads_counts else batch

    def batches(self, windows: Windows) -> list[Batch]:
        """Return the input of one step on these windows. It is one batch, unless that is unsafe."""
        if not self.keeps_targets_apart:
            return [self.batch(windows)]
        apart = without_hidden_rows(self.task.split, windows)
        steps = len(windows) * int(windows.length.max())
        return [self.batch(apart[rows]) for rows in sorted_batches(apart, steps)]

    def step(self, batches: list[Batch], usual_targets: float) -> Tensor:
        """Take one step on these batches together, and return their summed loss.

        Dividing by the usual count of targets, and not by this step's, weighs all targets alike.
        """
        self.optimiser.zero_grad()
        losses = []
        for batch in batches:
            with self._deadline():
                with self.autocast():
                    loss = self.model.loss(batch)
                torch.autograd.backward(loss / usual_targets)
            losses.append(loss.detach())
        self.optimiser.step()
        return sum(losses[1:], losses[0])

    def windows(self, rng: np.random.Generator) -> Windows:
        task = self.task
        return training_windows(task.split, task.steps_ahead, self.settings.max_length, rng)

    def steps(self) -> Iterator[tuple[Tensor, int, int]]:
        """Train for an epoch. Yields a loss, its count of targets, and the epoch's steps."""
        settings, epoch = self.settings, self.progress.epoch
        reseed(self.seed, "hooks", epoch)
        self._encodings_randomness.start()
        rng = reseed(self.seed, "epoch", epoch)
        windows = self.windows(rng)
        batches = shuffled_batches(windows, settings.batch_size, rng)
        usual_targets = windows.targets / len(batches)
        self.progress.epoch += 1
        for index, rows in enumerate(batches):
            if not self.model.training:
                self.model.train()
            if settings.schedule == "cosine":
                done = (epoch + index / len(batches)) / settings.epochs
                self.optimiser.lr = settings.lr * (1 + math.cos(math.pi * done)) / 2
            inputs = self.batches(windows[rows])
            targets = sum(len(batch.events) for batch in inputs)
            yield self.step(inputs, usual_targets), targets, len(batches)

    @property
    def clock(self) -> Callable[[], float]:
        """One thread's own time leaves out the moments when other processes had its core."""
        alone = self.device.type == "cpu" and self.settings.threads == 1
        return time.thread_time if alone else time.perf_counter

    def stretches(self) -> Iterator[tuple[float, float]]:
        """Train for an epoch. After each stretch, yields its mean loss and the epochs so far."""
        progress, now, weights = self.progress, self.clock, self._weights()
        progress.mean_weights = progress.mean_weights or [weight.clone() for weight in weights]
        started, total, targets = now(), torch.zeros((), device=self.device), 0
        for step, (loss, count, steps) in enumerate(self.steps(), start=1):
            total, targets, progress.steps = total + loss, targets + count, progress.steps + 1
            horizon = max(1, min(steps / 2, progress.steps / 4))
            torch._foreach_lerp_(progress.mean_weights, weights, 1 / horizon)
            stretches = max(1, steps // STRETCH)
            if step * stretches % steps >= stretches:
                continue
            mean_loss = total.item() / max(1, targets)
            progress.targets += targets
            progress.training_seconds += now() - started
            if not math.isfinite(mean_loss):
                epoch = progress.epoch
                raise Diverged(f"the loss is {mean_loss} in epoch {epoch}; try a lower --set lr")
            yield mean_loss, progress.epoch - 1 + step / steps
            started, total, targets = now(), torch.zeros_like(total), 0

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
        return self._predict(self._evaluation_windows(part, length))

    def _evaluation_windows(self, part: Part, length: int = 0) -> Windows:
        task, size = self.task, length or self.settings.max_length
        return evaluation_windows(task.split, part, task.steps_ahead, size)

    def _predict(self, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
        task, events, predictions = self.task, [], []
        self.model.eval()
        if self.keeps_targets_apart:
            windows = without_hidden_rows(task.split, windows)
        with torch.no_grad(), self.autocast():
            for rows in sorted_batches(windows, _EVALUATION_STEPS):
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
        settings, waited = self.settings, progress.steps - progress.best_step
        if not 0 < settings.patience <= progress.validations_waited:
            return False
        # A model that was slow to get here has that much longer to go on.
        in_epochs = progress.best_step * settings.patience / progress.best_length
        slow_start = min(progress.best_step / 2, in_epochs / 2)
        return waited >= max(self.model.backbone.patience_steps, slow_start)

    @property
    def is_undertrained(self) -> bool:
        """Whether it met the epoch limit while still improving."""
        return not self.ran_out_of_patience and self.progress.epoch - self.progress.best_epoch <= 1

    def fit(
        self,
        checkpoint: Path | None = None,
        on_epoch: Callable[[int], None] | None = None,
        epochs: float = 0,
    ) -> None:
        """Train until validation stops improving, and leave the model at its best.

        With `epochs`, train for so many, and validate nothing.
        """
        if checkpoint and checkpoint.exists():
            self._resume(checkpoint)
        saved_at, progress = time.monotonic(), self.progress
        while progress.epoch < (epochs or self.settings.epochs) and not self.ran_out_of_patience:
            for loss, length in self.stretches():
                with self.using(progress.mean_weights):
                    progress.validations_waited += 1
                    if epochs or self._validate(loss):
                        progress.best_length, progress.best_step = length, progress.steps
                        progress.best_state = copy.deepcopy(self.model.state_dict())
                        progress.validations_waited = 0
                if self.ran_out_of_patience or 0 < epochs <= length:
                    break
            if checkpoint and time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                self.save(checkpoint)
                saved_at = time.monotonic()
            if on_epoch:
                on_epoch(progress.epoch)
        self.model.load_state_dict(progress.best_state)
        progress.validation = progress.best
        if not epochs and len(self._sample) < len(self._evaluation_windows("valid")):
            whole = self._measured(*self.predict("valid"))
            progress.validation = whole[f"valid_{self.task.metrics[0].name}"]

    @cached_property
    def _sample(self) -> Windows:
        """Of the validation part; the same for every encoding and seed."""
        return sampled(self._evaluation_windows("valid"), self.task.sample_size)

    def _measured(self, events: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
        measures = self.task.measure(events, predictions)
        return {f"valid_{name}": measure.value for name, measure in measures.items() if measure}

    def _validate(self, training_loss: float) -> bool:
        """Whether this is the best result so far."""
        progress, primary = self.progress, self.task.metrics[0]
        values = self._measured(*self._predict(self._sample)) | {"train_loss": training_loss}
        with self._deadline():
            scalars = self.model.encoding.scalars()
        values |= {f"encoding_{name}": float(value) for name, value in scalars.items()}
        value, epoch = values[f"valid_{primary.name}"], progress.epoch

        def beats(other: float | None) -> bool:
            return other is None or not as_loss(value - other, primary.lower_is_better) >= 0

        if all(map(beats, progress.curves.get(f"valid_{primary.name}", [])[epoch - 1 :])):
            for name, number in values.items():
                curve = progress.curves.setdefault(name, [])
                curve += [None] * (epoch - len(curve))
                curve[-1] = number if math.isfinite(number) else None
        is_best = beats(progress.best)
        progress.best = value if is_best else progress.best
        return is_best

    def save(self, path: Path) -> None:
        state = {"model": self.model.state_dict(), "optimiser": self.optimiser.state}
        try:
            with atomic(path) as stream:
                torch.save(state | {"progress": vars(self.progress)}, stream)
        except (OSError, RuntimeError) as error:
            say(f"No checkpoint could be written ({describe(error)}); training goes on.")

    def _resume(self, path: Path) -> None:
        try:
            state = torch.load(path, map_location=self.device, weights_only=True)
            progress = Progress(**state["progress"])
        except Exception as error:  # a damaged file can fail in many ways
            say(f"{path} cannot be read ({describe(error)}); this run starts again.")
            return
        self.model.load_state_dict(state["model"])
        self.optimiser.state = state["optimiser"]
        self.progress = progress
