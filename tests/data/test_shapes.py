"""Logs as companies keep them, and files that could be misread in silence."""

import json
import re
import shutil
import tarfile

import numpy as np
import pandas as pd
import pytest

from bench import InputError
from bench.tools.rhythms import own_rhythm
from tests.logs import ROOT, START, event_frame, read

FRAME = event_frame(users=6, each=8)[["user", "item", "time"]]
FRAME["time"] -= FRAME.time % 60
DATES = pd.to_datetime(FRAME.time, unit="s")


def assert_is_the_log(log, frame=FRAME):
    assert log.fingerprint == read(frame).fingerprint


def notes(log):
    return " ".join(log.facts["notes"])


def as_the_docs_say(source, shape, columns=""):
    """It is refused, and then read with the query that the docs give for its shape."""
    with pytest.raises(InputError, match=r"docs/data\.md"):
        read(source, columns)
    page = (ROOT / "docs/data.md").read_text(encoding="utf-8")
    return read(source, query=re.search(rf"\| {shape}.*`(SELECT .*)`", page)[1])


@pytest.fixture
def shards(tmp_path):
    (folder := tmp_path / "log").mkdir()
    FRAME[:20].to_csv(folder / "a.csv", index=False)
    FRAME[20:][["time", "item", "user"]].to_csv(folder / "b.csv.gz", index=False)
    (folder / "_SUCCESS").write_text("ok")
    return folder


def test_a_folder_a_glob_and_archives_are_one_log(shards, tmp_path):
    archives = [shutil.make_archive(tmp_path / "packed", form, shards) for form in ("zip", "gztar")]
    for source in (shards, f"{shards}/*.csv*", *archives):
        assert_is_the_log(read(source))


@pytest.mark.parametrize("name", ["../outside.csv", "inner/../../outside.csv"])
def test_a_tar_cannot_write_outside_its_folder(shards, tmp_path, name):
    with tarfile.open(tmp_path / "log.tar", "w") as tar:
        tar.add(shards / "a.csv", name)
    with pytest.raises(InputError, match="points outside the archive"):
        read(tmp_path / "log.tar")


def test_a_tars_links_are_not_followed(shards, tmp_path):
    (other := tmp_path / "other.csv").write_text(f"user,item,time\nu9,i1,{START}\n")
    (shards / "link.csv").symlink_to(other)
    assert_is_the_log(read(shutil.make_archive(tmp_path / "packed", "tar", shards)))


def test_a_changed_shard_is_noticed_and_a_faulty_one_is_named(shards):
    assert len(read(shards)) == len(FRAME)
    (shards / "c.csv").write_text("user,item,time\nu9,i1,soon\n")
    with pytest.raises(InputError, match=r"c\.csv, line 2, column 'time'"):
        read(shards)
    (shards / "c.csv").write_text(f"user,item,time,more\nu9,i1,{START},1\n")
    with pytest.raises(InputError, match=r"c\.csv has the columns"):
        read(shards)


def test_partition_folders_are_columns(tmp_path):
    frame = FRAME.assign(kind=np.where(FRAME.index % 4, "view", "a b/c"))
    frame.to_parquet(tmp_path / "log", partition_cols=["kind"])
    log = read(tmp_path / "log", "label=kind=a b/c")
    assert (len(log), log.labels.sum(), log.label_names) == (48, 12, ["a b/c"])
    assert len(read(tmp_path / "log", query="FROM events WHERE kind = 'view'")) == 36


def test_a_workbook_is_read(tmp_path):
    FRAME.assign(time=DATES).to_excel(tmp_path / "log.xlsx", index=False, startrow=2)
    assert_is_the_log(read(tmp_path / "log.xlsx"))


NESTED = {
    "objects within objects": [
        {"user": {"id": u, "age": n}, "target": {"item_id": i}, "time": t, "tags": ["a", "b"]}
        for n, (u, i, t) in enumerate(FRAME.to_numpy().tolist())
    ],
    "lists side by side": FRAME.groupby("user").agg(list).reset_index().to_dict("records"),
    "a list of events": [
        {"user": user, "history": own[["item", "time"]].to_dict("records")}
        for user, own in FRAME.groupby("user")
    ],
}


@pytest.mark.parametrize("form", ["json", "parquet"])
@pytest.mark.parametrize("shape", NESTED)
def test_a_nested_log_is_refused_and_the_docs_query_reads_it(shape, form, tmp_path):
    frame, path = pd.DataFrame(NESTED[shape]), tmp_path / "it's [1]"
    frame.to_parquet(path) if form == "parquet" else frame.to_json(
        path, orient="records", lines=True
    )
    assert_is_the_log(as_the_docs_say(path, shape))


def test_a_path_names_a_field_of_json(tmp_path):
    (path := tmp_path / "log").write_text(
        "\n".join(map(json.dumps, NESTED["objects within objects"]))
    )
    assert_is_the_log(read(path, "user=user.id,item=target.item_id"))


SECONDS = FRAME.time % 86400
CLOCKS = {
    "hhmm": DATES.dt.strftime("%H%M"),
    "hhmmss": DATES.dt.strftime("%H%M%S"),
    "dotted": DATES.dt.strftime("%H.%M"),
    "seconds": SECONDS,
    "milliseconds": SECONDS * 1000,
    "another date": DATES.dt.strftime("2030-06-01 %H:%M:%S"),
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_a_date_is_never_dropped_for_its_clock(clock, tmp_path):
    frame = FRAME.drop(columns="time").assign(day=DATES.dt.date, clock=CLOCKS[clock])
    frame.to_csv(path := tmp_path / "log", index=False)
    with pytest.raises(InputError, match="not a time of day"):
        read(path, "time=day+clock")
    if clock == "hhmm":
        assert_is_the_log(as_the_docs_say(path, "a time of day", "time=day+clock"))


def test_a_date_in_parts_is_joined_and_one_with_no_year_is_refused():
    parts = {name: getattr(DATES.dt, name) for name in ("year", "month", "day", "hour", "minute")}
    assert_is_the_log(read(FRAME.drop(columns="time").assign(**parts)))
    for time in ("0324", "March 24", "18:30", "now"):
        with pytest.raises(InputError, match=r"too small|known spelling"):
            read(FRAME.assign(time=time))


@pytest.mark.parametrize("form", ["csv", "json"])
def test_offsets_give_local_hours_with_or_without_a_query(form, tmp_path):
    frame, path = FRAME.assign(time=DATES.dt.strftime("%Y-%m-%dT08:00:00+09:00")), tmp_path / "log"
    frame.to_csv(path, index=False) if form == "csv" else frame.to_json(path, orient="records")
    for log in (read(path), read(path, query="SELECT * FROM events")):
        assert set(log.time % 86400) == {23 * 3600}
        assert set(log.local_time(np.arange(len(log))) % 86400) == {8 * 3600}


@pytest.mark.parametrize(
    "query", ["SELEKT", "SELECT nothing FROM events", "INSTALL httpfs", "FROM events WHERE false"]
)
def test_a_bad_query_is_named(query):
    with pytest.raises(InputError, match="--query"):
        read(FRAME, query=query)


def test_a_query_is_part_of_the_recipe(cli, in_process, log_file):
    query = ("--query", "SELECT * FROM events WHERE item != 'i3'", "--set", "epochs=1")
    grid = (
        "--datasets",
        log_file,
        "--tasks",
        "engagement",
        "--encodings",
        "rope",
        "--rivals",
        "none",
    )
    assert cli("run", *grid, *query).status == 0
    (recipe,) = log_file.parent.glob("results/local/recipes/*.toml")
    assert "0 runs to do" in cli("run", "--config", recipe, "--dry-run").out


@pytest.mark.parametrize(
    "titles", [{3: '"Slow Tide'}, {3: '"Slow', 20: 'Twelve 12"'}, {3: '"A" side'}]
)
def test_a_bare_quotation_mark_swallows_no_tab_separated_row(titles, tmp_path):
    rows = [
        f"{u}\t{i}\t{t}\t{titles.get(n, 'x')}\n" for n, (u, i, t) in enumerate(FRAME.to_numpy())
    ]
    (path := tmp_path / "log").write_text("user\titem\ttime\ttitle\n" + "".join(rows))
    assert_is_the_log(read(path))
    if titles[3].count('"') == 1:  # with commas, a mark that is left open is a fault
        path.write_text(path.read_text().replace("\t", ","))
        with pytest.raises(InputError, match="line 5: a quotation mark"):
            read(path)


def test_comment_lines_wide_rows_and_bare_hours(tmp_path):
    rows, path = FRAME.to_csv(index=False, header=False), tmp_path / "log"
    path.write_text("% bip unweighted\n% 48\n" + rows.replace(",", " "))
    assert_is_the_log(read(path, "user=1,item=2,time=3"))
    path.write_text("user,item,time,values\n" + rows.replace("\n", ",1,2,3\n"))
    assert_is_the_log(read(path))
    path.write_text("user,item,time,rating\n" + rows.replace("\n", ",4,5\n"))
    with pytest.raises(InputError, match=r"line 2.*does not have the 4 fields"):
        read(path)
    hours = DATES.dt.strftime("%Y-%m-%d %H").mask(FRAME.index == 5, "")
    wanted = FRAME.assign(time=FRAME.time // 3600 * 3600).drop(index=5)
    assert_is_the_log(read(FRAME.assign(time=hours), bad_rows="drop"), wanted)
    path.write_text("{'user': 'u', 'item': 'i', 'time': 1700000000}\n")
    with pytest.raises(InputError, match="Python literals"):
        read(path)


def test_many_zeros_are_not_rated_and_a_few_are_the_lowest_rating():
    def disliked(ratings, **options):
        return read(FRAME.assign(rating=ratings), **options).labels[:, 2].sum()

    assert disliked([0, 0, 1, 5] * 12) == 12
    assert disliked([0, 0, 1, 5] * 12, rating_zero="lowest") == 36
    assert disliked([0] + [9] * 47) == 1


@pytest.mark.parametrize(
    ("name", "codes"), [("behavior_type", [1, 2, 3, 4]), ("rating", [0, 1, 2, 3])]
)
def test_action_codes_are_not_taken_for_stars(name, codes):
    frame = FRAME.assign(**{name: codes * 12})
    with pytest.raises(InputError, match="may be codes"):
        read(frame, f"label={name}")
    for label in (f"{name}>={codes[-1]}", f"{name}={codes[-1]}"):
        assert read(frame, f"label={label}").labels.sum() == 12


def test_event_types_become_labels():
    frame = FRAME.assign(kind=["VIEW", "VIEW", "VIEW", "LIKE"] * 12)
    log = read(frame, "label=kind=LIKE")
    assert (log.label_names, log.labels.mean()) == (["like"], 0.25)
    offer = notes(read(frame.rename(columns={"kind": "eventType"})))
    assert "'VIEW' (36), 'LIKE' (12)" in offer
    assert "--columns label=eventType=LIKE" in offer
    for columns, words in (
        ("label=kind", "label=kind=LIKE"),
        ("label=kind=LIKED", "LIKE, VIEW"),
        ("view=kind=VIEW", "label_window"),
    ):
        with pytest.raises(InputError, match=words):
            read(frame, columns)


def test_a_session_is_the_user_only_where_nothing_else_could_be():
    frame = FRAME.rename(columns={"user": "personId"}).assign(
        sessionId=FRAME.index, userAgent="x", is_new_user=0
    )
    assert read(frame).users == 6
    assert read(frame.drop(columns="personId")).users == 48
    with pytest.raises(InputError, match="the session, or one of 'pid'"):
        read(frame.rename(columns={"personId": "pid"}))


def test_a_few_long_histories_give_no_correlation_above_one():
    rng = np.random.default_rng(0)
    regular = 2 * 86400 * np.arange(200) + 3600
    scattered = 86400 * 2 * np.arange(2).repeat(12) + rng.integers(86400, size=(400, 24))
    time = START // 86400 * 86400 + np.concatenate([regular, np.sort(scattered).ravel()])
    user = np.concatenate([np.zeros(200, int), 1 + np.arange(400).repeat(24)])
    assert 0.9 < own_rhythm(user, time, 86400).agreement <= 1
