"""Features and fractions of a second, from a file to `Tokens`."""

import numpy as np
import pandas as pd
import pytest
import torch

from bench import InputError
from bench.data.placebo import with_placebo
from bench.data.split import Split
from bench.data.windows import Windows
from bench.tasks.engagement.task import Engagement
from bench.tasks.next_item.task import NextItem
from bench.tasks.rival import RIVALS
from tests.logs import SMALL, START, event_frame, read

FEATURES = "feature=price,feature=device,feature=style"


def with_features(users=60):
    frame, rng = event_frame(users), np.random.default_rng(1)
    return frame.assign(
        price=rng.normal(10, 3, len(frame)).round(2),
        device=rng.choice(["phone", "tv", ""], len(frame), p=[0.6, 0.3, 0.1]),
        style=rng.normal(size=(len(frame), 2)).round(3).tolist(),
    )


def first_window(split, ahead):
    window = Windows(*np.array([[0], [10], [ahead], [10 + ahead]]))
    return (NextItem if ahead else Engagement)(split).batch(window, torch.device("cpu"))


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_every_format_gives_the_same_features(form, tmp_path):
    frame, path = with_features(), tmp_path / f"log.{form}"
    writers = {
        "csv": lambda: frame.to_csv(path, index=False),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        "parquet": lambda: frame.to_parquet(path),
    }
    writers[form]()
    log = read(path, FEATURES)
    assert [(f.kind, f.width) for f in log.feature_columns] == [
        ("number", 1),
        ("category", 1),
        ("vector", 2),
    ]
    assert log.fingerprint == read(frame, FEATURES).fingerprint != read(frame).fingerprint


def test_features_are_scaled_on_training_events_alone():
    frame = with_features()
    later = frame.time > frame.time.quantile(0.85)
    changed = frame.assign(price=frame.price + 1000 * later, device=frame.device.mask(later, "car"))
    split, other = (Split.of(read(each, FEATURES)) for each in (frame, changed))
    train = split.events("train")
    values = split.features(train)
    np.testing.assert_array_equal(values, other.features(train))
    np.testing.assert_allclose(values[:, [0, 3, 4]].mean(0), 0, atol=1e-5)
    np.testing.assert_allclose(values[:, [0, 3, 4]].std(0), 1, atol=1e-4)
    assert values[:, 1:3].mean(0) == pytest.approx([0.6, 0.3], abs=0.05)
    assert (other.features(other.events("test"))[:, :3] == [5, 0, 0]).all()


def test_a_next_item_query_has_nothing_of_its_target_but_the_time():
    frame = with_features()
    batch = first_window(Split.of(read(frame.assign(time=frame.time + 0.25), FEATURES)), ahead=1)
    for name in ("item", "category", "features"):
        assert torch.equal(getattr(batch.query, name), getattr(batch.key, name))
    assert torch.equal(batch.key.item, batch.item)
    assert torch.equal(batch.query.time[:, :-1], batch.key.time[:, 1:])
    assert (batch.query.fraction == 0.25).all()


def test_a_stray_value_is_refused_and_codes_can_be_categories():
    frame = with_features().assign(code=lambda f: f.index % 3)
    assert read(frame, "feature=code:category").feature_columns[0].kind == "category"
    frame.at[7, "style"] = [1.0, 2.0, 3.0]
    with pytest.raises(InputError, match=r"row 8, column 'style'.*2 number"):
        read(frame, "feature=style")
    with pytest.raises(InputError, match="price:category"):
        read(frame.assign(price=frame.price.astype(str).mask(frame.index == 3, "free")), FEATURES)


def test_a_feature_that_gives_a_label_away_stops_until_it_is_trusted():
    frame = with_features().assign(watched=np.random.default_rng(2).exponential(20, 1440))
    frame["long_view"] = frame.watched > 18
    columns = f"{FEATURES},feature=watched,label=long_view"
    with pytest.raises(InputError, match=r"'watched' alone predicts.*trusted_features=watched"):
        read(frame, columns)
    assert read(frame, columns, trusted_features="watched").feature_columns[-1].name == "watched"


@pytest.mark.parametrize(
    ("role", "values"), [("category", ["view", "click"]), ("utc_offset", [0, 60])]
)
def test_so_does_a_category_or_an_offset(role, values):
    frame = event_frame().drop(columns=["rating", "category"])
    frame["clicked"] = np.random.default_rng(0).integers(2, size=len(frame))
    frame[role] = np.take(values, frame.clicked)
    with pytest.raises(InputError, match=f"alone predicts.*{role}=none.*trusted_features={role}"):
        read(frame, f"{role}={role}")
    assert getattr(read(frame, f"{role}=none"), role) is None
    assert getattr(read(frame, f"{role}={role}", trusted_features=role), role) is not None


def test_a_category_that_belongs_to_the_item_may_predict_a_label():
    frame = event_frame().drop(columns="rating")
    assert read(frame.assign(clicked=frame.category == "c0")).category is not None


def test_trees_get_the_features():
    frame = with_features(200)
    frame["bought"] = frame.price < 10
    scores = []
    for columns in ("label=bought", "label=bought,feature=price"):
        task = Engagement(Split.of(read(frame, columns, trusted_features="price")))
        valid = task.targets("valid")
        predictions = task.predict_by_rival(task.fit_rival(RIVALS.get("trees")), valid)
        scores.append(task.measure(valid, predictions)["ne"].value)
    assert scores[0] > 0.98 and scores[1] < 0.2


def test_only_siren_rope_features_finds_a_planted_taste(cli, in_process, tmp_path):
    rng, frame = np.random.default_rng(0), event_frame(400, 20, items=5)
    frame["mood"] = rng.integers(2, size=len(frame))
    frame["liked"] = frame.mood == rng.integers(2, size=400).repeat(20)
    frame.to_csv(tmp_path / "log.csv", index=False)
    grid = ("--datasets", "log.csv", "--tasks", "engagement", "--rivals", "none")
    grid += ("--columns", "label=liked,feature=mood", "--set", "batch_size=16", *SMALL)
    ended = cli("run", *grid, "--set", "epochs=5", "--encodings", "siren-rope,siren-rope-features")
    assert ended.status == 0
    board = pd.read_csv("results/local/leaderboard.csv").query("metric == 'ne'")
    ne = board.set_index("encoding")["mean"]
    assert ne["siren-rope-features"] < 0.6 and ne["siren-rope"] > 0.85


def rapid_log(**options):
    steps = np.tile(np.arange(12), 3)
    users = np.arange(3).repeat(12)
    times = START * 1000 + 150 * steps**2
    return read(
        pd.DataFrame({"user": users, "item": steps, "time": times, "click": steps % 2}), **options
    )


def test_fractions_of_a_second_reach_the_encoding_and_each_event_is_hidden_for_a_second():
    split = Split.of(rapid_log())
    batch = first_window(split, ahead=0)
    assert batch.visible[0, :5].tolist() == [0, 0, 0, 2, 4]
    assert batch.key.gap(batch.key)[0, :4, 0].tolist() == pytest.approx([0, 0.15, 0.6, 1.35])
    assert batch.key.elapsed(batch.key)[0, :4, 0].tolist() == [0, 0, 0, 1]
    assert rapid_log(fractions="drop").microsecond is None


def test_shuffled_gaps_keep_their_fractions():
    split = Split.of(rapid_log())
    true, fake = (np.diff(each.log.micros[:12]) for each in (split, with_placebo(split, "gaps")))
    assert set(fake) <= set(true) and (true != fake).any()


@pytest.mark.parametrize("prices", [["9", "10"], ["10", "9"], ["10", ""], ["-20", "10"]])
def test_the_copies_of_an_event_give_it_their_largest_feature(prices):
    frame = pd.DataFrame({"user": "u", "item": "i", "time": START, "price": prices})
    assert read(frame, "feature=price").features.tolist() == [[10.0]]
