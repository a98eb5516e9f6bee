import errno
import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import numpy as np
import pandas as pd
import pytest

import bench
from bench import InputError
from bench.cli.main import main
from bench.results.tracking.store import QUIET
from bench.runner.training import Trainer
from tests.logs import SMALL, START, event_frame, readme_example
from tests.servers import free_port, listening, started, wait_until

READING = (
    "--columns",
    "feature=price,feature=device",
    "--set",
    "timezone=Asia/Tokyo",
    "--set",
    "ties=file",
)


def events(repeats=True):
    """Histories are longer than the window, and have pages and fractions of a second."""
    frame, rng = event_frame(30, 40, items=20 if repeats else 90), np.random.default_rng(0)
    time = frame.time + 0.25
    frame["time"] = time.mask(frame.index % 5 == 1, time.shift() + 0.125)
    late = frame.time > frame.time.quantile(0.95)
    frame["item"] = frame.item.mask(late & (frame.index % 3 == 0), "new")
    return frame.assign(
        price=rng.normal(size=len(frame)).round(2), device=rng.choice(["a", "b"], len(frame))
    )


def export(folder, frame, task, encoding, *options):
    """Returns the export's folder, and the trainer whose test predictions its card has."""
    frame.to_csv(folder / "log.csv", index=False)
    trainers, fit = [], Trainer.fit
    command = ["export", "--datasets", folder / "log.csv", "--tasks", task, "--encodings", encoding]
    command += [*SMALL, *options, "--out", folder / "out", "--to", folder / "model"]
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
        patch.setattr(Trainer, "fit", lambda self, *rest: (trainers.append(self), fit(self, *rest)))
        main(list(map(str, command)))
    assert ended.value.code == 0
    return folder / "model", trainers[0]


@pytest.mark.parametrize("task", ["engagement", "next-item"])
@pytest.mark.parametrize(
    ("encoding", "repeats", "settings"),
    [
        ("fade-rope", True, ["backbone=strong"]),
        ("siren-rope", False, ["backbone=plain", "split=leave-one-out"]),
        ("siren-rope-features", True, ["backbone=hstu"]),
        (
            "siren-rope-category",
            False,
            ["backbone=strong", "label_window=90000", "query_time=last-event"],
        ),
    ],
)
def test_a_loaded_model_predicts_what_the_benchmark_scored(
    tmp_path, task, encoding, repeats, settings
):
    frame = events(repeats)
    options = [word for each in settings for word in ("--set", each)]
    folder, trainer = export(tmp_path, frame, task, encoding, *READING, *options)
    (tmp_path / "log.csv").unlink()
    model, live = bench.load_model(folder), trainer.task.live
    # An export's counts stand still, so the two are given the same ones.
    vars(live)["item_rates"] = live.item_rates_at(model._description.counted_until)[live.item]
    vars(trainer.task).pop("_counted", None)
    if task == "next-item":
        trainer.task.predict = lambda ranker, batch: ranker.as_probabilities(
            ranker.scorer(batch)(slice(None))
        ).numpy()
    targets, scored = trainer.predict("test")
    frame = frame.sort_values(["user", "time"], kind="stable").reset_index(drop=True)
    assert len(frame) == len(trainer.task.split.log) and len(targets) >= 20
    for target, wanted in zip(targets, scored, strict=True):
        event, earlier = frame.loc[target], frame[:target]
        history = earlier[earlier.user == event.user]
        if task == "engagement":
            found = model.predict(history, frame.loc[[target]], event.time).iloc[0, 1:]
            np.testing.assert_allclose(found.astype(float), 1 / (1 + np.exp(-wanted)), atol=1e-5)
        else:
            trend = live.trend_at(live.knowledge.cutoff[target])
            model._trends = trend.counts
            model._description = replace(model._description, counted_until=trend.time)
            top, by_id = model.recommend(history, event.time), pd.Series(wanted, model._ids)
            np.testing.assert_allclose(top.score, by_id[top["item"]], atol=1e-4)


@pytest.fixture(scope="module")
def ranker(tmp_path_factory):
    return export(tmp_path_factory.mktemp("ranker"), events(), "next-item", "fade-rope", "--onnx")[
        0
    ]


HISTORY = events().query("user == 'u3'")[["item", "time", "rating"]].drop_duplicates("time")
NOW = START + 61 * 86400


def test_any_usual_history_works(ranker):
    model = bench.load_model(ranker)
    usual = model.recommend(HISTORY, at=NOW, k=5)
    assert usual.columns.tolist() == ["item", "score"] and usual.score.is_monotonic_decreasing
    zoned = pd.to_datetime(HISTORY.time, unit="s", utc=True).dt.tz_convert("America/Lima")
    shuffled = HISTORY.assign(time=zoned).sample(frac=1, random_state=0)
    at = pd.Timestamp(NOW, unit="s", tz="Asia/Tokyo").to_pydatetime()
    pd.testing.assert_frame_equal(model.recommend(shuffled, at=at, k=5), usual)
    long = pd.DataFrame({"item": ["i1", "unknown"] * 5000, "time": START + np.arange(10_000)})
    for history in (HISTORY[:0], pd.DataFrame(), long):
        assert model.recommend(history, at=NOW, k=999).score.sum() == pytest.approx(1, abs=0.6)
    assert isinstance(model.encoding, bench.encoding_class("fade-rope"))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda model: model.recommend(HISTORY, at=START + 9), "later than `at`"),
        (lambda model: model.recommend(HISTORY, at=NOW * 1000), "milliseconds"),
        (lambda model: model.recommend(HISTORY, at="soon"), "ISO 8601"),
        (lambda model: model.recommend(HISTORY, at=None), "missing"),
        (lambda model: model.recommend(HISTORY[["item"]], at=NOW), "'time' is missing"),
        (lambda model: model.recommend(HISTORY, at=NOW, k=0), "1 or more"),
        (lambda model: model.predict(HISTORY, ["i1"], at=NOW), "Call `recommend`"),
    ],
)
def test_a_bad_request_is_named(ranker, call, words):
    with pytest.raises(InputError, match=words):
        call(bench.load_model(ranker))


@pytest.mark.parametrize("name", ["model.json", "vocabularies.json", "model.safetensors"])
def test_a_damaged_folder_is_named(ranker, tmp_path, name):
    copy = shutil.copytree(ranker, tmp_path / "copy")
    (copy / name).write_bytes((copy / name).read_bytes()[:-9])
    with pytest.raises(InputError, match="is damaged"):
        bench.load_model(copy)


def test_the_folder_holds_no_user_no_pickle_and_no_local_path(ranker):
    assert not {path.suffix for path in ranker.iterdir()} & {".pkl", ".pt", ".py"}
    for path in ranker.iterdir():
        content = path.read_bytes()
        assert b'"u13"' not in content and os.fsencode(sys.prefix) not in content, path.name
        assert os.fsencode(ranker.parent) not in content, path.name
    assert "test ndcg_at_10" in (ranker / "README.md").read_text(encoding="utf-8")


def run_onnx(folder, inputs):
    session = pytest.importorskip("onnxruntime").InferenceSession(folder / "model.onnx")
    return session.run(None, {name: each.numpy() for name, each in inputs.items()})[0]


def test_onnx_gives_the_same_scores_at_any_length(ranker, tmp_path):
    model = bench.load_model(ranker)
    folder, _ = export(tmp_path, events(), "engagement", "hstu-bias", "--onnx")
    predictor = bench.load_model(folder)
    for length in (1, 4, 30):
        history = HISTORY[:length]
        best = run_onnx(ranker, model.inputs(history, NOW)).max()
        assert best == pytest.approx(model.recommend(history, NOW).score[0], abs=1e-4)
        found = run_onnx(folder, predictor.inputs(history[1:], NOW, ["i1", "i2"]))
        wanted = predictor.predict(history[1:], ["i1", "i2"], NOW)
        np.testing.assert_allclose(found, wanted[["liked", "loved", "disliked"]], atol=1e-4)


def test_tuned_settings_are_used_and_a_plug_in_must_be_passed(cli, quickly, log_file, tmp_path):
    (tmp_path / "recency.py").write_text(readme_example("Add an encoding"))
    grid = ("--datasets", log_file, "--tasks", "engagement", "--encodings", "recency-bias", *SMALL)
    grid += ("--plugin", "recency.py")
    assert cli("run", *grid, "--trials", 3, "--rivals", "none").status == 0
    assert "as tuned in 3 trials" in cli("export", *grid, "--to", "model").err
    about = json.loads((tmp_path / "model/model.json").read_text())
    runs = pd.read_csv("results/local/runs.csv").query("metric == 'ne'")
    assert about["metrics"]["ne"] == pytest.approx(runs.value.item(), abs=1e-7)
    assert "already exists" in cli("export", *grid, "--to", "model").err

    load = "import bench, sys; bench.load_model('model', sys.argv[1:])"
    (tmp_path / "load.py").write_text(load)
    for plugins, status in (([], 1), (["recency.py"], 0)):
        with (
            (tmp_path / "log").open("w") as log,
            started("load", *plugins, log=log, cwd=tmp_path) as child,
        ):
            assert child.wait() == status
        assert ("which is a plug-in" in (tmp_path / "log").read_text()) == bool(status)


def test_the_documented_way_from_a_log_to_a_served_request(cli, tmp_path):
    events().to_csv(tmp_path / "events.csv", index=False)
    command = readme_example("Export", "docs/serving.md", "sh").split()[3:]
    assert cli(*command, *SMALL).status == 0
    names, port = {}, free_port()
    exec(readme_example("Ask it from Python", "docs/serving.md"), names)
    _, *serve = (
        readme_example("Serve it", "docs/serving.md", "sh").replace("5001", str(port)).split()
    )
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120
    with started("mlflow", *serve, cwd=tmp_path, PATH=path, **QUIET) as server:
        wait_until(lambda: listening(port) or server.poll() is not None)
        exec(readme_example("Serve it", "docs/serving.md").replace("5001", str(port)), names)
        served, wanted = pd.DataFrame(names["served"]), names["top"]
        assert served.item.tolist() == wanted.item.tolist()
        np.testing.assert_allclose(served.score, wanted.score, atol=1e-6)
        body = json.dumps({"dataframe_records": [{"at": NOW}]}).encode()
        address = f"http://127.0.0.1:{port}/invocations"
        with pytest.raises(HTTPError, match="400") as refusal:
            urlopen(Request(address, body, {"Content-Type": "application/json"}))
        assert b"no 'history'" in refusal.value.read()


@pytest.mark.parametrize("place", ["link", "dangling link", "working folder"])
def test_an_empty_folder_is_filled_however_it_is_reached(
    cli, log_file, tmp_path, monkeypatch, place
):
    real, to = tmp_path / "real", tmp_path / "link"
    to.symlink_to(real, target_is_directory=True)
    if place != "dangling link":
        real.mkdir()
    if place == "working folder":
        monkeypatch.chdir(real)
        to = Path()
    grid = ("--datasets", log_file, "--tasks", "engagement", "--encodings", "rope", *SMALL)
    assert cli("export", *grid, "--to", to).status == 0
    assert bench.load_model(to).task == "engagement"
    assert not list(real.glob(".*"))


def test_a_failure_to_write_is_no_success(cli, log_file, tmp_path, monkeypatch):
    def disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("bench.serving.export.write_folder", disk_full)
    (tmp_path / "empty").mkdir()
    grid = ("--datasets", log_file, "--tasks", "engagement", "--encodings", "rope", *SMALL)
    ended = cli("export", *grid, "--to", "empty")
    assert (ended.status, "the disk is full" in ended.err) == (1, True)
    assert not list((tmp_path / "empty").iterdir())
