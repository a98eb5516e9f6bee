"""Labels that are coin tosses cannot be predicted, also where a page of events shares one toss."""

from dataclasses import replace
from functools import cache
from itertools import cycle, product

import numpy as np
import pandas as pd
import pytest
import torch

from bench.data.knowledge import Rule
from bench.data.split import Split
from bench.data.windows import Windows
from bench.defaults import CORE_ENCODINGS
from bench.plugins.encodings import ENCODINGS
from bench.records.setup import Settings
from bench.tasks.backbones import BACKBONES
from bench.tasks.rival import RIVALS, rivals_for
from bench.training.job import origin_tasks
from bench.training.trainer import Trainer
from tests.logs import START, read

PAGE = 5
SETTINGS = replace(
    Settings.of_profile("quick"), d_model=16, max_length=12, epochs=3, batch_size=16, cuts="0.3,0.4"
)
CASES = list(product((True, False), ("none", "gaps", "offset", "order")))


@cache
def tosses(shared):
    """A page's events are milliseconds apart, within one second."""
    rng = np.random.default_rng(0)
    users, pages = 300, 8
    time = START + np.sort(rng.integers(30 * 86400, size=(users, pages)), axis=1).repeat(PAGE)
    toss = rng.integers(2, size=len(time))
    frame = {
        "user": np.arange(users).repeat(pages * PAGE),
        "item": rng.integers(30, size=len(time)),
        "time": 1000 * time + np.tile(np.arange(PAGE), users * pages),
        "clicked": toss[::PAGE].repeat(PAGE) if shared else toss,
        "category": rng.integers(3, size=len(time)),
        "price": rng.normal(size=len(time)),
    }
    return read(pd.DataFrame(frame), "feature=price")


def trainer_for(log, encoding="rope", **changes):
    settings = replace(SETTINGS, **changes)
    (task,) = origin_tasks(log, "engagement", settings)
    return Trainer(task, ENCODINGS.get(encoding), settings, 0, torch.device("cpu"))


def trained_ne(trainer):
    trainer.fit()
    return trainer.task.measure(*trainer.predict("test"))["ne"].value


def rival_ne(task, name):
    events = task.targets("test")
    predictions = task.predict_by_rival(task.fit_rival(RIVALS.get(name)), events)
    return task.measure(events, predictions)["ne"].value


@pytest.mark.parametrize(
    ("encoding", "case"), list(zip(cycle(CORE_ENCODINGS), product(CASES, BACKBONES.names())))
)
def test_no_trained_model_predicts_them(encoding, case):
    """Each backbone in every case. The test of pages below has every encoding."""
    (shared, placebo), backbone = case
    trainer = trainer_for(tosses(shared), encoding, placebo=placebo, backbone=backbone)
    assert trained_ne(trainer) >= 0.99


@pytest.mark.parametrize(("shared", "placebo"), CASES)
def test_no_rival_predicts_them(shared, placebo):
    (task,) = origin_tasks(tosses(shared), "engagement", replace(SETTINGS, placebo=placebo))
    assert min(rival_ne(task, name) for name in rivals_for("engagement")) >= 0.99


@pytest.mark.parametrize("backbone", BACKBONES.names())
def test_if_ties_were_not_hidden_these_tests_would_fail(backbone, monkeypatch):
    monkeypatch.setattr(Split, "under", lambda split, _: replace(split, rule=Rule(1)))
    trainer = trainer_for(tosses(True), "alibi", backbone=backbone)
    assert trained_ne(trainer) < 0.95
    assert rival_ne(trainer.task, "trees") < 0.95


@pytest.mark.parametrize("backbone", BACKBONES.names())
@pytest.mark.parametrize("encoding", ENCODINGS.names())
def test_an_event_sees_no_label_of_its_page_wherever_a_window_starts(encoding, backbone):
    trainer = trainer_for(tosses(False), encoding, backbone=backbone, placebo="gaps")
    for parameter in trainer.model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    windows = Windows(*np.array([[0, 2], [12, 12], [0, 2], [12, 14]]))
    batch = trainer.batch(windows)
    page = torch.from_numpy(batch.events.reshape(2, 12) // PAGE)
    with torch.no_grad():
        usual = trainer.model.eval()(batch).view(2, 12)
        for flipped in (0, 1):
            labels = torch.where(page[..., None] == flipped, 1 - batch.labels, batch.labels)
            moved = trainer.model(replace(batch, labels=labels)).view(2, 12) != usual
            assert not moved[page <= flipped].any() and moved[page == flipped + 1].any()


def test_no_trained_model_learns_the_size_of_a_page():
    """Each page has 2 or 12 items and one click, so its size would tell the chance of a click."""
    rng, pages = np.random.default_rng(0), 2400
    size = rng.choice([2, 12], pages)
    page = np.arange(pages).repeat(size)
    place = np.arange(len(page)) - (size.cumsum() - size)[page]
    frame = {
        "user": page % 200,
        "item": (rng.integers(60, size=pages)[page] + place) % 60,
        "time": START + rng.integers(30 * 86400, size=pages)[page],
        "clicked": place == rng.integers(size)[page],
    }
    assert trained_ne(trainer_for(read(pd.DataFrame(frame)), "learned", max_length=30)) >= 0.99


def test_leave_one_out_holds_out_whole_pages_and_the_order_placebo_moves_them_whole():
    settings = replace(SETTINGS, split="leave-one-out", placebo="order")
    (task,) = origin_tasks(tosses(True), "engagement", settings)
    split, events = task.split, np.arange(len(tosses(True)))
    assert split.size("valid") == split.size("test") == 300 * PAGE
    assert not np.array_equal(split.log.item, tosses(True).item)
    assert np.array_equal(split.sight.visible, events // PAGE * PAGE)
