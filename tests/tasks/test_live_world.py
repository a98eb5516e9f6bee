"""What happens within a second of a request, to anyone, tells nothing about it."""

import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

from bench import DAY, NotApplicable
from bench.data.knowledge import Rule
from bench.data.split import Split
from bench.data.windows import evaluation_windows
from bench.plugins.encodings import ENCODINGS
from bench.records.setup import Settings
from bench.tasks.rival import RIVALS, Rival, rivals_for
from bench.training.job import origin_tasks
from bench.training.trainer import Trainer
from tests.logs import SMALL, START, event_frame, read

SETTINGS = replace(
    Settings.of_profile("quick"), d_model=16, max_length=12, epochs=3, batch_size=16, cuts="0.5,0.6"
)
ITEMS, PAGE, MOMENTS = 120, 4, 900
PLACEBOS = ["none", "gaps", "offset", "order"]


@cache
def generated(kind):
    """A page has related items, milliseconds apart and often across the tick of a second. A
    basket has them at one time. In a burst, many users take one item and share one coin toss."""
    rng, moments = np.random.default_rng(0), MOMENTS
    start = 1000 * (START + 5 * rng.permutation(6 * DAY)[:moments]) + rng.choice([0, 998], moments)
    moment, place = np.divmod(np.arange(moments * PAGE), PAGE)
    frame = pd.DataFrame({"clicked": rng.integers(2, size=moments)[moment]})
    frame["time"] = start[moment] + place * (kind != "baskets")
    if kind == "bursts":
        frame["user"] = rng.integers(100, size=len(frame))
        frame["item"] = rng.integers(ITEMS, size=moments)[moment]
    else:
        frame["user"] = rng.integers(100, size=moments)[moment]
        frame["item"] = PAGE * rng.integers(ITEMS // PAGE, size=moments)[moment] + place
    return read(frame)


def task_of(log, name, **changes):
    (task,) = origin_tasks(log, name, replace(SETTINGS, **changes))
    return task


def trainer_of(task, encoding="fade-rope-gap", **changes):
    settings = replace(SETTINGS, **changes)
    return Trainer(task, ENCODINGS.get(encoding), settings, 0, torch.device("cpu"))


def rivals_of(task):
    for name in rivals_for(task.name):
        try:
            yield task.fit_rival(RIVALS.get(name))
        except NotApplicable:
            continue


def scores_of_all(task):
    """The primary metric of the model, and of each rival."""
    trainer, events = trainer_of(task), task.targets("test")
    trainer.fit()
    results = [trainer.predict("test")]
    results += [(events, task.predict_by_rival(rival, events)) for rival in rivals_of(task)]
    return [task.measure(*result)[task.metrics[0].name].value for result in results]


@pytest.mark.parametrize("placebo", PLACEBOS)
@pytest.mark.parametrize("kind", ["pages", "baskets", "bursts"])
def test_nothing_ranks_better_than_chance(kind, placebo):
    """A page's other items are left out of a rank, so chance is to guess whole pages."""
    together = 1 if kind == "bursts" else PAGE
    gains = 1 / np.log2(1 + np.arange(1, 11, together))
    chance, second_moment = (together * (gains**power).sum() / ITEMS for power in (1, 2))
    standard_error = np.sqrt((second_moment - chance**2) / (0.4 * MOMENTS))
    scores = scores_of_all(task_of(generated(kind), "next-item", placebo=placebo))
    assert max(scores) < chance + 3 * standard_error


@pytest.mark.parametrize("placebo", PLACEBOS)
def test_nothing_predicts_the_coin_that_a_burst_shares(placebo):
    assert min(scores_of_all(task_of(generated("bursts"), "engagement", placebo=placebo))) > 0.99


def test_without_the_second_those_tests_would_fail(monkeypatch):
    monkeypatch.setattr(Split, "under", lambda split, _: replace(split, rule=Rule(delay=1)))
    for kind in ("pages", "bursts"):
        assert max(scores_of_all(task_of(generated(kind), "next-item"))) > 0.3
    assert min(scores_of_all(task_of(generated("bursts"), "engagement"))) < 0.98


def predictions_for(task, target, backbone):
    """An untrained model's and every rival's: logits, or the scores of the whole catalogue."""
    trainer = trainer_of(task, backbone=backbone)
    windows = evaluation_windows(task.split, "test", task.steps_ahead, SETTINGS.max_length)
    model = trainer.model.eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    batch = trainer.batch(windows[(windows.first_target <= target) & (target < windows.end_target)])
    row = np.flatnonzero(batch.events == target)
    with torch.no_grad():
        found = [(model.scorer(batch)(row) if task.steps_ahead else model(batch)[row]).numpy()]
    rivals = rivals_of(task) if backbone == "strong" else []
    return found + [rival.predict(np.array([target])) for rival in rivals]


@pytest.mark.parametrize(
    ("backbone", "time_is"), [("strong", "start"), ("strong", "end"), ("hstu", "start")]
)
@pytest.mark.parametrize("name", ["engagement", "next-item"])
@pytest.mark.parametrize("kind", ["pages", "bursts"])
def test_changing_every_hidden_event_and_label_changes_no_prediction(kind, name, backbone, time_is):
    log = generated(kind)
    task = task_of(log, name, time_is=time_is)
    targets = task.targets("test")
    target = targets[log.micros[targets].argsort()[len(targets) // 2 // PAGE * PAGE + 2]]
    usual = predictions_for(task, target, backbone)

    def are_equal_after_changing(is_changed):
        item = np.where(is_changed, (log.item + 7) % ITEMS, log.item)
        item[target] = item[target] if task.steps_ahead else log.item[target]
        changed = replace(log, item=item, labels=log.labels ^ is_changed[:, None])
        others = predictions_for(task_of(changed, name, time_is=time_is), target, backbone)
        return [np.array_equal(*pair) for pair in zip(usual, others, strict=True)]

    is_hidden = log.micros > log.micros[target] - 1_000_000
    assert (is_hidden & (log.micros <= log.micros[target])).sum() > 1
    assert all(are_equal_after_changing(is_hidden))
    assert not are_equal_after_changing(log.time >= task.split.cuts[0])[0]


def feed():
    """Each article is read for a day."""
    rng, size = np.random.default_rng(0), 6000
    days = rng.uniform(0, 20, size)
    item = 12 + np.floor(days * 12).astype(int) - rng.geometric(0.25, size).clip(max=12)
    user, time = rng.integers(150, size=size), START + (days * DAY).astype(int)
    return read(pd.DataFrame({"user": user, "item": item, "time": time}))


def test_new_items_are_scored_and_only_live_counts_can_rank_them():
    class OfTrainingItems(Rival):
        def predict(self, targets):
            return np.tile(np.arange(self.events.items), (len(targets), 1))

    task = task_of(feed(), "next-item")
    events = task.targets("test")
    assert len(events) == task.split.size("test")
    by_rival = {
        cls: task.score(events, task.predict_by_rival(task.fit_rival(cls), events))
        for cls in (OfTrainingItems, RIVALS.get("trending"))
    }
    frozen, trending = by_rival.values()
    assert frozen.slice_targets["item: new"] > 0.95 * len(events)
    assert frozen.slices["item: new"] == 0 == frozen.metrics["mrr"]

    trainer = trainer_of(task, "rope", epochs=8)
    trainer.fit()
    score = task.measure(*trainer.predict("test"))["ndcg_at_10"].value
    assert score > 0.95 * trending.metrics["ndcg_at_10"] > 0.3


def watched(stamped_at):
    """Videos in a row. A long view is a coin toss, and so is known only when it ends."""
    rng, shape = np.random.default_rng(0), (150, 20)
    is_long = rng.integers(2, size=shape)
    seconds = rng.integers(3, 15, shape) + 40 * is_long
    ends = START + rng.integers(30 * DAY, size=(150, 1)) + seconds.cumsum(axis=1)
    columns = {"item": rng.integers(30, size=shape), "clicked": is_long}
    columns["time"] = ends if stamped_at == "end" else ends - seconds
    frame = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return frame.assign(user=frame.index // 20)


@pytest.mark.parametrize(("unit", "pause"), [(1, 0), (1000, 0), (1, 90)])
def test_end_stamps_are_noticed_also_for_long_events_and_among_pauses(unit, pause):
    rng, shape = np.random.default_rng(0), (200, 40)
    is_long = rng.integers(2, size=shape)
    lasted = unit * (rng.integers(3, 15, shape) + 40 * is_long)
    ends = START + (lasted + rng.exponential(pause, shape).astype(int)).cumsum(axis=1)
    frame = pd.DataFrame({"clicked": is_long.ravel(), "item": rng.integers(30, size=is_long.size)})
    frame["user"] = frame.index // 40
    assert read(frame.assign(time=ends.ravel())).facts["told_by_gap"] == "clicked"
    assert not read(frame.assign(time=(ends - lasted).ravel())).facts["told_by_gap"]


def test_chance_does_not_make_a_small_log_look_stamped_at_its_ends():
    logs = (read(event_frame(12, 20, items=2, seed=seed)) for seed in range(30))
    assert not any(log.facts["told_by_gap"] for log in logs)


def test_a_bulk_import_does_not_decide_the_score():
    rng, size, items = np.random.default_rng(0), 6500, 200
    columns = {"user": rng.integers(500, size=size), "item": rng.integers(items, size=size)}
    frame = pd.DataFrame(columns | {"time": START + rng.integers(30 * DAY, size=size)})
    bulk = pd.DataFrame({"user": 1, "item": range(500), "time": START + 29 * DAY})
    log = read(pd.concat([frame, bulk]))
    task = task_of(log, "next-item", cuts="0.8,0.9")
    targets = task.targets("test")
    assert (log.time[targets] == START + 29 * DAY).sum() == 20
    chance = (1 / np.log2(np.arange(2, 12))).sum() / items
    assert max(scores_of_all(task)) < chance + 0.025  # three standard errors


def test_the_memory_of_ranking_does_not_grow_with_a_users_history():
    def peak(events):
        frame = pd.DataFrame({"user": 0, "time": START + 60 * np.arange(events)})
        task = task_of(read(frame.assign(item=frame.index % 50)), "next-item")
        targets, weights = task.targets("test")[-200:], np.ones((200, 4))
        task.live.scores(targets, weights)  # which sorts the log, once
        tracemalloc.start()
        task.live.scores(targets, weights), task.live.seen_items(targets)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(20_000) < 1.5 * peak(2000)


def test_a_log_that_is_stamped_at_its_events_ends_stops_until_that_is_settled(cli, in_process):
    def run(name, *options):
        grid = "--tasks", "engagement", "--encodings", "gap-embedding", "--rivals", "trees-clock"
        watched(name).to_csv("log.csv", index=False)
        return cli("run", "--datasets", "log.csv", *grid, *SMALL, *options)

    def best_ne(time_is):
        assert run("end", "--set", f"time_is={time_is}", "--out", time_is).status == 0
        return pd.read_csv(f"{time_is}/leaderboard.csv").query("metric == 'ne'")["mean"].min()

    assert run("start", "--dry-run").status == 0
    stopped = run("end")
    assert stopped.status == 2 and "time_is=end" in stopped.err
    assert best_ne("start") < 0.5 and best_ne("end") > 0.98
