"""Output folders of earlier releases open whole, in tables of their own, and are never reused."""

import json
import shutil

import pandas as pd
import pytest

import bench
from bench.records.findings import Confirmation, Probe, StepCost
from bench.records.store import Store
from tests.logs import SMALL
from tests.made_up import trained_in

FORMATS = ["format-1", "format-2", "format-3"]
PROTOCOLS = {"format-1": 1, "format-2": 1, "format-3": 3}


def assert_same_numbers(before, after):
    """Format 1 had no setting for its backbone and its ties, and so left them out of its names."""
    if "backbone" not in before:
        unnamed = r"\+(backbone=plain|tied_labels=visible|placebo_span=own)"
        after = after.assign(setup=after.setup.str.replace(unnamed, "", regex=True))
        before = before.drop(columns="run_id", errors="ignore")
    named = ("study", "arm", "task", "setup", "encoding", "rival", "seed", "metric", "slice")
    keys = [name for name in before if name in named]
    before, after = (
        frame[before.columns].sort_values(keys, ignore_index=True) for frame in (before, after)
    )
    # One seed had no interval, and its verdict read "unclear".
    if "seeds" in before:
        blank = before.filter(regex="_low$|_high$").isna().where(before.seeds == 1, False, axis=0)
        before = before.fillna(after[blank.columns].where(blank))
        after = after.replace({"verdict": {"one seed": "unclear"}})
    # Two seeds could then give under one degree of freedom, and so an interval of any width.
    if "seeds" in before and "protocol" not in before:
        of_one_test = [name for name in before if name.endswith(("_low", "_high"))]
        before.loc[before.seeds <= 3, of_one_test] = after.loc[before.seeds <= 3, of_one_test]
        # Holm's correction passes that on to the other rows of the table.
        tables = [name for name in keys if name != "encoding"]
        has_few = before.seeds.isin([2, 3]).groupby([before[name] for name in tables])
        few = has_few.transform("any")
        before.loc[few, ["p_value", "verdict"]] = after.loc[few, ["p_value", "verdict"]]
    pd.testing.assert_frame_equal(before, after, check_dtype=False)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", FORMATS)
def test_a_folder_opens_with_the_same_numbers_and_stays_untouched(golden, name, capsys):
    files = contents(golden / name)
    board = bench.open_results(golden / name).leaderboard().replace("", float("nan"))
    assert_same_numbers(pd.read_csv(golden / name / "leaderboard.csv"), board)
    assert set(board.protocol) == {PROTOCOLS[name]} and not capsys.readouterr().err
    assert contents(golden / name) == files


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.page
def test_its_report_is_whole_also_once_it_is_merged_into_another_folder(cli, golden, name):
    stored = {path.name: pd.read_csv(path) for path in (golden / name).glob("*.csv")}
    records = contents(golden / name / "runs")
    assert cli("report", name, "--out", "merged").status == 0
    # A plot is drawn again if it shows anything else, so sharing them only saves time.
    shutil.copytree(golden / "merged/plots", golden / name / "plots", dirs_exist_ok=True)
    for out in ("merged", name):
        assert cli("report", "--out", out).status == 0
        for file, before in stored.items():
            after = pd.read_csv(golden / out / file).replace("too few logs", "unclear")
            if file in ("kernels.csv", "overall.csv"):
                pd.testing.assert_frame_equal(before, after[before.columns])
            else:
                assert_same_numbers(before, after)
        trials = {"format-1": [3, 3], "format-2": [2, 2], "format-3": [2, 2]}[name]
        assert bench.open_results(out).tuning().trials.tolist() == trials
    assert contents(golden / name / "runs") == records


def test_format_1_holds_each_result_once_and_its_probe_finds_its_run(golden):
    trained = [record.metrics["train_targets_per_s"] for record in trained_in(golden / "format-1")]
    assert len(trained) == len(set(trained))
    store = Store(golden / "format-1")
    assert store.result(store.findings(Probe)[0].run_id).encoding_state


@pytest.mark.parametrize("name", FORMATS[1:])
def test_advice_keeps_its_answer(cli, golden, name):
    before = json.loads((golden / name / "advice.json").read_text())
    assert cli("report", "--out", name).status == 0
    after = json.loads((golden / name / "advice.json").read_text())
    for then, now in zip(before, after, strict=True):
        for words in ("sentences", "warnings"):  # their wording is not kept
            assert len(now[words]) == len(then.pop(words))
        assert {key: now[key] for key in then} == then


def test_a_new_run_trains_again_into_a_table_of_its_own(cli, golden):
    grid = ("--datasets", "repeats.csv", "--tasks", "next-item", "--encodings", "rope", *SMALL)
    grid += ("--set", "time_is=start")
    ended = cli("run", *grid, "--rivals", "none", "--out", "format-2")
    assert ended.status == 0 and "[1/1]" in ended.err
    rows = pd.read_csv("format-2/leaderboard.csv").query("metric == 'mrr' and encoding == 'rope'")
    name = "quick+d_model=16+epochs=2+max_length=10"
    assert rows[["setup", "protocol", "seeds"]].values.tolist() == [
        [name, 1, 2],
        [f"{name}+time_is=start", 4, 1],
    ]


@pytest.mark.parametrize("name", FORMATS)
def test_against_refuses_an_earlier_protocol(cli, golden, name):
    ended = cli("run", "--against", name, "--encodings", "alibi", "--dry-run")
    assert (ended.status, f"are of protocol {PROTOCOLS[name]}" in ended.err) == (2, True)


def test_the_costs_and_the_advice_of_format_3_find_their_runs_and_their_table(golden):
    store = Store(golden / "format-3")
    (plan,), costs = store.findings(Confirmation), store.findings(StepCost)
    assert (plan.setup.data.name, plan.setup.task) == ("repeats.csv", "engagement")
    timed = {store.result(cost.run_id).spec.method for cost in costs}
    assert timed == {"fade-rope"} and len(costs) == 2


@pytest.mark.parametrize("name", FORMATS)
def test_packing_changes_no_record_and_no_table(cli, golden, name):
    files, before = contents(golden / name / "runs"), bench.open_results(name).leaderboard()
    assert cli("report", "--pack", "--out", name).status == 0
    packs = sorted((golden / name / "runs").iterdir())
    assert len(packs) <= 5
    pd.testing.assert_frame_equal(bench.open_results(name).leaderboard(), before)
    for pack in packs:
        shutil.unpack_archive(pack, pack.parent)
        pack.unlink()
    assert contents(golden / name / "runs") == files
