"""Plug-ins of every kind, and what a faulty one may not do to the others."""

import json
import subprocess
import sys

import pytest

import bench
from bench.training import trainer as training
from bench.training.job import open_tasks
from tests.logs import ROOT, SMALL, event_frame, metrics_in, readme_example
from tests.made_up import finals_in, trained_in

EXAMPLE = readme_example("Add an encoding")
FAULTY = """
import os, sys, time, torch
from bench import Encoding, NotApplicable, register_encoding

@register_encoding("leaks")
class Leaks(Encoding):
    def embed(self, x, query, key):
        return x + x.roll(-1, 1)

@register_encoding("raises")
class Raises(Encoding):
    def scalars(self):
        print("a stray print")
        raise RuntimeError("planted")

@register_encoding("diverges")
class Diverges(Encoding):
    def embed(self, x, query, key):
        return x * torch.nan if self.training and len(x) > 3 else x

@register_encoding("dies")
class Dies(Encoding):
    def scalars(self):
        os._exit(9)

@register_encoding("declines")
class Declines(Encoding):
    def fit(self, events):
        raise NotApplicable("it is Tuesday")

@register_encoding("exits")
class Exits(Encoding):
    def bias(self, query, key):
        sys.exit(0)

@register_encoding("exits-later")
class ExitsLater(Encoding):
    def scalars(self):
        sys.exit(0)

@register_encoding("sleeps")
class Sleeps(Encoding):
    def scalars(self):
        time.sleep(9999)
"""
MEDDLING = """
import torch
from bench import Encoding, register_encoding

@register_encoding("meddles")
class Meddles(Encoding):
    def fit(self, events):
        events.time[:] //= 3600
        events.labels[:] = 0
        {more}
"""
NOISY = """
import atexit, os
from bench import Dataset, register_dataset

print("python")
os.system("echo subprocess")
atexit.register(print, "at exit")

def make(files):
    import pandas as pd
    print("making")
    return pd.read_csv(os.path.join(os.path.dirname(__file__), "log.csv"))

register_dataset(Dataset("noisy", "", make=make))
"""


def test_faulty_runs_are_recorded_and_the_others_go_on(cli, log_file, tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_HOOK_SECONDS", "4")
    (tmp_path / "faulty.py").write_text(FAULTY)
    expected = {
        "leaks": ("failed", "causality"),
        "raises": ("failed", "planted"),
        "diverges": ("failed", "the loss is nan"),
        "dies": ("failed", "died twice"),
        "declines": ("not applicable", "Tuesday"),
        "exits": ("failed", "SystemExit"),
        "exits-later": ("failed", "SystemExit"),
        "sleeps": ("failed", "`scalars` did not return within 4 s (faulty.py, line 44)"),
        "none": ("finished", ""),
    }
    grid = ("--tasks", "next-item", "--encodings", ",".join(expected), "--rivals", "none")
    ended = cli("run", "--datasets", log_file, *grid, "--plugin", "faulty.py", *SMALL)
    assert ended.status == 1
    for record in finals_in("results/local"):
        status, reason = expected.pop(record.spec.method)
        assert (record.status, reason in record.reason) == (status, True), record.reason
    assert not expected
    assert set(metrics_in("results/local").encoding) == {"none"}
    assert "next-item sleeps seed 0: Stalled" in ended.err
    assert "Traceback" not in ended.err and "stray" not in ended.out


@pytest.mark.parametrize("in_a_worker", [False, True])
def test_a_plug_in_that_meddles_changes_no_later_run(cli, tmp_path, request, in_a_worker):
    if not in_a_worker:
        request.getfixturevalue("in_process")
    more = "torch.nn.functional.relu = lambda x, inplace: x" if in_a_worker else ""
    (tmp_path / "meddling.py").write_text(MEDDLING.format(more=more))
    frame = event_frame()
    frame.assign(rating=1 + 4 * ((frame.time // 30_000 + frame.index // 24) % 2)).to_csv("log.csv")
    common = ("--datasets", "log.csv", "--tasks", "engagement", "--rivals", "none", "--jobs", 1)
    common += ("--plugin", "meddling.py", *SMALL)
    assert cli("run", *common, "--encodings", "meddles,time-rope", "--out", "after").status == 0
    request.getfixturevalue("in_process")
    assert cli("run", *common, "--encodings", "spectral-rope", "--out", "after").status == 0
    open_tasks.cache_clear()
    assert (
        cli("run", *common, "--encodings", "time-rope,spectral-rope", "--out", "alone").status == 0
    )
    after, alone = (metrics_in(out).query("encoding != 'meddles'") for out in ("after", "alone"))
    assert after.value.tolist() == pytest.approx(alone.value.tolist(), abs=1e-6)


def test_a_worker_runs_the_helper_as_it_now_is(cli, log_file, tmp_path):
    (home := tmp_path / "elsewhere").mkdir()
    (home / "mine.py").write_text("import rates\n" + EXAMPLE.replace("0.1", "rates.RATE"))
    command = ("run", "--datasets", log_file, "--tasks", "engagement", "--rivals", "none", *SMALL)
    command += ("--encodings", "recency-bias", "--plugin", home / "mine.py")
    for text, runs in (("RATE = 0.1", 1), ("RATE = 0.1  # a tenth", 1), ("RATE = 0.75", 2)):
        (home / "rates.py").write_text(text)
        assert cli(*command).status == 0
        assert len({record.metrics["ne"] for record in trained_in("results/local")}) == runs


def test_a_file_that_make_reads_is_read_again(cli, log_file, tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY.replace("atexit.register", "# "))
    counts = []
    for users in (60, 30):
        event_frame(users).to_csv(log_file, index=False)
        ended = cli("data", "noisy", "--json", "--plugin", "noisy.py")
        counts.append(json.loads(ended.out)["users"])
    assert counts == [60, 30]


def test_nothing_that_a_plug_in_prints_reaches_json(log_file, tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY)
    command = [sys.executable, "-m", "bench", "data", "noisy", "--json", "--plugin"]
    done = subprocess.run(
        [*command, tmp_path / "noisy.py"], cwd=ROOT, capture_output=True, text=True
    )
    assert json.loads(done.stdout)["users"] == 60
    assert done.stderr.split() == ["python", "subprocess", "making", "at", "exit"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EXAMPLE.replace("recency-bias", "popularity"), "'popularity' is already registered"),
        (EXAMPLE.replace("recency-bias", "noise-rope"), "'noise-rope' is already registered"),
        (EXAMPLE + EXAMPLE.replace("RecencyBias", "Second"), "and again on line"),
        (EXAMPLE + "for _ in 'ab':\n    register_encoding('x')(RecencyBias)", "and again on line"),
        ("import sys\nsys.exit(0)", "line 2 failed to load"),
    ],
)
def test_a_taken_name_is_refused(cli, tmp_path, text, message):
    (tmp_path / "mine.py").write_text(text)
    ended = cli("list", "--plugin", "mine.py")
    assert (ended.status, message in ended.err) == (2, True), ended.err


STUMBLES = """
import pathlib, bench

@bench.register_encoding("stumbles")
class Stumbles(bench.Encoding):
    def scalars(self):
        epochs = pathlib.Path(__file__).with_name("epochs")
        epochs.write_text(epochs.read_text() + "|")
        if epochs.read_text() == "|||":
            raise MemoryError
        return {}
"""


def test_a_failure_keeps_the_checkpoint_for_the_next_try(tmp_path, monkeypatch, in_process):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    (tmp_path / "mine.py").write_text(STUMBLES)
    (epochs := tmp_path / "epochs").touch()
    options = {"out": tmp_path, "rivals": [], "settings": {"epochs": 4, "patience": 0}}
    options["plugins"] = tmp_path / "mine.py"
    with pytest.raises(bench.RunsFailed, match="MemoryError"):
        bench.run(event_frame(), "stumbles", "engagement", **options)
    assert len(list(tmp_path.glob("checkpoints/*"))) == 1
    bench.run(event_frame(), "stumbles", "engagement", **options)
    assert len(epochs.read_text()) == 5  # epochs 1 to 3, then 3 and 4
    assert not list(tmp_path.glob("checkpoints/*"))


def test_the_docs_backbone_metric_and_rival_each_work_from_one_file(cli, log_file, tmp_path):
    plugins = ()
    for kind in ("backbone", "metric", "rival"):
        (tmp_path / f"{kind}.py").write_text(readme_example(f"A {kind}", "docs/extending.md"))
        plugins += ("--plugin", f"{kind}.py")
    settings = (
        "--set",
        "backbone=attention-only",
        "--set",
        "metrics=brier,ndcg_at_20,recall_at_50",
    )
    command = ("run", "--datasets", log_file, "--encodings", "rope,none", "--seeds", 2, *SMALL)
    ended = cli(*command, "--jobs", 1, *plugins, *settings, "--rivals", "recent,markov")
    assert ended.status == 0, ended.err
    for words in ("Brier ↓", "Brier interval", "NDCG@20 ↑", "Recall@50 ↑", "| recent "):
        assert words in ended.out
    board = bench.open_results("results/local").leaderboard()
    assert set(board.backbone) == {"attention-only"}
    rope = board.query("encoding == 'rope'").set_index("metric")
    for name in ("brier", "brier_liked", "ndcg_at_20"):
        assert rope.ci_low[name] < rope["mean"][name] < rope.ci_high[name]
    assert rope["mean"]["ndcg_at_10"] < rope["mean"]["ndcg_at_20"] < rope["mean"]["recall_at_50"]


def test_a_backbone_that_shows_an_event_its_own_label_fails_before_training(tmp_path, in_process):
    @bench.register_backbone("peeks")
    class Peeks(bench.backbone_class("plain")):
        def forward(self, x, attention, actions=None):
            return super().forward(x + actions, attention, actions)

    with pytest.raises(bench.RunsFailed, match="labels of its own timestamp"):
        bench.run(
            event_frame(),
            "rope",
            "engagement",
            out=tmp_path,
            settings={"backbone": "peeks"},
            rivals=[],
        )


def test_a_metric_declares_its_own_direction(tmp_path, in_process):
    for name, lower_is_better in (("ne_like", False), ("rank", True)):
        register = bench.register_metric(name, task="next-item", lower_is_better=lower_is_better)
        register(lambda ranks: ranks)
    options = {"rivals": "markov,popularity", "baseline": "popularity", "out": tmp_path}
    settings = {"metrics": ["ne_like", "rank"], "epochs": 1}
    board = bench.run(event_frame(), "none", "next-item", settings=settings, **options)
    verdicts = board.query("encoding == 'markov'").set_index("metric").verdict
    assert (verdicts["rank"], verdicts["ne_like"]) == ("better", "worse")
