"""What release 33dc5b7 computed and stored, as `make_format_1.py` took it down."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import bench
from bench.store.store import Store
from tests.logs import AS_RELEASED, SMALL
from tests.records import trained_in

HERE = Path(__file__).parent
OWN = ("--datasets", "synthetic.csv", "--plugin", "recency.py", *SMALL, *AS_RELEASED)
OWN += ("--rivals", "smoothed-rates,popularity,markov")
GRID = ("--encodings", "rope,siren-rope,recency-bias", "--seeds", 2, "--trials", 0)


@pytest.fixture
def old(tmp_path, quickly):
    """The release's output folder, beside its log and its plug-in."""
    for name in ("synthetic.csv", "recency.py"):
        shutil.copy(HERE / name, tmp_path)
    return shutil.copytree(HERE / "format-1", tmp_path / "old")


def assert_same_numbers(before, after):
    keys = [name for name in before if name in ("study", "arm", "task", "setup", "encoding")]
    keys += [name for name in before if name in ("seed", "metric", "slice")]
    columns = [name for name in before if name != "run_id"]
    before, after = (each[columns].sort_values(keys, ignore_index=True) for each in (before, after))
    pd.testing.assert_frame_equal(before, after, check_dtype=False)


def test_the_folder_opens_with_the_same_numbers_and_stays_untouched(old):
    files = {path: path.read_bytes() for path in old.rglob("*") if path.is_file()}
    board = bench.open_results(old).leaderboard().replace("", float("nan"))
    assert_same_numbers(pd.read_csv(old / "leaderboard.csv"), board)
    assert {path: path.read_bytes() for path in old.rglob("*") if path.is_file()} == files


def test_the_folder_migrates_whole_and_holds_each_result_once(cli, old):
    assert "now have format 2" in cli("report", "--out", old).err
    for name in ("leaderboard", "runs", "slices", "ablations"):
        before = pd.read_csv(HERE / "format-1" / f"{name}.csv")
        assert_same_numbers(before, pd.read_csv(old / f"{name}.csv"))
    assert (old / "kernels.csv").read_text() == (HERE / "format-1/kernels.csv").read_text()

    bodies = [json.loads(path.read_text()) for path in old.glob("runs/*")]
    assert {body["format_version"] for body in bodies} == {2}
    kinds = pd.Series([body["kind"] for body in bodies]).value_counts()
    assert kinds[["trial", "probe", "kernels", "audit"]].tolist() == [6, 1, 1, 1]
    trained = [record.metrics["train_targets_per_s"] for record in trained_in(old)]
    assert len(trained) == len(set(trained))
    store = Store(old)
    assert store.result(store.findings("probe")[0].content["run_id"]).encoding_state
    assert bench.open_results(old).tuning().trials.tolist() == [3, 3]


def test_a_migration_that_was_cut_short_goes_on(cli, old):
    store = Store(old)
    for record in store._migrated[::2]:
        store.add(record)
    assert cli("report", "--out", old).status == 0
    before = pd.read_csv(HERE / "format-1/leaderboard.csv")
    assert_same_numbers(before, pd.read_csv(old / "leaderboard.csv"))


def test_finished_runs_are_not_trained_again(cli, old):
    engagement = ("--tasks", "engagement", "--seeds", 2)
    for command in (
        ("run", *GRID),
        ("run", *engagement, "--encodings", "rope,recency-bias", "--trials", 3),
        ("ablate", "gate", *engagement),
    ):
        assert cli(*command, *OWN, "--out", old, "--dry-run").out.startswith("0 runs to do")
    cli("report", "--out", old)
    for recipe in old.glob("recipes/*"):
        ended = cli("run", "--config", recipe, "--plugin", "recency.py", "--out", old, "--dry-run")
        assert ended.out.startswith("0 runs to do"), (recipe.name, ended.err)


def test_a_migrated_plug_in_survives_a_comment_but_not_an_edit(cli, old, tmp_path):
    command, plugin = ("run", *OWN, *GRID, "--out", old), tmp_path / "recency.py"
    assert "skipped: 15" in cli(*command).err
    before = pd.read_csv(HERE / "format-1/leaderboard.csv")
    assert_same_numbers(before, pd.read_csv(old / "leaderboard.csv"))
    plugin.write_text("# a comment\n" + plugin.read_text())
    assert "skipped: 15" in cli(*command).err
    assert cli(*command, "--dry-run").out.startswith("0 runs to do")
    plugin.write_text(plugin.read_text().replace("0.1", "0.2"))
    assert "4 runs to do" in cli(*command, "--dry-run").out
