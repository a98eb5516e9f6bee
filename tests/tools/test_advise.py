import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bench
from bench.records.findings import Confirmation
from bench.results.advice import all_advice
from bench.results.comparison import Comparison, Row, judge_look
from bench.results.statistics import estimate
from bench.results.tables import Tables
from bench.views.advice import advice_line
from tests.logs import SMALL, START, event_frame
from tests.made_up import MemoryStore, add_table, made_up_record, trained_in

GRID = ("--tasks", "engagement", "--rivals", "smoothed-rates", *SMALL)


def stored_advice():
    with open("results/local/advice.json", encoding="utf-8") as stream:  # noqa: PTH123
        (advice,) = json.load(stream)
    return advice


@pytest.fixture
def sessions(tmp_path):
    """An event is liked if it follows the one before within a minute."""
    frame, rng = event_frame(150, 20, items=5), np.random.default_rng(0)
    is_quick = rng.uniform(size=(150, 20)) < 0.5
    frame["time"] = START + np.where(is_quick, 30, 90_000).cumsum(axis=1).ravel()
    frame.assign(liked=is_quick.ravel()).drop(columns="rating").to_csv(tmp_path / "log.csv")
    return tmp_path / "log.csv"


def test_a_planted_effect_of_time_is_found_confirmed_and_timed(cli, in_process, sessions):
    command = ("advise", sessions, "--encodings", "fade-rope,alibi", *GRID)
    command += ("--set", "batch_size=24", "--set", "layers=1", "--set", "lr=0.02")
    command += ("--set", "time_is=start")
    ended = cli(*command)
    advice = stored_advice()
    assert (ended.status, advice["choice"], advice["uses_time"]) == (0, "fade-rope", "yes")
    assert 0 < advice["gain_low"] < advice["gain"] < advice["gain_high"]
    assert advice["best_rival"] == {"name": "smoothed-rates", "ahead": False}
    assert advice["training_cost"] > 0 and advice["inference_cost"] > 0
    assert "Use fade-rope." in ended.out
    runs = [
        (r.spec.method, r.spec.settings.placebo, r.spec.seed) for r in trained_in("results/local")
    ]
    confirmed = [
        ("rope", "none"),
        ("fade-rope", "none"),
        ("fade-rope", "gaps"),
        ("noise-rope", "none"),
    ]
    screened = [(name, "none", 0) for name in ("rope", "fade-rope", "alibi")]
    assert sorted(runs) == sorted(screened + [(*arm, s) for arm in confirmed for s in (1, 2, 3)])

    again = cli(*command)
    assert again.out == ended.out and "] log.csv" not in again.err
    for recipe in sessions.parent.glob("results/local/recipes/*.toml"):
        assert "0 runs to do" in cli("run", "--config", recipe, "--dry-run").out


def test_out_of_time_gives_no_verdict_and_a_repeat_goes_on(cli, in_process, log_file):
    command = ("advise", log_file, "--encodings", "alibi", *GRID)
    late = cli(*command, "--minutes", 1e-6)
    assert late.status == 0 and "No verdict yet" in late.out
    assert cli(*command).status == 0 and stored_advice()["stage"] == "done"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "Name a data set"),
        (("log.csv", "--seeds", 1), "2 or more"),
        (("log.csv", "--baseline", "trees"), "rival"),
    ],
)
def test_bad_usage_is_named(cli, log_file, arguments, words):
    ended = cli("advise", *arguments)
    assert ended.status == 2 and words in ended.err


def test_from_python(in_process, tmp_path):
    settings = {"epochs": 1, "d_model": 16, "max_length": 10}
    found = bench.advise(event_frame(), "rope", "next-item", out=tmp_path, settings=settings)
    assert isinstance(found, pd.DataFrame)
    assert found[["choice", "gain", "uses_time"]].values.tolist() == [["rope", 0, "untested"]]


def advice_from(values, seeds_ended=3, rival=0.9):
    """`values` has each encoding's validation NE, and its test NE by seed."""
    records = [
        made_up_record(name, seed, value, validation=validation)
        for name, (validation, tests) in values.items()
        for seed, value in enumerate(tests)
    ]
    ended = [record for record in records if record.spec.seed <= seeds_ended]
    store = add_table(
        MemoryStore(), [*ended, made_up_record("trees", 0, rival, rival=True, validation=rival)]
    )
    (board,) = Tables(store).leaderboards
    fresh = {
        name: [r.id for r in records if r.spec.method == name and r.spec.seed] for name in values
    }
    plan = Confirmation(
        setup=board.setup, baseline="rope", seeds=[1, 2, 3], screened=[], leader="new"
    )
    store.add(replace(plan, runs={"baseline": fresh["rope"], "leader": fresh["new"]}))
    return advice_line(all_advice(Tables(store))[0])


ROPE = (0.8, [0.8, 0.8, 0.801, 0.799])


def test_there_is_no_verdict_until_the_planned_seeds_are_in():
    values = {"rope": ROPE, "new": (0.7, [0.7, 0.7, 0.702, 0.7])}
    early, whole = advice_from(values, seeds_ended=2), advice_from(values)
    assert (early["choice"], early["gain"], early["stage"]) == ("rope", None, "confirming")
    assert (whole["choice"], whole["gain"]) == ("new", pytest.approx(0.1242, abs=1e-4))


def test_the_screening_seed_has_no_say_and_a_wide_interval_cannot_tell():
    advice = advice_from({"rope": ROPE, "new": (0.7, [0.1, 0.78, 0.83, 0.79])})
    assert advice["gain"] == pytest.approx(0, abs=1e-9)
    assert advice["choice"] == "rope" and "cannot tell" in advice["sentences"][0]


def test_a_rival_that_is_clearly_ahead_is_recommended():
    advice = advice_from({"rope": ROPE, "new": (0.7, [0.7, 0.7, 0.702, 0.7])}, rival=0.6)
    assert advice["best_rival"]["ahead"] and advice["sentences"][0].startswith(
        "Use the rival trees"
    )


def test_more_seeds_are_another_look_with_a_wider_interval(
    in_process, sessions, tmp_path, monkeypatch
):
    def the_other(board, rows):
        return next(row for row in rows if row.method != board.baseline)

    monkeypatch.setattr("bench.tools.advise.leader_among", the_other)

    def advice(seeds):
        options = {"out": tmp_path, "rivals": [], "seeds": seeds}
        settings = {"epochs": 2, "d_model": 16, "max_length": 10, "lr": 0.02, "time_is": "start"}
        found = bench.advise(sessions, "time2vec", "engagement", settings=settings, **options)
        return found.iloc[0]

    first, second, second_again, first_again = map(advice, (2, 3, 3, 2))
    assert [found.look for found in (first, second, second_again, first_again)] == [1, 2, 2, 1]
    assert "95% interval" in first.sentences[1] and "98.75% interval" in second.sentences[1]
    assert "look 2" in second.warnings[0]


def test_adding_seeds_until_there_is_a_verdict_gives_few_false_wins():
    assert false_wins(looks=(3, 5, 8, 12, 20, 30), repeats=2000, corrected=False) > 0.06
    assert false_wins(looks=(3, 5, 8, 12, 20, 30), repeats=2000, corrected=True) < 0.045


def false_wins(looks, repeats, corrected):
    """How often an encoding that equals the baseline wins at any of these numbers of seeds."""
    rng, wins = np.random.default_rng(0), 0
    row = Row("new", [made_up_record("new", 0, 0.8)])
    for differences in rng.normal(size=(repeats, looks[-1])):
        tests = (Comparison(row, row, "ne", estimate(differences[:n], None)) for n in looks)
        judged = (judge_look(test, look if corrected else 1) for look, test in enumerate(tests, 1))
        wins += any(test.verdict == "better" for test in judged)
    return wins / repeats
