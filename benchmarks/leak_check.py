"""Is ml-100k's calibration above RecTools' figure through a leak? python -m benchmarks.leak_check

It trains the calibration's model twice more: on a log from which the test items have been erased,
and as RecTools trains.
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


class Blind(NextItem):
    """The model's log has one item in place of every test target. Only the ranking knows them."""

    def __init__(self, split: Split) -> None:
        self.true = NextItem(split)
        item = split.log.item.copy()
        item[self.true.targets("test")] = item[0]
        super().__init__(replace(split, log=replace(split.log, item=item)))

    def predict(self, model: Model, batch: Batch) -> np.ndarray:
        return self.true.predict(model, batch)


class LastWindowTrainer(Trainer):
    def windows(self, rng: np.random.Generator) -> Windows:
        starts, ends = self.task.split.bounds("train")
        length = np.minimum(ends - starts - 1, self.settings.max_length)
        return Windows(ends - 1 - length, length, ends - length, ends)


def blind(split: Split, settings: Settings) -> Trainer:
    trainer = Trainer(Blind(split), encoding_class("learned"), settings, 0, CPU)
    trainer.fit()
    return trainer


def as_rectools(split: Split, settings: Settings) -> Trainer:
    """Each user's last window, its learning rate and batch size, and the last step's weights."""
    settings = replace(settings, lr=0.001, batch_size=128)
    trainer = LastWindowTrainer(NextItem(split), encoding_class("learned"), settings, 0, CPU)
    for _ in range(PEER_EPOCHS):
        list(trainer.stretches())
    return trainer


if __name__ == "__main__":
    command = next(each for each in PIECES["calibration"] if MOVIES in each)
    (table,) = resolve(parse(command, "--set", "backbone=plain")).tables
    (task,) = origin_tasks(table.data.log, "next-item", table.setup.settings)
    for name, train in (("test items erased", blind), ("RecTools' schedule", as_rectools)):
        with torch_state(threads=1):
            trainer = train(task.split, table.setup.settings)
            metrics = trainer.task.score(*trainer.predict("test")).metrics
        print(json.dumps({"variant": name, **metrics}), flush=True)
