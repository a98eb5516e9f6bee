"""No event that a target may not know changes its prediction: not by its values, nor its number.

Every tried target's page starts at `NOW`. All that is later than a second before then is drawn
afresh for each version of the log, so hidden events are added, removed, reordered and restamped.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

import bench
from bench import DAY, Encoding, NotApplicable
from bench.data.windows import evaluation_windows, training_windows, without_hidden_rows
from bench.plugins.encodings import ENCODINGS
from bench.records.setup import Settings
from bench.tasks.backbones import BACKBONES
from bench.tasks.rival import RIVALS, rivals_for
from bench.training.job import origin_tasks
from bench.training.screening import Unsound, screen_trained
from bench.training.trainer import Trainer
from tests.logs import START, read

TASKS = ["engagement", "next-item"]
NOW, USERS, TRIED, ITEMS, TARGET = START + 30 * DAY, 30, 12, 30, 7
CUTS = ",".join(f"{pd.Timestamp(START + day * DAY, unit='s').isoformat()}Z" for day in (20, 25))
SETTINGS = Settings(d_model=16, max_length=8, cuts=CUTS, time_is="start")
LABEL_WINDOW = 600


def page(rng, user, start, size, items=None):
    """Its events are at most 0.8 s after the first, and many have the first one's very time."""
    delays = np.append(0, rng.choice([0, 0, 0.25, 0.5, 0.8], size - 1))
    items = rng.choice(ITEMS, size, replace=False) if items is None else items
    columns = {"user": user, "item": items, "time": start + rng.permutation(delays)}
    columns |= {"clicked": rng.integers(2, size=size), "category": items % 3}
    return pd.DataFrame(columns | {"price": np.cos(items)})


@cache
def known_events():
    """User 0 has none. The others' histories have pages, and are of up to four windows."""
    rng, pages = np.random.default_rng(0), []
    for user in range(1, USERS):
        starts = rng.integers(START, NOW - DAY, size=1 + user % 11 + 9 * (user >= TRIED))
        pages += [page(rng, user, start, rng.choice([1, 1, 2, 5])) for start in starts]
    return pd.concat([*pages, *(page(rng, user, NOW - 1, 1) for user in range(3, TRIED, 3))])


@cache
def version(seed, label_window=0, only_pages=False):
    """The log with one draw of the hidden events."""
    rng, pages = np.random.default_rng(seed), []
    others = np.delete(np.arange(ITEMS), TARGET)
    for user in range(TRIED):
        size = rng.choice([1, 2, 6, 19])
        items = np.append(TARGET, rng.choice(others, size - 1, replace=False))
        pages.append(page(rng, user, NOW, size, items))
        if only_pages:
            continue
        if user in range(3, TRIED, 3) and rng.random() < 0.7:
            # This event does not see the one at NOW − 1, so it is not of the target's page.
            pages.append(page(rng, user, NOW - 0.125, 1, others[:1]))
        for _ in range(rng.integers(4) * bool(label_window)):
            pages.append(page(rng, user, NOW - rng.integers(3, label_window), 2, others[:2]))
        for _ in range(rng.integers(6)):
            pages.append(page(rng, user, NOW + rng.integers(2, DAY), 3, others[:3]))
    for user in rng.integers(TRIED, USERS + 3, size=0 if only_pages else rng.integers(20)):
        items = np.array([rng.choice([TARGET, ITEMS + 1, ITEMS + 2])])
        pages.append(page(rng, user, NOW + rng.choice([-0.5, 0, 9]), 1, items))
    ending = page(np.random.default_rng(0), USERS - 1, NOW + 2 * DAY, 1)
    frame = pd.concat([known_events(), *pages, ending])
    frame["user"] = frame.user.map("u{:02d}".format)
    frame["item"] = frame.item.map("i{:02d}".format)
    return read(frame, "feature=price", label_window=label_window)


@cache
def versions(name, label_window=0, **changes):
    """The task on each version of the log, with the events that are tried there."""
    found, only_pages = [], changes.get("placebo") == "order"
    for seed in range(3):
        log = version(seed, label_window, only_pages)
        (task,) = origin_tasks(log, name, replace(SETTINGS, **changes))
        is_tried = (log.user < TRIED) & (log.item == TARGET) & (log.time == NOW)
        if only_pages:  # the page has moved, and its target is known by a price of its own
            log = replace(log, features=np.where(is_tried[:, None], np.float32(2), log.features))
            (task,) = origin_tasks(log, name, replace(SETTINGS, **changes))
            is_tried = task.split.log.features[:, 0] == 2
        found.append((task, np.intersect1d(np.flatnonzero(is_tried), task.targets("test"))))
    assert len(found[0][1]) >= TRIED - 1
    return found


def trainer_for(task, encoding, backbone):
    make = ENCODINGS.get(encoding) if isinstance(encoding, str) else encoding
    trainer = Trainer(task, make, replace(SETTINGS, backbone=backbone), 0, torch.device("cpu"))
    for parameter in trainer.model.eval().parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return trainer


def windows_of(task, in_training):
    split, ahead, size = task.split, task.steps_ahead, SETTINGS.max_length
    if not in_training:
        return evaluation_windows(split, "test", ahead, size)
    all_trained = replace(split, train_end=split.test_end, closed_ends=None)
    return training_windows(all_trained, ahead, size, np.random.default_rng(0))


@torch.no_grad()
def predictions(trainer, task, targets, in_training=False):
    """The logits, or the scores of training's items."""
    trainer.task, windows = task, windows_of(task, in_training)
    if trainer.keeps_targets_apart:
        windows = without_hidden_rows(task.split, windows)
    batch = trainer.batch(windows[windows.end_target.searchsorted(targets, "right")])
    rows = batch.events.searchsorted(targets)
    assert batch.events[rows].tolist() == targets.tolist()
    if task.steps_ahead:
        return trainer.model.scorer(batch)(rows)[:, : task.split.items].numpy()
    return trainer.model(batch)[rows].numpy()


def largest_change(trainer, tasks, in_training=False):
    first, *others = (predictions(trainer, *each, in_training) for each in tasks)
    return np.abs(np.array(others) - first).max()


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.parametrize("encoding", ENCODINGS.names())
def test_no_encoding_on_any_backbone_notices_them(encoding, name):
    tasks = versions(name)
    for backbone in BACKBONES.names():
        trainer = trainer_for(tasks[0][0], encoding, backbone)
        assert largest_change(trainer, tasks) <= 1e-5, backbone
        assert not trainer.keeps_targets_apart


VARIATIONS = [
    *({"placebo": placebo} for placebo in ("none", "gaps", "offset", "order")),
    {"time_is": "end"},
    {"time_is": "end", "placebo": "gaps"},
    {"query_time": "last-event"},
]
CASES = [(name, changes) for name in TASKS for changes in VARIATIONS]
CASES += [("engagement", {"label_window": LABEL_WINDOW} | each) for each in VARIATIONS[:3]]


@pytest.mark.parametrize(("name", "changes"), CASES, ids=str)
def test_nor_in_training_nor_under_any_placebo_or_clock(name, changes):
    tasks = versions(name, **changes)
    for encoding in ("fade-rope-gap", "siren-rope", "tisasrec"):
        trainer = trainer_for(tasks[0][0], encoding, "strong")
        assert largest_change(trainer, tasks) <= 1e-5, encoding
        assert largest_change(trainer, tasks, in_training=True) <= 1e-5, encoding


@pytest.mark.parametrize(("name", "changes"), CASES, ids=str)
def test_no_rival_notices_them(name, changes):
    for rival in rivals_for(name):
        try:
            first, *others = (
                task.fit_rival(RIVALS.get(rival)).predict(targets)[:, : task.split.items]
                for task, targets in versions(name, **changes)
            )
        except NotApplicable:
            continue
        assert np.abs(np.array(others) - first).max() <= 1e-5, rival


class Counting(Encoding):
    def embed(self, x, query, key):
        return x + torch.arange(x.shape[1])[:, None].sin() * torch.arange(x.shape[2])


class Summing(Encoding):
    def embed(self, x, query, key):
        return x + x.cumsum(1)


class Shifting(Encoding):
    def embed(self, x, query, key):
        gap = key.time.diff(prepend=key.time[:, :1]).clamp(min=0)
        return x + gap[..., None].float().log1p() * torch.arange(x.shape[2]).sin()


class Indexing(Encoding):
    """Its table is too short for a window with a large page."""

    def embed(self, x, query, key):
        return x + torch.ones(self.dims.max_length, 1)[torch.arange(x.shape[1])]


@pytest.mark.parametrize("encoding", [Counting, Summing, Shifting, Indexing])
def test_a_plug_in_that_reads_along_the_window_gets_a_window_for_each_target(encoding):
    report = bench.check_encoding(encoding)
    assert report and "hidden rows" not in report.passed
    assert "tokens.running_sum" in report.warnings[0]
    for tasks in (versions("engagement"), versions("engagement", LABEL_WINDOW)):
        trainer = trainer_for(tasks[0][0], encoding, "strong")
        assert trainer.keeps_targets_apart
        assert largest_change(trainer, tasks) <= 1e-5
        assert largest_change(trainer, tasks, in_training=True) <= 1e-5


def test_in_a_shared_window_such_a_plug_in_would_notice_them_and_is_refused_after_training():
    tasks = versions("engagement")
    trainer = trainer_for(tasks[0][0], Summing, "strong")
    trainer.keeps_targets_apart = False
    assert largest_change(trainer, tasks) > 0.01
    with pytest.raises(Unsound, match="hidden rows"):
        screen_trained(trainer, SETTINGS.max_length)


def test_a_backbone_that_reads_along_the_window_gets_a_window_for_each_target():
    @bench.register_backbone("summing")
    class SummingBackbone(bench.backbone_class("plain")):
        def forward(self, x, attention, actions=None):
            return super().forward(x.cumsum(1), attention, actions)

    tasks = versions("engagement")
    assert largest_change(trainer_for(tasks[0][0], "rope", "summing"), tasks) <= 1e-5


def test_a_window_for_each_target_gives_the_same_step_as_shared_windows():
    def gradients(apart):
        trainer = trainer_for(versions("engagement")[0][0], "hstu-bias", "strong")
        trainer.keeps_targets_apart = apart
        batches = trainer.batches(trainer.windows(np.random.default_rng(0)))
        assert (len(batches) > 1) == apart
        loss = trainer.step(batches, 100)
        return [loss, *(parameter.grad for parameter in trainer.model.parameters())]

    torch.testing.assert_close(gradients(apart=True), gradients(apart=False), atol=1e-4, rtol=1e-4)
