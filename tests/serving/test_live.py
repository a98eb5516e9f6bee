"""An exported model in a world that goes on."""

import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import bench
from bench import InputError
from bench.data.split import Split
from bench.records.setup import Settings
from bench.serving.engagement import Candidates
from bench.training.job import task_on
from bench.training.trainer import Trainer
from tests.logs import START, read
from tests.serving.exports import events, export

NOW = START + 61 * 86400


def benchmark_of(model, log, cut):
    """Its trainer with the model's weights, whose test part is all that the model has not seen."""
    settings, name = Settings(**model._description.settings), model._description.encoding
    split = Split.of(
        log, cuts=",".join([f"{pd.Timestamp(cut, unit='s', tz='UTC').isoformat()}"] * 2)
    )
    task = task_on(split, model.task, settings)
    trainer = Trainer(task, bench.encoding_class(name), settings, 0, torch.device("cpu"))
    trainer.model.load_state_dict(model.network.model.state_dict())
    if model.task == "next-item":
        task.predict = lambda net, batch: net.as_probabilities(
            net.scorer(batch)(slice(None))
        ).numpy()
    return trainer


@pytest.mark.parametrize("task", ["engagement", "next-item"])
@pytest.mark.parametrize(
    ("encoding", "repeats", "backbone"),
    [
        ("fade-rope-gap", True, "strong"),
        ("siren-rope-category", False, "strong"),
        ("siren-rope", False, "plain"),
        ("siren-rope-features", True, "hstu"),
    ],
)
def test_a_replayed_feed_gets_the_benchmarks_scores(tmp_path, task, encoding, repeats, backbone):
    frame, columns = events(repeats).sort_values(["user", "time"]), "feature=price,feature=device"
    frame = frame.assign(rating=frame.rating.mask(frame.index % 7 == 0)).reset_index(drop=True)
    cut = int(frame.time.quantile(0.94))
    options = (
        "--columns",
        columns,
        "--set",
        "timezone=Asia/Tokyo",
        "--set",
        f"backbone={backbone}",
    )
    model = bench.load_model(export(tmp_path, frame[frame.time < cut], task, encoding, *options))
    trainer = benchmark_of(model, read(frame, columns, timezone="Asia/Tokyo"), cut)
    scored = dict(zip(*trainer.predict("test"), strict=True))
    ids = np.sort(frame.item.unique())[trainer.task.live.codes]
    assert len(scored) > 50 and "new" not in model.reader.items.texts
    gap = frame.groupby("user").time.diff()
    page_start = frame.time.mask(gap < 1).ffill()
    assert ((gap < 1) & (frame.time >= cut)).sum() >= 3
    for row, event in frame[frame.time >= cut].sort_values("time").iterrows():
        at = page_start[row]
        history = frame[(frame.user == event.user) & (frame.time <= at)]
        if row in scored and task == "engagement":
            found = model.predict(history, frame.loc[[row]], at).iloc[0, 1:].astype(float)
            np.testing.assert_allclose(found, 1 / (1 + np.exp(-scored[row])), atol=1e-5)
        elif row in scored:
            top, wanted = model.recommend(history, at, k=99), scored[row]
            wanted = pd.Series(wanted, ids[: len(wanted)]).reindex(top["item"], fill_value=0)
            np.testing.assert_allclose(top.score, wanted, atol=1e-5)
        assert model.observe(frame.loc[[row]]).counted == 1


@pytest.mark.parametrize("time_is", ["start", "end"])
@pytest.mark.parametrize("encoding", ["hstu-bias", "selective-rope"])
def test_every_row_of_a_page_is_served_as_it_was_benchmarked(tmp_path, encoding, time_is):
    """Pages have up to 25 rows, in windows of 10, and the rows are stamped milliseconds apart."""
    rng, pages = np.random.default_rng(0), 150
    size, start = rng.choice([1, 3, 25], pages), np.sort(rng.integers(START, NOW, size=pages))
    page = np.arange(pages).repeat(size)
    place = np.arange(len(page)) - (size.cumsum() - size)[page]
    frame = pd.DataFrame({"user": page % 10, "item": 10 + (page + place) % 30, "page": page})
    frame = frame.assign(time=start[page] + place / 64, click=rng.integers(2, size=len(page)))
    frame = frame.sort_values(["user", "time"], ignore_index=True)
    cut, options = int(start[-12]), ("--set", f"time_is={time_is}")
    model = bench.load_model(
        export(tmp_path, frame[frame.time < cut], "engagement", encoding, *options)
    )
    targets, logits = benchmark_of(model, read(frame), cut).predict("test")
    scored = pd.Series(logits[:, 0], targets)
    assert len(scored) == size[-12:].sum()
    for number, rows in frame[frame.time >= cut].groupby("page"):
        history = frame[(frame.user == number % 10) & (frame.page < number)]
        found = model.predict(history, rows["item"], int(start[number])).click
        np.testing.assert_allclose(found, 1 / (1 + np.exp(-scored[rows.index])), atol=1e-5)
        model.observe(rows)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    tasks = "next-item", "engagement"
    return {
        task: export(tmp_path_factory.mktemp("live"), events(), task, "fade-rope") for task in tasks
    }


HISTORY = events().query("user == 'u3'")
BURST = pd.DataFrame(
    {"user": range(50), "item": "news", "time": NOW + np.arange(50) // 2, "rating": 5}
)


def test_a_new_item_is_recommended_at_once_and_counted_once(folders):
    model, at = bench.load_model(folders["next-item"]), NOW + 60
    assert "news" not in model.recommend(HISTORY, at, k=99)["item"].tolist()
    assert [model.observe(part).counted for part in (BURST[:25], BURST[25:])] == [25, 25]
    top = model.recommend(HISTORY, at)
    assert "news" in top["item"].tolist()
    assert model.recommend([], at)["item"][0] == "news"
    again = model.observe(pd.concat([events(), BURST]))
    assert (again.counted, again.skipped) == (0, 1250)
    pd.testing.assert_frame_equal(model.recommend(HISTORY, at), top)
    assert model.recommend([], at=START)["item"][0] == "news"
    with pytest.raises(InputError, match="lies in the future"):
        model.observe(BURST.assign(time=4_070_908_800))


@pytest.mark.parametrize("task", ["engagement", "next-item"])
def test_refresh_equals_observe_and_a_failed_one_leaves_the_model(folders, task, cli, monkeypatch):
    folder = shutil.copytree(folders[task], "model")
    pd.concat([events(), BURST]).to_csv("log.csv", index=False)

    def answer(model):
        ask = model.predict if task == "engagement" else model.recommend
        return ask(HISTORY, items=["i1", "i2"], at=NOW + 60)

    model = bench.load_model(folder)
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", lambda _: sys.exit(9))
        assert cli("refresh", folder, "--datasets", "log.csv").status == 1
    pd.testing.assert_frame_equal(answer(bench.load_model(folder)), answer(model))
    model.observe(BURST)
    for counted in (50, 0):
        assert f"Counted {counted} events" in cli("refresh", folder, "--datasets", "log.csv").out
        refreshed = bench.load_model(folder)
        pd.testing.assert_frame_equal(answer(refreshed), answer(model))
        assert refreshed.counted_until == model.counted_until
        assert refreshed.reader.items.texts[-1] == "news"


def test_every_users_list_is_the_one_that_recommend_gives(folders, cli, monkeypatch):
    monkeypatch.setattr("bench.serving.ranking._STEPS", 70)
    model, frame = bench.load_model(folders["next-item"]), events()
    frame, at = frame[(frame.user != "u5") | (frame.time > NOW - 10**6)], NOW - 10**6
    offered = [f"i{number}" for number in range(8)]
    lists = model.recommend_all(frame, at, k=5, items=offered)
    assert list(lists) == ["user", "rank", "item", "score"] and len(lists) == 150
    for user, found in lists.groupby("user"):
        history = frame[(frame.user == user) & (frame.time <= at)]
        wanted = model.recommend(history, at, k=99).query("item in @offered")[:5]
        assert found["item"].tolist() == wanted["item"].tolist()
        np.testing.assert_allclose(found.score, wanted.score, atol=1e-5)

    frame.to_csv("log.csv", index=False)
    command = ("recommend", folders["next-item"], "--datasets", "log.csv", "--k", 3, "--at", at)
    for name, reader in (("lists.csv", pd.read_csv), ("lists.parquet", pd.read_parquet)):
        assert cli(*command, "--to", name).status == 0
        pd.testing.assert_frame_equal(
            reader(name), model.recommend_all(frame, at, 3), check_dtype=False
        )
    assert "already exists" in cli(*command, "--to", "log.csv").err


@pytest.mark.parametrize(("encoding", "passes"), [("fade-rope-gap", 1), ("learned", 1), ("fox", 1)])
def test_candidates_share_a_pass_and_do_not_see_each_other(tmp_path, encoding, passes, monkeypatch):
    model = bench.load_model(export(tmp_path, events(), "engagement", encoding))
    items, apart, calls = [f"i{number}" for number in range(25)], Candidates.apart, []
    alone = pd.concat([model.predict(HISTORY, [item], NOW) for item in items], ignore_index=True)
    monkeypatch.setattr(Candidates, "apart", lambda *both: calls.append(0) or apart(*both))
    pd.testing.assert_frame_equal(model.predict(HISTORY, items, NOW), alone, atol=1e-5)
    assert len(calls) == passes


def test_a_history_is_read_as_the_log_was(tmp_path):
    frame = events()[["user", "item", "time", "rating"]].query("item != 'new'")
    when = pd.to_datetime(frame.time, unit="s").dt.strftime("%d/%m/%Y %H:%M")
    frame = frame.assign(item="000" + frame.item.str[1:], time=when)
    frame.columns = ["who", "what", "when", "Stars"]
    options = ("--columns", "user=who,item=what,time=when")
    model = bench.load_model(export(tmp_path, frame, "engagement", "fade-rope", *options))
    rows = pd.read_csv(tmp_path / "log.csv").query("who == 'u3' and when.str[:2] < '13'")
    time = pd.to_datetime(rows.when, dayfirst=True)
    clean = pd.DataFrame(
        {"item": "000" + rows.what.astype(str), "time": time, "rating": rows.Stars}
    )
    clean = clean.assign(
        liked=clean.rating >= 4, loved=clean.rating == 5, disliked=clean.rating <= 2
    )
    clean = clean.drop_duplicates("time", keep=False)
    rows = rows.loc[clean.index]
    wanted = model.predict(clean, ["0001", "0002"], NOW)
    found = model.predict(pd.concat([rows, rows[-1:], rows[-1:]]), [1, 2], NOW)
    pd.testing.assert_frame_equal(found, wanted.assign(item=[1, 2]))
    with pytest.raises(InputError, match="not a rating from 0 to 5"):
        model.predict(rows.assign(Stars=99), [1], NOW)
    with pytest.warns(UserWarning, match="No item of the history is known"):
        model.predict(rows.assign(what="1"), [1], NOW)


def test_views_wait_until_their_labels_are_final(tmp_path):
    views = events()[["user", "item", "time"]].assign(kind="VIEW")
    frame = pd.concat([views, views[::3].assign(kind="LIKE", time=views.time + 60)])
    options = ("--columns", "view=kind=VIEW,label=kind=LIKE", "--set", "label_window=600")
    model = bench.load_model(export(tmp_path, frame, "engagement", "rope", *options))
    rows = pd.DataFrame({"user": "u", "item": "news", "time": [NOW, NOW + 60, NOW + 700]})
    rows = rows.assign(kind=["VIEW", "LIKE", "VIEW"])
    labelled = rows[:1].drop(columns="kind").assign(like=1, item="i1")
    as_logged = model.predict(rows[:2].assign(item="i1"), ["i2"], NOW + 999)
    pd.testing.assert_frame_equal(as_logged, model.predict(labelled, ["i2"], NOW + 999))
    assert (model.observe(rows[:1]).waiting, model.observe(rows).counted) == (1, 1)
    liked, unknown = model.inputs([], NOW + 999, ["news", "x"])["counted"][:, -1, 0]
    assert liked > unknown  # the logits of their rates


def test_long_ids_come_back_as_text_unless_they_were_asked_for_as_numbers(tmp_path):
    frame = events().query("item != 'new'")
    frame = frame.assign(item=730_000_000_000_000_100 + frame.item.str[1:].astype(int))
    model = bench.load_model(export(tmp_path, frame, "next-item", "rope"))
    assert isinstance(model.recommend([], NOW)["item"][0], str)
    assert model.recommend(frame[:3], NOW)["item"].isin(frame.item).all()
    with pytest.raises(InputError, match="has rounded"):
        model.recommend(frame[:3].astype({"item": float}), NOW)


def test_a_longer_window_stretches_the_encoding_once(tmp_path):
    (plugin := tmp_path / "mine.py").write_text(STRETCHED)
    options = ("--plugin", plugin, "--set", "test_length=20")
    folder = export(tmp_path, events(), "next-item", "mine", *options)
    assert bench.load_model(folder, plugin).encoding.factor == 2


STRETCHED = """
import torch, bench

@bench.register_encoding("mine")
class Mine(bench.Encoding):
    def __init__(self, dims):
        super().__init__(dims)
        self.factor = torch.nn.Buffer(torch.ones(()))

    def stretch(self, factor):
        self.factor *= factor
"""
