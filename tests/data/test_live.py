"""Live counts, against loops over the events that a request may know."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

from bench.clock import DAY, HOUR, MICRO
from bench.data.events import EventLog
from bench.data.knowledge import Rule
from bench.data.live import Live
from bench.data.neighbours import Neighbours
from bench.data.split import Split
from bench.nn.training_events import TrainingEvents

RULES = [Rule(), Rule(hides_request_time=True), Rule(delay=HOUR * MICRO)]


@st.composite
def splits(draw):
    """Events come in bursts of a few seconds, which users share."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    lengths = rng.integers(4, 16, size=5)
    bursts = rng.integers(draw(st.sampled_from([3 * HOUR, 90 * DAY])), size=12) * MICRO
    times = [rng.choice(bursts, size) + rng.integers(6, size=size) * MICRO // 2 for size in lengths]
    time, microsecond = np.divmod(np.concatenate([np.sort(micros) for micros in times]), MICRO)
    log = EventLog(
        offsets=np.cumsum([0, *lengths]),
        user_bucket=np.zeros(5, int),
        item=np.unique(rng.integers(12, size=len(time)), return_inverse=True)[1],
        time=time,
        microsecond=microsecond,
        labels=rng.integers(2, size=(len(time), 2)),
        known_after=rng.choice([0, 1, HOUR], len(time)) if draw(st.booleans()) else None,
    )
    kind = draw(st.sampled_from(["time", "leave-one-out"]))
    return Split.of(log, kind, "0.6,0.8").under(draw(st.sampled_from(RULES)))


def counted_at(log):
    return log.micros + (0 if log.known_after is None else log.known_after * MICRO)


def known_to(split, event):
    """The time up to which it counts, the events counted, and its user's that it sees."""
    log, micros = split.log, split.log.micros
    is_own = log.user == log.user[event]
    a_second_before = (is_own & (micros <= micros[:, None] - MICRO)).sum(axis=1)
    now = micros[is_own & (a_second_before == a_second_before[event])].min()  # its page's start
    is_seen = is_own & (micros <= now - split.rule.delay)
    if split.rule.hides_request_time:
        now = micros[is_seen].max(initial=-1) if is_seen.any() else now - now % (DAY * MICRO)
    is_counted = counted_at(log) <= now - split.rule.delay
    if split.kind == "leave-one-out":
        is_counted &= np.isin(np.arange(len(log)), split.events("train"))
    return now - split.rule.delay, is_counted, is_seen


@given(splits())
def test_item_rates(split):
    log, rates = split.log, Live(split).item_rates
    training = log.labels[split.events("train")]
    overall = (training.sum(0) + 0.5) / (len(training) + 1)
    for event in range(len(log)):
        labels = log.labels[known_to(split, event)[1] & (log.item == log.item[event])]
        expected = (labels.sum(0) + 10 * overall) / (len(labels) + 10)
        np.testing.assert_allclose(rates[event], expected, rtol=1e-6)


@given(splits())
def test_trends_leave_out_the_users_own_events_and_own_has_only_those(split):
    log, live, events = split.log, Live(split), np.arange(len(split.log))
    scores = [live.scores(events, np.tile(alone, (len(log), 1))) for alone in np.eye(4)]
    for event in events:
        now, is_counted, is_seen = known_to(split, event)
        others = is_counted & (log.user != log.user[event])
        for expert, timescale in enumerate((HOUR, DAY, 30 * DAY, None)):
            if timescale:
                weights = np.exp((counted_at(log)[others] - now) / MICRO / timescale)
                shares = np.bincount(log.item[others], weights, 12) / (weights.sum() + 0.01)
            else:
                shares = np.bincount(log.item[is_seen], minlength=12) / max(1, is_seen.sum())
            np.testing.assert_allclose(scores[expert][event], shares[live.codes], atol=1e-3)
            assert live.shares[event, expert] == pytest.approx(shares[log.item[event]], abs=1e-3)


@given(splits())
def test_the_catalogue_is_every_item_seen_so_far(split):
    live, events = Live(split), split.events("test")
    for event, size in zip(events, live.catalogue_size(events), strict=True):
        _, is_counted, is_seen = known_to(split, event)
        seen = {*split.log.item[is_counted | is_seen], *split.in_training(split.log.item)}
        whole = split.kind == "leave-one-out"
        assert set(live.codes[:size]) >= (set(split.log.item) if whole else seen)
        if split.rule == Rule() and not whole:
            assert size == len(seen)


def test_neighbours_and_their_training_table_that_leaves_out_a_fifth_of_the_users():
    rng, user = np.random.default_rng(0), np.arange(10).repeat(15)
    item = rng.integers(1, 9, size=len(user))
    neighbours = Neighbours(TrainingEvents(user, item, user, user[:, None]), 8)

    def table_of(is_in):
        counts = np.zeros((9, 9))
        for first, later in zip(*np.triu_indices(len(user), 1), strict=True):
            if is_in[first] and user[first] == user[later] and later - first <= 10:
                counts[item[first], item[later]] += (later - first) ** -0.5
        table = np.log1p(counts + 0.7 * counts.T)
        return table / (table.sum(1, keepdims=True) + 1)

    np.testing.assert_allclose(neighbours.table.toarray(), table_of(user >= 0), atol=1e-6)
    without_fold_2 = neighbours.held_out[2 * 9 : 3 * 9].toarray()
    np.testing.assert_allclose(without_fold_2, table_of(user % 5 != 2), atol=1e-6)
