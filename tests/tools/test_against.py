import re
from pathlib import Path

import pandas as pd
import pytest

import bench
from bench.defaults import PROFILES
from bench.plugins.loading import Module, copies_of
from bench.tasks.backbones import BACKBONES
from benchmarks.reference import REFERENCE
from tests.logs import SMALL, readme_example
from tests.made_up import trained_in


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("trials", [0, 2])
def test_only_the_new_encoding_trains_in_the_published_set_up(
    cli, in_process, log_file, tmp_path, trials
):
    grid = ("--datasets", log_file, "--tasks", "engagement", "--rivals", "smoothed-rates", *SMALL)
    cli(
        "run",
        *grid,
        "--encodings",
        "rope,alibi",
        "--seeds",
        2,
        "--trials",
        trials,
        "--out",
        "theirs",
    )
    before = files_in(tmp_path / "theirs")
    (tmp_path / "recency.py").write_text(readme_example("Add an encoding"))
    command = ("run", "--against", "theirs", "--plugin", "recency.py", "--out", "mine")
    assert f"{2 + trials} runs to do" in cli(*command, "--dry-run").out
    assert not (tmp_path / "mine").exists()

    ended = cli(*command)
    assert ended.status == 0 and files_in(tmp_path / "theirs") == before
    assert "depart" not in ended.err
    assert "depart" in cli(*command, "--set", "recency-bias.initial_rate=0.5", "--dry-run").err
    theirs = {record.created for record in trained_in("theirs")}
    assert [r.spec.method for r in trained_in("mine") if r.created not in theirs] == [
        "recency-bias"
    ] * 2
    board = pd.read_csv("mine/leaderboard.csv").query("metric == 'ne'")
    assert set(board.encoding) == {"rope", "alibi", "recency-bias", "smoothed-rates"}
    assert board.setup.nunique() == 1 and board.delta.count() == 3

    for more, words in (
        (("--out", "theirs"), "untouched"),
        (("--set", "d_model=64"), "no table"),
        (("--datasets", "ml-100k"), "It has log.csv (engagement)"),
    ):
        refused = cli(*command, *more)
        assert refused.status == 2 and words in refused.err


def test_a_dry_run_gives_one_estimate_for_all_the_tables(cli, in_process, log_file, tmp_path):
    cli("run", "--datasets", log_file, "--encodings", "rope", *SMALL, "--out", "theirs")
    (tmp_path / "recency.py").write_text(readme_example("Add an encoding"))
    shown = cli("run", "--against", "theirs", "--plugin", "recency.py", "--dry-run").out
    *runs, estimate = shown.splitlines()
    assert sorted(run.split()[1] for run in runs) == ["engagement", "next-item"]
    assert estimate.startswith("2 runs to do")


STRANGERS = """
import pathlib, bench

pathlib.Path("it ran").touch()

@bench.register_backbone("theirs")
class Theirs(bench.backbone_class("plain")):
    pass
"""


@pytest.mark.parametrize("dry_run", [(), ("--dry-run",)])
def test_a_folders_own_code_runs_only_when_the_command_names_it(
    cli, in_process, log_file, tmp_path, dry_run
):
    (tmp_path / "theirs.py").write_text(STRANGERS)
    grid = ("--datasets", log_file, "--tasks", "engagement", "--encodings", "rope", *SMALL)
    grid += ("--rivals", "none", "--plugin", "theirs.py", "--set", "backbone=theirs")
    assert cli("run", *grid, "--out", "theirs").status == 0
    BACKBONES.remove("theirs")
    for name in ("it ran", "theirs.py"):
        (tmp_path / name).unlink()

    command = ("run", "--against", "theirs", "--encodings", "alibi", *dry_run)
    refused = cli(*command)
    assert (refused.status, "not run unasked" in refused.err) == (2, True)
    assert cli("report", "theirs", "--out", "merged").status == 0
    assert not (tmp_path / "it ran").exists()
    (copy,) = tmp_path.glob("theirs/recipes/plugins/*/theirs.py")
    assert str(copy.relative_to(tmp_path)) in refused.err
    trusted = cli(*command, "--plugin", copy)
    assert (trusted.status, "depart" in trusted.err) == (0, False)


def test_nor_does_its_query(cli, in_process, log_file):
    query = ("--query", "SELECT * FROM events WHERE user != 'u3'")
    grid = ("--datasets", log_file, "--tasks", "engagement", "--encodings", "rope", *SMALL)
    assert cli("run", *grid, *query, "--rivals", "none", "--out", "theirs").status == 0
    command = ("run", "--against", "theirs", "--encodings", "alibi", "--dry-run")
    assert "give it as --query" in cli(*command).err
    assert "1 runs to do" in cli(*command, *query).out


def test_a_stored_plug_ins_name_leads_nowhere_outside_its_folder():
    names = ["../../escape", "/etc.x", "..", "clockwise_plugin_1"]
    texts, _ = copies_of(Module(name, "../../evil.py", name, True) for name in names)
    assert all(Path("/in", path).resolve().is_relative_to("/in") for path in texts)


def test_a_plug_ins_rival_joins_the_tables(in_process, log_file, tmp_path):
    (tmp_path / "mine.py").write_text(readme_example("A rival", "docs/extending.md"))
    theirs = {"out": tmp_path / "theirs", "rivals": "markov", "settings": {"epochs": 1}}
    bench.run(log_file, "rope", "next-item", **theirs)
    board = bench.run(against=theirs["out"], plugins=tmp_path / "mine.py", out=tmp_path / "mine")
    assert set(board.encoding) == {"rope", "markov", "recent"} and board.setup.nunique() == 1
    with pytest.raises(bench.InputError, match="no table"):
        bench.run(against=theirs["out"], profile="standard", out=tmp_path / "mine")


def test_an_entry_takes_the_suites_tables_and_not_the_extra_log_of_the_curves(cli):
    assert "## ml-1m · next-item · suite\n" in (REFERENCE / "leaderboard.md").read_text("utf-8")
    entry = ("--profile", "suite", "--against", REFERENCE, "--encodings", "alibi", "--dry-run")
    adopted = re.findall(r"Adopting the set-up of (\S+) · (\S+) · suite\.", cli("run", *entry).err)
    tables = PROFILES["suite"].tables
    assert sorted(adopted) == sorted((log, task) for task in tables for log in tables[task])
