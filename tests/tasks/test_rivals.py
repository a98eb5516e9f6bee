import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bench import DAY, NotApplicable
from bench.data.dataset import DATASETS
from bench.records.setup import Settings
from bench.tasks.next_item.rivals import Ballots, Weighting
from bench.tasks.rival import RIVALS
from bench.training.job import origin_tasks
from tests.logs import START, event_frame, read


def fitted(frame, task, name, **settings):
    (task,) = origin_tasks(read(frame), task, Settings(**settings))
    return task, task.fit_rival(RIVALS.get(name))


def score_of(frame, task, name):
    task, rival = fitted(frame, task, name)
    events = task.targets("test")
    return task.measure(events, task.predict_by_rival(rival, events))[task.metrics[0].name].value


def test_habits_votes_follow_their_formula():
    _, rival = fitted(event_frame(each=70, items=15), "next-item", "habit")
    events, target = rival.events, 65
    ballots = Ballots(events, np.array([target]))
    expected = np.zeros(15)
    for back in range(1, 51):
        gap = events.time[target] - events.time[target - back]
        weight = back**-0.5 * math.exp(2 * math.cos(math.tau * gap / DAY)) * (1 + gap / 60) ** -0.3
        expected[events.item[target - back] - 1] += weight
    np.testing.assert_allclose(ballots.count(Weighting(0.5, 2, 0.3)), expected[ballots.column])


def test_the_clock_finds_a_planted_routine_and_habit_needs_repeats():
    rng = np.random.default_rng(0)
    user, time = np.arange(60).repeat(60), START + rng.integers(30 * DAY, size=3600)
    routine = pd.DataFrame({"user": user, "item": 4 * user + time % DAY // 21_600, "time": time})
    names = ("popularity", "habit", "habit-clock")
    popularity, habit, with_clock = (score_of(routine, "next-item", name) for name in names)
    assert popularity + 0.3 < habit < with_clock - 0.15
    with pytest.raises(NotApplicable, match="do not repeat"):
        fitted(event_frame(items=70), "next-item", "habit")


@pytest.mark.parametrize("name", ["forgetting", "rhythm"])
def test_the_trees_clock_finds_what_is_planted_and_stays_behind_the_oracle(name):
    frame = DATASETS.get(name).make({}).query("user < 400")
    label, oracle = frame.iloc[:, 3], frame.oracle
    entropy = -np.log(np.where(label, label.mean(), 1 - label.mean())).mean()
    oracle_ne = -np.log(np.where(label, oracle, 1 - oracle)).mean() / entropy
    frame = frame[["user", "item", "time"]].assign(clicked=label)
    without, with_clock = (score_of(frame, "engagement", each) for each in ("trees", "trees-clock"))
    assert oracle_ne - 0.02 < with_clock < without - 0.03


def test_the_trees_features_are_those_of_a_loop_over_what_is_visible():
    frame = event_frame(items=8).assign(time=lambda each: each.time // (4 * DAY) * (4 * DAY))
    _, rival = fitted(
        frame.assign(clicked=frame.rating > 3).drop(columns="rating"), "engagement", "trees-clock"
    )
    events = rival.events
    targets = np.arange(5, 300, 7)
    for target, features in zip(targets, rival.features(targets)[0], strict=True):
        own = np.flatnonzero(
            (events.user == events.user[target]) & (events.time < events.time[target])
        )
        pair = own[events.item[own] == events.item[target]]
        label, time = events.labels[:, 0], events.time
        centred = label[own] - events.item_rate[own, 0]
        expected = {
            1: len(own),
            4: label[own[-1]] if len(own) else np.nan,
            5: 0.3 * sum(0.7**back * value for back, value in enumerate(centred[::-1])),
            7: len(pair),
            9: label[pair[-1]] if len(pair) else np.nan,
            16: time[target] - time[pair[-2]] if len(pair) > 1 else np.nan,
            19: (centred * np.cos(math.tau * (time[target] - time[own]) / (7 * DAY))).sum()
            / (len(own) + 5),
        }
        np.testing.assert_allclose(features[list(expected)], list(expected.values()), atol=1e-5)


def test_no_bit_of_a_feature_depends_on_the_targets_own_label():
    _, rival = fitted(event_frame(), "engagement", "trees-clock")
    targets = rival.events.valid
    usual = rival.features(targets)[0]
    for row in (0, len(targets) // 2):
        labels = rival.events.labels.copy()
        labels[targets[row:]] ^= 1
        events, rival.events = rival.events, replace(rival.events, labels=labels)
        np.testing.assert_array_equal(rival.features(targets)[0][row], usual[row])
        rival.events = events


def test_a_labels_trees_read_a_few_labels_features_however_many_there_are():
    rng, frame = np.random.default_rng(0), event_frame().drop(columns="rating")
    labels = {f"label{n}": rng.random(len(frame)) < 0.5 for n in range(8)}
    labels["label7"] = labels["label0"] ^ (rng.random(len(frame)) < 0.1)

    def trees(count):
        names = list(labels)[:count]
        log = read(frame.assign(**labels), ",".join(f"label={name}" for name in names))
        (task,) = origin_tasks(log, "engagement", Settings())
        return task.fit_rival(RIVALS.get("trees-clock"))

    few, many = trees(3), trees(8)
    assert {used.sum() for used in many.columns} == {used.sum() for used in few.columns}
    assert {0, 7} < set(many.features(many.events.valid)[1][many.columns[0]])
