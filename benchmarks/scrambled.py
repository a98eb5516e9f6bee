"""A test for leaks on real logs: python -m benchmarks.scrambled [drawn|within-pages] [DATASET ...]

Each log keeps its users and its times, and loses its answers in one of two ways.

`drawn` draws the labels or the items at random. Nothing can then be predicted, so an encoding that
beats chance has read its answer.

`within-pages` shuffles the labels within each page, which keeps each page's size and its count of
clicks. The users' and the items' rates still tell something, and the boosted trees show how much.
An encoding that is far ahead of them has learned the size of a target's page, or its place there.
This control is for engagement alone. At next-item, a page's targets are all scored from one state,
so shuffling them within the page would give the same task again.
"""

import json
from dataclasses import replace

import click
import numpy as np
import torch

from bench import encoding_class
from bench.data.dataset import DATASETS
from bench.data.events import EventLog
from bench.data.knowledge import Rule, Sight
from bench.data.load import load
from bench.data.options import ReadOptions
from bench.nn.torch_state import torch_state
from bench.records.setup import Settings
from bench.tasks.next_item.metrics import ndcg
from bench.tasks.rival import RIVALS
from bench.training.job import origin_tasks
from bench.training.trainer import Trainer
from benchmarks.reference.cases import SEALED, WITH_PAGES, Case
from benchmarks.reference.plan import OURS, SIREN

TREES = "trees-clock"


def drawn(log: EventLog, task: str, rng: np.random.Generator) -> EventLog:
    """Return the log with random labels for the engagement task, or else with random items."""
    if task == "engagement":
        labels = rng.random(log.labels.shape) < log.labels.mean(axis=0)
        return replace(log, labels=labels.astype(np.uint8))
    return replace(log, item=rng.integers(log.item.max() + 1, size=len(log)), category=None)


def within_pages(log: EventLog, rng: np.random.Generator) -> EventLog:
    """Return the log with the labels shuffled within each page."""
    page = Sight.of(log.micros, log.offsets, Rule()).page_start
    order = np.lexsort((rng.random(len(log)), page))
    labelled = None if log.labelled is None else log.labelled[order]
    return replace(log, labels=log.labels[order], labelled=labelled)


def scores_on(log: EventLog, case: Case, with_trees: bool) -> dict[str, float | None]:
    """Train two encodings on a log with one seed, and return their test scores by name.

    With `with_trees`, the boosted trees are scored too.
    """
    settings = Settings.of_profile("suite").for_dataset(DATASETS.get(case.dataset))
    (task,) = origin_tasks(log, case.task, settings)
    targets = task.targets("test")
    predictions = {}
    if with_trees:
        predictions[TREES] = task.predict_by_rival(task.fit_rival(RIVALS.get(TREES)), targets)
    for name in (SIREN, OURS):
        with torch_state(threads=1):
            trainer = Trainer(task, encoding_class(name), settings, 0, torch.device("cpu"))
            trainer.fit()
            predictions[name] = trainer.test()
    return {
        name: task.score(targets, predicted).metrics[case.metric]
        for name, predicted in predictions.items()
    }


@click.command(help=__doc__)
@click.argument("mode", type=click.Choice(["drawn", "within-pages"]), default="drawn")
@click.argument("datasets", nargs=-1)
def main(mode: str, datasets: tuple[str, ...]) -> None:
    """Scramble each chosen data set, train on it, and print its scores as a line of JSON."""
    for case in (*SEALED, *WITH_PAGES):
        if datasets and case.dataset not in datasets:
            continue
        if mode == "within-pages" and case.task == "next-item":
            continue
        log = load(case.dataset, ReadOptions()).log
        rng = np.random.default_rng(0)
        if mode == "drawn":
            ranks = np.arange(1, log.item.max() + 2)
            chance = 1.0 if case.task == "engagement" else float(ndcg(ranks, 10).mean())
            random_log = drawn(log, case.task, rng)
            scores = {"chance": chance} | scores_on(random_log, case, with_trees=False)
        else:
            scores = scores_on(within_pages(log, rng), case, with_trees=True)
        line = {"dataset": case.dataset, "task": case.task, "scores": scores}
        click.echo(json.dumps(line))


if __name__ == "__main__":
    main()
