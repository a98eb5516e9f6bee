"""An event with no label is history, and no target."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import bench
from bench.records.setup import Settings
from bench.training.job import origin_tasks
from tests.logs import event_frame, read

FRAME = event_frame().drop(columns="rating")
RNG = np.random.default_rng(0)
IS_EVEN = FRAME.item.str[1:].astype(int) % 2 == 0
for name, share in (("clicked", 0.7), ("liked", 0.3)):
    toss = RNG.random(len(FRAME)) < 0.2 + 0.6 * IS_EVEN
    FRAME[name] = toss.astype(float).where(RNG.random(len(FRAME)) < share)


def test_each_label_is_measured_where_it_is_given():
    (task,) = origin_tasks(log := read(FRAME), "engagement", Settings())
    events = task.targets("test")
    labels, logits = log.labels_at(events), RNG.normal(size=(len(events), 2))
    assert len(events) < task.split.size("test")
    assert not np.isnan(labels).all(axis=1).any()
    measures = task.measure(events, logits)
    for name, label, scores in zip(log.label_names, labels.T, logits.T, strict=True):
        given = ~np.isnan(label)
        assert measures[f"auc_{name}"].value == pytest.approx(
            roc_auc_score(label[given], scores[given])
        )
        assert not measures[f"ne_{name}"].influence[~given].any()


def test_item_rates_leave_out_what_is_missing():
    (task,) = origin_tasks(log := read(FRAME), "engagement", Settings())
    last = log.time.argmax()
    earlier = log.labels_at(
        np.flatnonzero((log.item == log.item[last]) & (log.time < log.time[last]))
    )
    overall = np.nanmean(log.labels_at(task.split.events("train")), axis=0)
    wanted = (np.nansum(earlier, axis=0) + 10 * overall) / (np.isfinite(earlier).sum(axis=0) + 10)
    np.testing.assert_allclose(task.live.item_rates[last], wanted, atol=1e-3)


@pytest.mark.parametrize("backbone", ["strong", "plain"])
def test_models_and_rivals_learn_no_negatives_from_them(backbone, in_process, tmp_path):
    """Were missing labels zeros, `liked` would be predicted at a third of its rate."""
    settings = {"backbone": backbone, "epochs": 12, "d_model": 16, "max_length": 10, "lr": 0.01}
    bench.run(FRAME, encodings="rope", tasks="engagement", seeds=1, settings=settings, out=tmp_path)
    runs = pd.read_csv(tmp_path / "runs.csv")
    scores = runs[runs.metric == "ne_liked"].set_index("encoding").value
    assert len(scores) == 4
    assert (scores < 1.05).all(), scores
