"""`--query` sees the values that the plain reading sees."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from bench import InputError
from tests.logs import START, read

IDS = [
    [7, 8, 9],
    ["7", "8"],
    [7.0, 8.0],
    ["007", "7", "0x10", "16"],
    ["-7", "-007"],
    ["1.1", "1.10"],
]
RATINGS = [[1, 4, 5], [2.5, 3.5, 4.5, 5], [4, None, 5, 1], ["4", "2.5", ""]]
TIMES = {
    "seconds": lambda moments: moments.astype("int64"),
    "fractions": lambda moments: moments.astype("int64") + 0.25,
    "text": lambda moments: moments.dt.strftime("%d %b %Y %H:%M:%S"),
    "naive": lambda moments: moments,
    "utc": lambda moments: moments.dt.tz_localize("UTC"),
    "tokyo": lambda moments: moments.dt.tz_localize("Asia/Tokyo"),
}
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "semicolons": lambda frame, path: frame.to_csv(path, index=False, sep=";", encoding="utf-16"),
    "json": lambda frame, path: frame.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: frame.astype(str).to_excel(path, index=False, engine="openpyxl"),
}
SHARD = st.tuples(*map(st.sampled_from, (IDS, RATINGS, list(TIMES), list(WRITERS))))


def outcome(source, **options):
    try:
        return read(source, **options).fingerprint
    except InputError:
        return "refused"


def shard_frame(rng, ids, ratings, times):
    moments = pd.Series((START + rng.integers(10**6, size=12)).astype("datetime64[s]"))
    columns = {"item": ids * 6, "rating": ratings * 6}
    frame = pd.DataFrame({name: values[:12] for name, values in columns.items()})
    return frame.assign(user=rng.integers(3, size=12), time=TIMES[times](moments))


@settings(max_examples=50)
@given(st.lists(SHARD, min_size=1, max_size=3), st.booleans(), st.sampled_from(["", "Asia/Tokyo"]))
def test_selecting_everything_changes_nothing(shards, same_times, timezone):
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "user=alice")).mkdir()
        for number, (ids, ratings, times, form) in enumerate(shards):
            frame = shard_frame(rng, ids, ratings, shards[0][2] if same_times else times)
            WRITERS[form](frame, folder / f"{number}.xlsx")
        for source in (folder, folder / "0.xlsx", frame):
            plain = outcome(source, timezone=timezone)
            assert outcome(source, timezone=timezone, query="SELECT * FROM events") == plain
            assert plain != "refused" or source == folder


def test_a_query_may_compare_whole_numbers_and_read_the_events_twice(tmp_path):
    frame = shard_frame(np.random.default_rng(0), IDS[0], RATINGS[0], "seconds")
    frame.to_csv(tmp_path / "log", index=False)
    query = "FROM events WHERE rating > 3 AND item IN (SELECT item FROM events)"
    assert (
        read(tmp_path / "log", query=query).fingerprint == read(frame[frame.rating > 3]).fingerprint
    )


def test_shards_keep_to_one_layout_under_a_query(tmp_path):
    frame = shard_frame(np.random.default_rng(0), IDS[0], RATINGS[0], "seconds")
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.assign(more=1).to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(InputError, match=r"b\.csv has the columns"):
        read(tmp_path, query="FROM events")
