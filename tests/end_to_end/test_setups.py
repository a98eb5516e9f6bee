"""What shares a table, what gets a verdict, and what stays when something changes."""

import numpy as np
import pandas as pd
import pytest

import bench
from bench.records.store import Store
from tests.logs import SMALL, event_frame
from tests.made_up import add_table, made_up_record

pytestmark = pytest.mark.usefixtures("in_process")

TINY = {"epochs": 1, "d_model": 16, "max_length": 10}


def seeded(name, centre, code="s", data="f"):
    values = np.random.default_rng([*name.encode()]).normal(centre, 0.001, 5)
    return [made_up_record(name, seed, v, code=code, data=data) for seed, v in enumerate(values)]


def test_a_tuned_and_an_untuned_row_are_in_different_tables(tmp_path, capsys):
    options = {"tasks": "engagement", "out": tmp_path, "settings": TINY, "rivals": []}
    searches = bench.tune(event_frame(), "alibi", trials=2, **options)
    assert searches[["encoding", "trials"]].values.tolist() == [["alibi", 2]]
    board = bench.run(event_frame(), "rope,alibi", seeds=2, **options).query("metric == 'ne'")
    assert "with 0 and 2 trials" in capsys.readouterr().err
    rows = board.set_index("encoding")
    assert rows.trials.to_dict() == {"rope": 0, "alibi": 2}
    assert rows.setup.nunique() == 2 and rows.verdict["alibi"] == ""

    bench.run(event_frame(), "rope", trials=1, **options)
    names = set(bench.open_results(tmp_path).leaderboard().query("trials > 0").setup)
    assert {name.partition("~")[2] for name in names} == {"", "2-trials"}


def test_fixing_a_searched_setting_at_its_default_makes_another_set_up(tmp_path):
    options = {"tasks": "engagement", "out": tmp_path, "rivals": [], "trials": 2}
    free = bench.run(event_frame(), "rope", settings=TINY, **options)
    fixed = bench.run(event_frame(), "alibi", settings=TINY | {"lr": 0.006}, **options)
    assert fixed.setup[0] == free.setup[0].replace("+max_", "+lr=0.006+max_")
    assert set(fixed.encoding) == {"alibi"}


def test_rows_of_two_model_sizes_get_an_interval_but_no_verdict(tmp_path):
    store = Store(tmp_path)
    add_table(store, seeded("rope", 0.8) + seeded("good", 0.7))
    add_table(store, seeded("large", 0.6), d_model=64)
    results = bench.open_results(tmp_path)
    (within,) = results.compare("good", "rope").itertuples()
    assert (within.verdict, within.seeds) == ("better", 5)
    assert within.change_low < within.change < within.change_high
    assert within.change == pytest.approx(-0.125, abs=0.005)

    with pytest.raises(bench.InputError, match="No table has both"):
        results.compare("large", "rope")
    large = {"encoding": "large", "setup": "quick+d_model=64"}
    (across,) = results.compare(large, {"encoding": "rope", "setup": "quick"}).itertuples()
    assert (across.verdict, across.delta_high < -0.19) == ("", True)
    with pytest.raises(bench.InputError, match="Did you mean 'rope'"):
        results.compare("good", "rpoe")


def test_a_second_ablation_adds_to_the_first_and_arms_can_be_compared(tmp_path):
    study = {"name": "s", "arms": {"true": {}, "fake": {"placebo": "gaps"}}}
    options = {"tasks": "engagement", "out": tmp_path, "settings": TINY, "rivals": [], "seeds": 2}
    bench.ablate(study, event_frame(), "time-rope", **options)
    rows = bench.ablate(study, event_frame(), "rope", **options).query("metric == 'ne'")
    means = rows.set_index(["encoding", "arm"])["mean"]
    assert len(means) == 4

    results = bench.open_results(tmp_path)
    (line,) = results.compare("fake", "true", encoding="time-rope").itertuples()
    assert line.delta == pytest.approx(means["time-rope", "fake"] - means["time-rope", "true"])
    assert line.verdict in ("unclear", "better", "worse")

    other = {"name": "s", "arms": {"true": {}, "fake": {"placebo": "offset"}}}
    bench.ablate(other, event_frame(), "rope", **options)
    assert bench.open_results(tmp_path).ablations().study.nunique() == 2


def test_both_versions_of_a_grown_log_stay_and_can_be_compared(cli, in_process, log_file, tmp_path):
    frame = event_frame()
    frame[frame.time < frame.time.quantile(0.8)].to_csv(log_file, index=False)
    common = ("run", "--datasets", log_file, "--encodings", "rope", *SMALL)
    assert cli(*common).status == 0
    last_week = pd.read_csv("results/local/leaderboard.csv")
    frame.to_csv(log_file, index=False)
    assert cli(*common, "--tasks", "engagement").status == 0

    board = pd.read_csv("results/local/leaderboard.csv")
    old = f"log.csv@{pd.to_datetime(frame.time.quantile(0.8), unit='s'):%Y-%m-%d}"
    tables = set(zip(board.dataset, board.task, strict=True))
    assert tables == {(old, "engagement"), (old, "next-item"), ("log.csv", "engagement")}
    np.testing.assert_array_equal(board[board.dataset == old]["mean"], last_week["mean"])
    assert (tmp_path / "results/local/leaderboard.md").read_text().count("an earlier version") == 2

    ended = cli("report", "--compare", f"{old},log.csv")
    assert "log.csv has no runs of this task" in ended.out
    line = next(line for line in ended.out.splitlines() if line.startswith("| rope"))
    means = board.query("metric == 'ne' and encoding == 'rope'").set_index("dataset")["mean"]
    assert line.replace("|", "").split()[1:] == [f"{means[old]:.4f}", f"{means['log.csv']:.4f}"]
    refused = cli("report", "--compare", "log.csv,other")
    assert (refused.status, old in refused.err) == (2, True)


@pytest.mark.page
def test_different_files_of_one_name_get_a_plot_each(cli, tmp_path):
    for seed in (0, 1):
        (tmp_path / str(seed)).mkdir()
        event_frame(seed=seed).to_csv(f"{seed}/events.csv", index=False)
        assert cli("data", f"{seed}/events.csv").status == 0
    assert len({path.read_bytes() for path in tmp_path.glob("results/local/plots/*")}) == 2


def test_a_data_frames_reading_options_make_arms_and_its_growth_makes_versions(tmp_path):
    frame = event_frame().assign(time=lambda each: each.time // 200_000 * 200_000)
    study = {"arms": {"shuffled": {}, "as filed": {"ties": "file"}}}
    options = {"tasks": "next-item", "out": tmp_path, "settings": TINY, "rivals": []}
    rows = bench.ablate(study, frame, "rope", **options)
    assert (set(rows.dataset), rows.arm.nunique()) == ({"dataframe"}, 2)
    for log in (frame[:-100], frame):
        assert set(bench.run({"shop": log}, "rope", **options).dataset) == {"shop"}
    assert bench.open_results(tmp_path).leaderboard().dataset.str.startswith("shop@").any()
