import math

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

from bench.data.split import Split
from bench.tasks.engagement.metrics import auc, normalised_entropy
from bench.tasks.engagement.task import Engagement
from bench.tasks.metric import Diverged, metric_named
from bench.tasks.next_item import softmax
from bench.tasks.next_item.task import NextItem
from bench.tasks.rival import RIVALS
from tests.logs import event_frame, read

CPU = torch.device("cpu")


def by_rival(task, name, events):
    return task.predict_by_rival(task.fit_rival(RIVALS.get(name)), events)


def test_the_worked_example_of_ne():
    p = np.array([0.8, 0.2, 0.4, 0.1])
    measure = normalised_entropy(np.array([1, 0, 0, 0]), np.log(p / (1 - p)))
    assert measure.value == pytest.approx(0.472349, abs=1e-6)


@given(st.integers(0, 999))
def test_ne_and_auc_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels, logits = np.append([0, 1], rng.integers(2, size=50)), rng.normal(size=52).round(1)
    ne = log_loss(labels, 1 / (1 + np.exp(-logits))) / log_loss(labels, np.full(52, labels.mean()))
    assert normalised_entropy(labels, logits).value == pytest.approx(ne)
    assert auc(labels, logits).value == pytest.approx(roc_auc_score(labels, logits))


@pytest.mark.parametrize("metric", [normalised_entropy, auc])
def test_influence_is_what_leaving_a_target_out_changes(metric):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=2000)
    labels = rng.uniform(size=2000) < 1 / (1 + np.exp(1 - logits))
    whole = metric(labels, logits)
    changes = [
        whole.value - metric(np.delete(labels, i), np.delete(logits, i)).value for i in range(30)
    ]
    np.testing.assert_allclose(whole.influence[:30], changes, rtol=0.02, atol=2e-6)


@pytest.mark.parametrize("metric", [normalised_entropy, auc])
def test_one_class_is_undefined_and_nan_fails(metric):
    assert metric(np.ones(3), np.zeros(3)) is None
    with pytest.raises(Diverged):
        metric(np.array([0, 1]), np.array([0, math.nan]))


@pytest.mark.parametrize("constant", [-2.0, 0.0, 5.0])
def test_a_constant_predicts_no_better_than_chance(constant):
    labels, logits = np.arange(30) % 3 == 0, np.full(30, constant)
    assert normalised_entropy(labels, logits).value >= 1
    assert auc(labels, logits).value == 0.5


def test_a_label_with_one_class_is_explained_and_left_out_of_the_mean():
    task = Engagement(Split.of(read(event_frame().assign(rating=lambda f: f.rating.clip(3)))))
    events = task.targets("test")
    scores = task.score(events, by_rival(task, "smoothed-rates", events))
    assert scores.metrics["ne_disliked"] is None
    assert scores.metrics["ne"] == pytest.approx(
        (scores.metrics["ne_liked"] + scores.metrics["ne_loved"]) / 2
    )
    assert "'disliked' has one class" in scores.notes[1]
    assert sum(scores.slice_targets.values()) == 2 * len(events)


@pytest.mark.parametrize(("items", "excluded"), [(70, True), (15, False)])
def test_ranks_agree_with_a_loop_and_ndcg_with_scikit_learn(items, excluded, monkeypatch):
    monkeypatch.setattr("bench.tasks.next_item.task.rows_per_chunk", lambda *_: 7)
    split = Split.of(read(event_frame(items=items)))
    task = NextItem(split)
    events = task.targets("test")
    scores = np.random.default_rng(0).normal(size=(len(events), split.items))
    ranks = task.ranks(lambda rows: torch.tensor(scores[rows]), events, CPU)

    assert task.excludes_seen == excluded
    relevant = np.eye(split.items)[split.item(events) - 1]
    for row, event in enumerate(events):
        history = np.arange(split.log.offsets[split.log.user_of(event)], event)
        for item in split.item(history) if excluded else ():
            scores[row, item - 1] = -99 if item else scores[row, item - 1]
        assert ranks[row] == sum(score >= scores[row] @ relevant[row] for score in scores[row])
    measures = task.measure(events, ranks)
    assert measures["ndcg_at_10"].value == pytest.approx(ndcg_score(relevant, scores, k=10))
    ndcg = metric_named("ndcg_at_3").measure(ranks)
    assert ndcg.value == pytest.approx(ndcg_score(relevant, scores, k=3))
    assert measures["hr_at_10"].value == sum(rank <= 10 for rank in ranks) / len(ranks)
    assert measures["mrr"].value == pytest.approx(sum(1 / rank for rank in ranks) / len(ranks))


def test_a_constant_ranker_loses_every_tie_and_nan_fails():
    task = NextItem(Split.of(read(event_frame(items=70))))
    events = task.targets("test")

    def ranks(score):
        return task.ranks(lambda rows: torch.full((len(events[rows]), 70), score), events, CPU)

    assert task.measure(events, ranks(1.0))["hr_at_10"].value == 0
    with pytest.raises(Diverged):
        ranks(math.nan)


def test_markov_finds_a_planted_walk_and_popularity_does_not():
    task = NextItem(Split.of(read(event_frame(items=70))))
    events = task.targets("test")
    assert (by_rival(task, "markov", events) == 1).mean() > 0.8
    assert (by_rival(task, "popularity", events) == 1).mean() < 0.1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["C", "torch"])
def test_chunked_cross_entropy_equals_torchs(dtype, monkeypatch):
    monkeypatch.setattr(softmax, "rows_per_chunk", lambda *_: 16)
    torch.manual_seed(0)
    state, table = ((3 * torch.randn(n, 8, dtype=dtype)).requires_grad_() for n in (50, 103))
    target = torch.randint(103, (50,))
    ours = softmax.full_cross_entropy(state, table, target)
    theirs = torch.nn.functional.cross_entropy(state @ table.T, target, reduction="sum")
    results = [(loss, *torch.autograd.grad(loss / 7, (state, table))) for loss in (ours, theirs)]
    torch.testing.assert_close(*results)
    assert softmax.full_cross_entropy(state * math.nan, table, target).isnan()


@pytest.mark.parametrize("kernels", ["c", "torch"])
def test_a_sampled_softmax_teaches_the_gate_and_the_table_what_the_full_one_does(
    monkeypatch, kernels
):
    """Each row has one item with much of the softmax's total, which is among the likely ones."""
    monkeypatch.setenv("BENCH_KERNELS", kernels)
    torch.manual_seed(0)
    table, likely = (torch.randn(1000, 16) / 4).requires_grad_(), torch.arange(20)
    state, target = 5 * table.detach()[likely], torch.randint(1000, (20,))
    also = torch.full((20,), -7.0, requires_grad=True)

    def results(loss):
        return loss, *torch.autograd.grad(loss, (also, table))

    full = results(softmax.full_cross_entropy(state, table, target, also))
    draws = (
        softmax.sampled_cross_entropy(state, table, target, likely, 200, also) for _ in range(300)
    )
    sampled = [torch.stack(found).mean(0) for found in zip(*map(results, draws), strict=True)]
    torch.testing.assert_close(sampled[:2], list(full[:2]), rtol=0.02, atol=0)
    assert (sampled[2] - full[2]).norm() < 0.05 * full[2].norm()
