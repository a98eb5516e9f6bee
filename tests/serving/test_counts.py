"""Every event after a model's log is counted once, in any order, thread or process."""

import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bench
from bench import InputError
from tests.logs import event_frame, read
from tests.serving.exports import NOW, ask, assert_same, benchmark_of, events, export

TASKS = ["engagement", "next-item"]
HISTORY = events().query("user == 'u3'")


def burst(item, start=NOW, count=50):
    """Return the events of many users on one item, two a second."""
    times = start + np.arange(count) // 2
    return pd.DataFrame({"user": range(count), "item": item, "time": times, "rating": 5})


@pytest.fixture(scope="module", params=TASKS)
def feed(request, tmp_path_factory):
    """A log, an export of its first fifth, and some later requests with their right answers."""
    frame, rng = event_frame(40, 100, items=30), np.random.default_rng(0)
    cut = int(frame.time.quantile(0.2))
    is_new = (frame.time >= cut) & (rng.random(len(frame)) < 0.2)
    arrivals = "n" + ((frame.time - cut) // 500_000).astype(str)
    frame = frame.assign(item=frame.item.mask(is_new, arrivals)).drop_duplicates(["user", "time"])
    frame = frame.assign(rating=frame.rating.mask(frame.index % 7 == 0)).reset_index(drop=True)
    folder = export(tmp_path_factory.mktemp("feed"), frame[frame.time < cut], request.param, "rope")

    trainer = benchmark_of(folder, read(frame.assign(user=frame.user.str[1:].str.zfill(2))), cut)
    scored = dict(zip(*trainer.predict("test"), strict=True))
    ids = np.sort(frame.item.unique())[trainer.task.live.codes]
    ordered, requests, done = bench.load_model(folder), [], cut - 1
    for row in frame.loc[rng.choice(list(scored), 25, replace=False)].sort_values("time").index:
        event = frame.loc[row]
        ordered.observe(frame[(frame.time > done) & (frame.time <= event.time)])
        history, done = frame[(frame.user == event.user) & (frame.time < event.time)], event.time
        arguments = history, event.time, frame.loc[[row], ["item", "category"]].to_dict("records")
        if request.param == "next-item":
            of_benchmark = pd.Series(scored[row], ids[: len(scored[row])])
        else:
            of_benchmark = 1 / (1 + np.exp(-scored[row]))
        requests.append((arguments, ask(ordered, *arguments), of_benchmark))
    return frame[frame.time >= cut], folder, requests


@pytest.mark.parametrize("seed", range(4))
def test_shuffled_and_repeated_parts_give_the_answers_of_one_ordered_pass(feed, seed, tmp_path):
    later, folder, requests = feed
    folder, rng = shutil.copytree(folder, tmp_path / "model"), np.random.default_rng(seed)
    counts = tmp_path / "elsewhere" if seed % 2 else None
    # The parts are stretches of time, or else random rows. Their sizes differ widely.
    rows = later.sort_values("time") if seed < 2 else later.sample(frac=1, random_state=seed)
    ends = np.unique([0, len(rows), *(len(rows) * rng.random(12) ** 3).astype(int)])
    parts = [rows[start:end] for start, end in pairwise(ends)]
    # Copies with a lower rating or with none lose to the true rows, as they would in one file.
    parts += [parts[-1].assign(rating=parts[-1].rating * 0 + 1), parts[-2].assign(rating=np.nan)]
    parts += [parts[index] for index in rng.integers(len(parts), size=5)]

    models = [bench.load_model(folder, counts=counts) for _ in range(2)]
    for index in rng.permutation(len(parts)):
        way, which = rng.choice(["refresh", "observe", "save", "restart"]), rng.integers(2)
        if way == "refresh":
            bench.refresh(folder, parts[index], counts=counts)
            continue
        models[which].observe(parts[index])
        if way != "observe":
            models[which].save_counts()
        if way == "restart":
            models[which] = bench.load_model(folder, counts=counts)
    for model in models:
        model.save_counts()

    for model in (models[-1], bench.load_model(folder, counts=counts)):
        for arguments, of_ordered_pass, of_benchmark in requests:
            found = ask(model, *arguments)
            assert_same(found, of_ordered_pass)
            if model.task == "next-item":
                np.testing.assert_allclose(found.score, of_benchmark[found.item], atol=1e-5)
                assert found.score.sum() == pytest.approx(of_benchmark.sum(), abs=1e-4)
            else:
                np.testing.assert_allclose(found.iloc[0, 1:].astype(float), of_benchmark, atol=1e-5)
        assert model.observe(later).repeated == len(later)


def test_refresh_says_what_became_of_each_event(copy_of, cli):
    folder, both = copy_of(), burst("news")
    both[::2].to_csv("a.csv", index=False)
    pd.concat([both, events()]).to_csv("b.csv", index=False)
    assert "Counted 25 events, with 1 new" in cli("refresh", folder, "--datasets", "a.csv").out
    said = cli("refresh", folder, "--datasets", "b.csv").out
    assert "Counted 25 events" in said and "26 had been counted before" in said
    assert "1,199 are too old" in said and "lost" in said and "complete" not in said


def test_the_last_day_of_a_log_of_whole_days_may_grow(tmp_path):
    frame = events().assign(time=events().time // 86400 * 86400)
    frame = frame.drop_duplicates(["user", "item", "time"])
    last_day = frame[frame.time == frame.time.max()]
    model = bench.load_model(export(tmp_path, frame.drop(last_day.index[:3]), "next-item", "rope"))
    observed = model.observe(last_day)
    assert (observed.counted, observed.repeated, observed.too_old) == (3, len(last_day) - 3, 0)
    assert observed.repeated


@pytest.mark.parametrize("task", TASKS)
def test_an_event_ahead_of_the_clock_changes_nothing(copy_of, cli, task):
    folder, now = copy_of(task), int(time.time())
    model, stored = bench.load_model(folder), (folder / "counts.safetensors").read_bytes()
    before = ask(model, HISTORY, NOW + 60)
    rows = pd.concat([burst("news"), burst("stray", now + 3600, count=1)])
    with pytest.raises(InputError, match=r"row 51.*lies in the future"):
        model.observe(rows)
    pd.testing.assert_frame_equal(ask(model, HISTORY, NOW + 60), before)
    rows.to_csv("log.csv", index=False)
    ended = cli("refresh", folder, "--datasets", "log.csv")
    assert ended.status == 2 and "line 52" in ended.err
    assert (folder / "counts.safetensors").read_bytes() == stored

    ended = cli("refresh", folder, "--datasets", "log.csv", "--set", "bad_rows=drop")
    assert "Counted 50 events" in ended.out and "Rows dropped: 1" in ended.err
    assert model.observe(burst("skewed", now + 60, count=1)).counted == 1


@pytest.mark.parametrize("task", TASKS)
def test_a_failed_refresh_leaves_the_counts_as_they_were(copy_of, task, cli, monkeypatch):
    folder = copy_of(task)
    before = ask(bench.load_model(folder), HISTORY, NOW + 60)
    burst("news").to_csv("log.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", lambda _: sys.exit(9))
        assert cli("refresh", folder, "--datasets", "log.csv").status == 1
    pd.testing.assert_frame_equal(ask(bench.load_model(folder), HISTORY, NOW + 60), before)
    assert "Counted 50 events" in cli("refresh", folder, "--datasets", "log.csv").out


def test_models_that_save_at_the_same_time_lose_nothing(copy_of):
    folder = copy_of()
    parts = [burst(f"news{number}", count=5) for number in range(40)]

    def count(model, own_parts):
        for part in own_parts:
            model.observe(part)
            model.save_counts()

    models = [bench.load_model(folder) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count, models, [parts[first::4] for first in range(4)]))
    assert bench.load_model(folder).observe(pd.concat(parts)).repeated == 200


@pytest.mark.parametrize("task", TASKS)
def test_threads_observe_while_others_ask(folders, task):
    model, alone = (bench.load_model(folders[task]) for _ in range(2))
    parts = [burst(f"news{number}", NOW + number, count=3) for number in range(100)]
    history = pd.concat([HISTORY, *(part[:1].assign(user="u3") for part in parts)])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            counted, asked = [], []
            for part in parts:
                counted += [threads.submit(model.observe, part) for _ in range(2)]
                asked.append(threads.submit(ask, model, history, NOW + 999))
    finally:
        sys.setswitchinterval(interval)
    assert sum(each.result().counted for each in counted) == 300
    assert all(len(each.result()) for each in asked)
    alone.observe(pd.concat(parts))
    assert_same(ask(model, history, NOW + 999), ask(alone, history, NOW + 999))


def test_counts_belong_to_one_model(folders, other_ranker, tmp_path, cli):
    model, other = bench.load_model(folders["next-item"]), shutil.copytree(other_ranker, "other")
    model.observe(burst("news"))
    stored = Path(other, "counts.safetensors").read_bytes()
    for place in (other, Path(other, "counts.safetensors")):
        with pytest.raises(InputError, match="another model"):
            model.save_counts(place)
    assert Path(other, "counts.safetensors").read_bytes() == stored

    model.save_counts("kept")
    burst("news").to_csv("log.csv", index=False)
    for file, words in (("kept", "another model"), ("log.csv", "no file of counts")):
        content = Path(file).read_bytes()
        ended = cli("refresh", other, "--datasets", "log.csv", "--counts", file)
        assert ended.status == 2 and words in ended.err and Path(file).read_bytes() == content
    shutil.copy("kept", Path(other, "counts.safetensors"))
    with pytest.raises(InputError, match="another model"):
        bench.load_model(other)


def test_counts_outside_the_folder_leave_it_alone_and_hold_no_user(copy_of, cli, monkeypatch):
    folder = copy_of()
    files = {path: path.read_bytes() for path in folder.glob("*") if path.is_file()}
    burst("news").assign(user=lambda rows: "somebody" + rows.user.astype(str)).to_csv("log.csv")
    assert cli("refresh", folder, "--datasets", "log.csv", "--counts", "live/counts").status == 0
    assert files == {path: path.read_bytes() for path in folder.glob("*") if path.is_file()}
    assert b"somebody" not in Path("live/counts").read_bytes()
    assert bench.load_model(folder).recommend([], NOW + 60)["item"][0] != "news"
    monkeypatch.setenv("BENCH_COUNTS", "live/counts")
    assert bench.load_model(folder).recommend([], NOW + 60)["item"][0] == "news"
