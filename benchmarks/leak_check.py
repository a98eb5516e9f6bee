"""Check whether a leak puts ml-100k's calibration above the figure of RecTools.

Run it with `python -m benchmarks.leak_check`. It trains the calibration's model twice more: on a
log from which the test items have been erased, and as RecTools trains.
"""

import json
from dataclasses import replace

import numpy as np

from bench import encoding_class
from bench.data.split import Split
from bench.data.windows import Windows
from bench.nn.torch_state import torch_state
from bench.records.setup import Settings
from bench.sweep.resolve import resolve
from bench.tasks.batch import Batch
from bench.tasks.next_item.task import NextItem
from bench.tasks.task import Model
from bench.training.job import origin_tasks
from bench.training.trainer import Trainer
from benchmarks.peer import CPU, PEER_EPOCHS
from benchmarks.reference.making import parse
from benchmarks.reference.plan import MOVIES, PIECES


class NextItemWithErasedTargets(NextItem):
    """The next-item task on a log in which one fixed item replaces every test target.

    Only the final ranking uses the true targets, so the model cannot have read them.
    """

    def __init__(self, split: Split) -> None:
        self.true_task = NextItem(split)
        item = split.log.item.copy()
        item[self.true_task.targets("test")] = item[0]
        super().__init__(replace(split, log=replace(split.log, item=item)))

    def predict(self, model: Model, batch: Batch) -> np.ndarray:
        return self.true_task.predict(model, batch)


class LastWindowTrainer(Trainer):
    """A trainer that uses only each user's last window of training events, as RecTools does."""

    def windows(self, rng: np.random.Generator) -> Windows:
        starts, ends = self.task.split.bounds("train")
        length = np.minimum(ends - starts - 1, self.settings.max_length)
        return Windows(ends - 1 - length, length, ends - length, ends)


def train_with_erased_targets(split: Split, settings: Settings) -> Trainer:
    """Train the `learned` encoding on a log whose test items are erased, and return the trainer."""
    trainer = Trainer(NextItemWithErasedTargets(split), encoding_class("learned"), settings, 0, CPU)
    trainer.fit()
    return trainer


def train_as_rectools(split: Split, settings: Settings) -> Trainer:
    """Train the `learned` encoding as RecTools would, and return the trainer.

    It uses each user's last window, and the learning rate and batch size of RecTools. It keeps the
    weights of the last step.
    """
    settings = replace(settings, lr=0.001, batch_size=128)
    trainer = LastWindowTrainer(NextItem(split), encoding_class("learned"), settings, 0, CPU)
    for _ in range(PEER_EPOCHS):
        list(trainer.stretches())  # trains for one epoch
    return trainer


if __name__ == "__main__":
    command = next(each for each in PIECES["calibration"] if MOVIES in each)
    (table,) = resolve(parse(command, "--set", "backbone=plain")).tables
    (task,) = origin_tasks(table.data.log, "next-item", table.setup.settings)
    for name, train in (
        ("test items erased", train_with_erased_targets),
        ("RecTools' schedule", train_as_rectools),
    ):
        with torch_state(threads=1):
            trainer = train(task.split, table.setup.settings)
            metrics = trainer.task.score(*trainer.predict("test")).metrics
        print(json.dumps({"variant": name, **metrics}), flush=True)
