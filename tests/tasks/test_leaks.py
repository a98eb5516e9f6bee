"""No prediction may depend on its own answer or on anything later."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from bench.data.knowledge import Rule
from bench.data.split import Split
from bench.data.windows import Windows
from bench.plugins.encodings import ENCODINGS
from bench.records.setup import Settings
from bench.tasks.registry import TASKS, task_class
from bench.training.trainer import Trainer
from tests.logs import event_frame, log_with_feature, read

SETTINGS = Settings(d_model=16, max_length=12, epochs=2, backbone="plain")
CPU = torch.device("cpu")
EVENT = 6
CHANGES = {
    "time": lambda time: time + 99_999,
    "labels": lambda labels: 1 - labels,
    "item": lambda item: (item + 7) % 40,
    "category": lambda category: category % 3 + 1,
    "features": lambda features: features + 1,
}


@pytest.fixture(scope="module")
def split():
    return Split.of(log_with_feature(), "leave-one-out")


def trainer_for(split, task, name):
    return Trainer(task_class(task)(split), ENCODINGS.get(name), SETTINGS, 0, CPU)


def outputs(trainer, split, request_time=True, **changed_from):
    """The first window's outputs, with each named array changed from the given event on."""
    arrays = {name: np.array(getattr(split.log, name)) for name in changed_from}
    for name, first in changed_from.items():
        arrays[name][first:13] = CHANGES[name](arrays[name][first:13])
    rule = Rule(hides_request_time=not request_time)
    changed = replace(split, log=replace(split.log, **arrays), rule=rule)
    for fitted in ("span", "item_numbers", "category_numbers", "scalings"):
        vars(changed)[fitted] = getattr(split, fitted)
    vars(changed)["sight"] = replace(split.sight, rule=rule)
    ahead = trainer.task.steps_ahead
    window = Windows(*np.array([[0], [12], [ahead], [12 + ahead]]))
    with torch.no_grad():
        return trainer.model.eval()(type(trainer.task)(changed).batch(window, CPU))


def shaken(trainer):
    for parameter in trainer.model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return trainer


@pytest.mark.parametrize("name", ENCODINGS.names())
def test_engagement_sees_neither_its_own_action_nor_the_future(split, name):
    trainer, later = shaken(trainer_for(split, "engagement", name)), EVENT + 1
    before = outputs(trainer, split)
    after = outputs(trainer, split, **dict.fromkeys(CHANGES, later) | {"labels": EVENT})
    assert torch.equal(before[:later], after[:later])
    assert not torch.equal(before[later], outputs(trainer, split, labels=EVENT)[later])
    assert torch.equal(before[0], outputs(trainer, split, labels=0)[0])


@pytest.mark.parametrize("name", ENCODINGS.names())
@pytest.mark.parametrize("request_time", [True, False])
def test_next_item_sees_neither_its_target_nor_the_future(split, name, request_time):
    trainer = shaken(trainer_for(split, "next-item", name))
    before = outputs(trainer, split, request_time)
    changes = dict.fromkeys(CHANGES, EVENT) | {"labels": 0, "time": EVENT + request_time}
    after = outputs(trainer, split, request_time, **changes)
    assert torch.equal(before[:EVENT], after[:EVENT])  # step EVENT - 1 predicts EVENT
    assert not torch.equal(before[EVENT], after[EVENT])


@pytest.mark.parametrize(
    "name", ["siren-rope", "time2vec", "hstu-bias", "tisasrec", "to-rope", "clock-rope"]
)
def test_the_requests_time_reaches_every_kind_of_time_encoding(split, name):
    trainer = shaken(trainer_for(split, "next-item", name))
    before, after = outputs(trainer, split), outputs(trainer, split, time=EVENT)
    assert not torch.equal(before[EVENT - 1], after[EVENT - 1])


@pytest.mark.parametrize("kind", ["time", "leave-one-out"])
@pytest.mark.parametrize("task", TASKS)
def test_test_events_change_nothing_about_training(task, kind):
    log = read(event_frame())
    test = Split.of(log, kind).events("test")
    labels, item = log.labels.copy(), log.item.copy()
    labels[test], item[test] = 1 - labels[test], item[test][::-1]
    trainers = []
    for each in (log, replace(log, labels=labels, item=item)):
        trainers.append(trainer_for(Split.of(each, kind), task, "siren-rope"))
        trainers[-1].fit()
    assert trainers[0].progress.curves == trainers[1].progress.curves
    torch.testing.assert_close(*(each.model.state_dict() for each in trainers), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["rope", "siren-rope"])
@pytest.mark.parametrize("task", TASKS)
def test_without_our_kernels_rotary_encodings_train_on_flash_attention(
    split, task, name, monkeypatch
):
    monkeypatch.setenv("BENCH_KERNELS", "torch")
    trainer = trainer_for(split, task, name)
    with torch.autograd.profiler.profile() as profile:
        next(trainer.steps())
    calls = {event.key: event.count for event in profile.key_averages()}
    flash = "aten::_scaled_dot_product_flash_attention_for_cpu"
    assert calls[flash] == calls[f"{flash}_backward"] == trainer.model.encoding.dims.layers
    assert "aten::_softmax" not in calls
    assert calls["clockwise::cos_sin"] == (2 if task == "next-item" else 1)  # once, not per layer
    assert all(
        each.grad.abs().sum() > 0 for each in trainer.model.encoding.parameters() if each.dim() > 1
    )
