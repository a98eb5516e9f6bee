"""Logs as companies keep them, and files that could be misread in silence."""

import json
import shlex
import shutil
import tarfile

import numpy as np
import pandas as pd
import pytest

from bench import InputError
from bench.tools.audit import own_rhythm
from tests.logs import START, event_frame, read

FRAME = event_frame(users=6, each=8)[["user", "item", "time"]]
FRAME["time"] -= FRAME.time % 60
DATES = pd.to_datetime(FRAME.time, unit="s")


def assert_is_the_log(log, frame=FRAME):
    assert log.fingerprint == read(frame).fingerprint


def notes(log):
    return " ".join(log.facts["notes"])


def as_the_refusal_says(source, columns=""):
    with pytest.raises(InputError, match="--query") as refusal:
        read(source, columns)
    _, query = shlex.split("--query" + str(refusal.value).rpartition("--query")[2])
    return read(source, query=query)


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
    "objects": [
        {"user": {"id": u, "age": n}, "target": {"item_id": i}, "time": t, "tags": ["a", "b"]}
        for n, (u, i, t) in enumerate(FRAME.to_numpy().tolist())
    ],
    "parallel lists": FRAME.groupby("user").agg(list).reset_index().to_dict("records"),
    "lists of events": [
        {"user": user, "events": own[["item", "time"]].to_dict("records")}
        for user, own in FRAME.groupby("user")
    ],
}


@pytest.mark.parametrize("form", ["json", "parquet"])
@pytest.mark.parametrize("shape", NESTED)
def test_a_nested_log_is_refused_with_the_query_that_reads_it(shape, form, tmp_path):
    frame, path = pd.DataFrame(NESTED[shape]), tmp_path / "it's [1]"
    frame.to_parquet(path) if form == "parquet" else frame.to_json(
        path, orient="records", lines=True
    )
    assert_is_the_log(as_the_refusal_says(path))


def test_a_path_names_a_field_of_json(tmp_path):
    (path := tmp_path / "log").write_text("\n".join(map(json.dumps, NESTED["objects"])))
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
    assert_is_the_log(as_the_refusal_says(path, "time=day+clock"))


def test_a_date_in_parts_is_joined_and_one_with_no_year_is_refused():
    parts = {name: getattr(DATES.dt, name) for name in ("year", "month", "day", "hour", "minute")}
    assert_is_the_log(read(FRAME.drop(columns="time").assign(**parts)))
    log = as_the_refusal_says(FRAME.assign(time="0324"))
    assert log.time[0] == pd.Timestamp("2024-03-24").timestamp()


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


def test_a_query_is_part_of_the_recipe(cli, quickly, log_file):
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
    assert_is_the_log(log := read(path))
    assert "2 unused fields beyond" in notes(log)
    hours = DATES.dt.strftime("%Y-%m-%d %H").mask(FRAME.index == 5, "")
    wanted = FRAME.assign(time=FRAME.time // 3600 * 3600).drop(index=5)
    assert_is_the_log(read(FRAME.assign(time=hours), bad_rows="drop"), wanted)
    path.write_text("{'user': 'u', 'item': 'i', 'time': 1700000000}\n")
    with pytest.raises(InputError, match="Python literals"):
        read(path)


@pytest.mark.parametrize("text", ["NA", "NULL", "\\N", "(not set)"])
def test_a_placeholder_id_is_counted_and_can_be_dropped(text):
    frame = pd.concat([FRAME, FRAME[:12].assign(user=text)])
    assert f"'user' has the placeholder '{text}' in 12 rows" in notes(read(frame))
    assert_is_the_log(read(frame, placeholder_ids="drop"))
    assert "both 7 and 7.0" in notes(read(FRAME.assign(item=["7", "7.0"] * 24)))


@pytest.mark.parametrize("time", [315_619_200, 4_070_995_200])
def test_a_stray_time_is_named_and_can_be_dropped(time):
    frame = pd.concat([FRAME, FRAME[:1].assign(time=time)])
    assert f"row 49, column 'time': '{time}'" in notes(read(frame))
    assert_is_the_log(read(frame, bad_rows="drop"))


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
    assert "'pid' is the person" in notes(read(frame.rename(columns={"personId": "pid"})))


def test_a_few_long_histories_give_no_correlation_above_one():
    rng = np.random.default_rng(0)
    regular = 2 * 86400 * np.arange(200) + 3600
    scattered = 86400 * 2 * np.arange(2).repeat(12) + rng.integers(86400, size=(400, 24))
    time = START // 86400 * 86400 + np.concatenate([regular, np.sort(scattered).ravel()])
    user = np.concatenate([np.zeros(200, int), 1 + np.arange(400).repeat(24)])
    assert 0.9 < own_rhythm(user, time, 86400).agreement <= 1


def test_a_query_keeps_ids_as_text_and_shards_to_one_layout(shards, tmp_path):
    frame = FRAME.assign(item=["1.1", "1.10", "12e3", "12000"] * 12)
    frame.to_csv(tmp_path / "ids.csv", index=False)
    assert_is_the_log(read(tmp_path / "ids.csv", query="FROM events"), frame)
    FRAME.assign(rating=5).to_csv(shards / "c.csv", index=False)
    with pytest.raises(InputError, match=r"c\.csv has the columns"):
        read(shards, query="FROM events")
