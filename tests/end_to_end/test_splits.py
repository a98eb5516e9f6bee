"""`cuts`, and the rolling split for catalogues that turn over."""

import numpy as np
import pandas as pd
import pytest

import bench
from bench import DAY
from bench.data.split import Split
from tests.logs import SMALL, START, event_frame, read
from tests.made_up import finals_in

pytestmark = pytest.mark.usefixtures("in_process")


def feed():
    """Sixty days of a feed whose items live for three."""
    rng = np.random.default_rng(0)
    time = rng.integers(60 * DAY, size=12_000)
    born = (time - rng.integers(3 * DAY, size=len(time))) // (DAY // 4)
    return pd.DataFrame(
        {"user": rng.integers(150, size=len(time)), "item": born + 100, "time": START + time}
    )


def test_cuts_are_shares_or_dates_in_the_logs_own_time():
    log = read(event_frame(), timezone="Asia/Tokyo")
    by_share = Split.of(log, cuts="0.5,0.75")
    assert [by_share.size(part) for part in ("train", "valid", "test")] == [720, 360, 360]
    by_date = Split.of(log, cuts="2023-12-20,2024-01-01T12:00+00:00")
    first, second = (
        pd.Timestamp(t).timestamp() for t in ("2023-12-20 00:00+09:00", "2024-01-01 12:00Z")
    )
    assert by_date.size("train") == (log.time < first).sum()
    assert by_date.size("test") == (log.time >= second).sum()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("cuts=0.8", "two shares"),
        ("cuts=80,90", "two shares"),
        ("cuts=0.9,0.8", "Swap them"),
        ("cuts=2001-01-01,2001-02-01", "training part has no target"),
        ("horizon=0.2", "leave nothing to train on"),
    ],
)
def test_bad_cuts_are_explained(cli, log_file, setting, message):
    ended = cli("run", "--datasets", log_file, "--encodings", "rope", "--set", setting)
    assert (ended.status, message in ended.err) == (2, True), ended.err


def test_each_origin_trains_on_its_own_past_and_no_event_is_a_target_twice():
    log = read(feed())
    splits = Split.rolling(log, origins=4, horizon=0.02)
    targets = np.concatenate([s.events(part) for s in splits for part in ("valid", "test")])
    assert len(set(targets)) == len(targets) == pytest.approx(0.16 * len(log), abs=2)
    for split in splits:
        train, valid, test = (log.time[split.events(part)] for part in ("train", "valid", "test"))
        assert train.max() < valid.min() and valid.max() < test.min()
    assert [split.items for split in splits] == sorted({split.items for split in splits})


def test_a_rolling_split_pools_its_origins_targets(cli, in_process, tmp_path):
    feed().to_csv("feed.csv", index=False)
    command = ("run", "--datasets", "feed.csv", "--encodings", "rope", "--tasks", "next-item")
    command += ("--rivals", "popularity,markov", *SMALL)
    ended = cli(*command, "--set", "split=rolling", "--seeds", 2, "--set", "epochs=1")
    assert (ended.status, "Warning" in ended.err) == (0, False)
    for record in finals_in("results/local"):
        history = (count for name, count in record.slice_targets.items() if "history" in name)
        assert 300 < sum(history) <= 600
    rope = bench.open_results("results/local").leaderboard().query("encoding == 'rope'").iloc[0]
    assert rope.ci_low < rope["mean"] < rope.ci_high
    assert not list(tmp_path.glob("results/local/checkpoints/*"))


def test_a_split_that_leaves_most_targets_with_no_history_says_so(cli):
    frame = feed().sort_values("time")
    frame.assign(user=np.where(np.arange(len(frame)) < 9000, frame.user, 200 + frame.index)).to_csv(
        "log.csv", index=False
    )
    warning = cli(
        "run", "--datasets", "log.csv", "--set", "cuts=0.5,0.7", "--encodings", "rope", "--dry-run"
    ).err
    assert (
        "split=time keeps only 17%" in warning and "split=leave-one-out would keep 100%" in warning
    )


def test_under_the_order_placebo_each_origin_is_scored_against_its_own_labels(tmp_path):
    frame = event_frame().assign(rating=lambda each: 1 + 4 * (each["item"].str[1:].astype(int) % 2))
    settings = {"split": "rolling", "origins": 3, "horizon": 0.1, "placebo": "order", "epochs": 1}
    options = {"out": tmp_path, "rivals": "smoothed-rates", "settings": settings}
    board = bench.run(frame, "none", "engagement", **options)
    assert board.query("metric == 'auc'")["mean"].min() > 0.95
