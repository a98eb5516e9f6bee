"""Files whose wrong reading would pass for a right one. Each is read rightly, or stops."""

import gzip
import json
import subprocess
import sys
import uuid
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from bench import InputError
from tests.logs import START, event_frame, read

FRAME = event_frame(users=6, each=8, items=9)[["user", "item", "time"]]
NUMBERS = FRAME.item.str[1:].astype(int)
DATES = pd.to_datetime(FRAME.time, unit="s")


def assert_same(log, frame=FRAME, **options):
    assert log.fingerprint == read(frame, **options).fingerprint


def stop(source, words, **options):
    with pytest.raises(InputError, match=words) as error:
        read(source, **options)
    return str(error.value)


def parquet(path, frame=FRAME, int96=False, **columns):
    table = pa.table({name: frame[name] for name in frame} | columns)
    pyarrow.parquet.write_table(table, path, use_deprecated_int96_timestamps=int96)
    return path


@pytest.mark.parametrize("text", ["NA", "NULL", "\\N", "(not set)", "guest", str(uuid.UUID(int=0))])
def test_strangers_are_never_made_one_user(text):
    frame = pd.concat([FRAME, FRAME[:12].assign(user=text)])
    assert f"'{text}' in 12 rows" in stop(frame, "placeholder_ids=drop")
    assert_same(read(frame, placeholder_ids="drop"))
    assert read(frame, placeholder_ids="keep").users == 7


def test_a_whole_number_is_one_id_however_it_is_written(tmp_path):
    twins = [f"{number}.0" if row % 2 else number for row, number in enumerate(NUMBERS)]
    decimals = pa.array([Decimal(number) for number in NUMBERS], pa.decimal128(38, 10))
    for source in (FRAME.assign(item=twins), parquet(tmp_path / "log", item=decimals)):
        assert_same(read(source), FRAME.assign(item=NUMBERS))
    assert read(FRAME.assign(item=["1", "1.0", "1.1", "1.10"] * 12)).facts["items"] == 4


def test_ids_that_have_lost_digits_stop(tmp_path):
    stop(FRAME.assign(item=np.float32(40_000_000 + NUMBERS)), "has rounded")
    FRAME.assign(item=10**18 + NUMBERS).to_excel(tmp_path / "log.xlsx", index=False)
    stop(tmp_path / "log.xlsx", "has rounded")
    assert_same(read(FRAME.assign(item=np.float32(NUMBERS))), FRAME.assign(item=NUMBERS))


def test_uuid_columns_are_ids(tmp_path):
    ids = [uuid.UUID(int=2**100 + number) for number in NUMBERS]
    path = parquet(tmp_path / "log", item=pa.array([id_.bytes for id_ in ids], pa.uuid()))
    assert_same(read(path), FRAME.assign(item=list(map(str, ids))))


@pytest.mark.parametrize("time", [315_619_200, 4_070_995_200])
def test_a_stray_time_stops_at_its_row(time):
    frame = pd.concat([FRAME, FRAME[:1].assign(time=time)])
    stop(frame, f"row 49, column 'time': '{time}' is far from")
    assert_same(read(frame, bad_rows="drop"))
    assert len(read(frame, far_times="keep")) == 49


def test_no_message_advises_dropping_many_rows():
    frame = FRAME.assign(user=FRAME.user.where(FRAME.index < 9))
    assert "bad_rows" not in stop(frame, "missing id")


def test_a_zoned_column_keeps_its_local_time(tmp_path):
    frame = FRAME.assign(time=DATES.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"))
    frame.to_csv(tmp_path / "text", index=False)
    for source in (frame, parquet(tmp_path / "typed", frame), tmp_path / "text"):
        assert_same(read(source), timezone="Europe/Paris")


def test_instants_in_utc_are_not_moved_by_a_timezone(tmp_path):
    spark = parquet(tmp_path / "log", FRAME.assign(time=DATES), int96=True)
    for source in (spark, FRAME.drop(columns="time").assign(utc_time=DATES.astype(str))):
        assert_same(read(source, timezone="Asia/Tokyo"), timezone="Asia/Tokyo")


def test_the_sign_of_a_browsers_offset_is_asked_for():
    frame = FRAME.assign(timezoneOffset=240)
    stop(frame, "utc_offset=-timezoneOffset for west")
    assert set(read(frame, "utc_offset=-timezoneOffset").utc_offset) == {-4 * 3600}
    assert set(read(frame, "utc_offset=timezoneOffset").utc_offset) == {4 * 3600}


@pytest.mark.parametrize("missing", [None, "", "n/a", 0])
def test_an_unrated_event_has_no_label(missing):
    log = read(FRAME.assign(rating=[5, missing, 1, missing] * 12))
    assert len(log) == 48
    assert log.labelled.sum(axis=0).tolist() == [24] * 3
    assert np.nanmean(log.labels_at(np.arange(48)), axis=0).tolist() == [0.5] * 3


def test_blanks_beside_ones_may_mean_no():
    frame = FRAME.assign(clicked=[1, None, None] * 16)
    stop(frame, "label=clicked=1")
    assert read(frame, "label=clicked=1").labels.sum() == 16


def test_a_type_of_event_is_one_in_any_letter_case():
    assert (
        read(FRAME.assign(kind=["like", "LIKE", "view"] * 16), "label=kind=Like").labels.sum() == 32
    )


def test_every_sheet_of_events_is_read(tmp_path):
    def book(**sheets):
        with pd.ExcelWriter(tmp_path / "log.xlsx") as writer:
            for name, frame in sheets.items():
                frame.to_excel(writer, sheet_name=name, index=False)
        return tmp_path / "log.xlsx"

    about = pd.DataFrame({"Notes": ["exported in March"]})
    assert_same(read(book(about=about, first=FRAME[:20], second=FRAME[20:])))
    stop(book(first=FRAME, second=FRAME.assign(rating=1)), "sheet 'second'.*sheet 'first'")


def test_a_delta_table_stops(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    parquet(tmp_path / "part-0.parquet")
    for source in (tmp_path, f"{tmp_path}/*.parquet"):
        stop(source, "_delta_log")


def test_an_analytics_export_gets_no_wrong_advice(tmp_path):
    records = [
        {
            "event_date": "20231114",
            "event_timestamp": str(time * 10**6),
            "event_params": [{"key": "a", "value": {"int_value": 1}}, {"key": "b", "value": {}}],
            "user_pseudo_id": user,
            "items": [{"item_id": item}],
        }
        | ({"user_id": "member"} if user == "u0" else {})
        for user, item, time in FRAME.to_numpy().tolist()
    ]
    (path := tmp_path / "log").write_text("\n".join(map(json.dumps, records)))
    assert "bad_rows" not in stop(path, "no item column")
    query = "SELECT user_pseudo_id, event_timestamp, unnest(items).item_id AS item_id FROM events"
    assert_same(read(path, query=query))


def far_cell(path):
    book = openpyxl.Workbook()
    for row in [["user", "item", "time"], *[[1, 2, START]] * 400]:
        book.active.append(row)
    book.active["XFD1048576"] = 1
    book.save(path)


def packed_zeros(path):
    path.write_bytes(gzip.compress(b"PAR1") + gzip.compress(bytes(1 << 26)) * 128)


def commas(path):
    path.write_text("," * 15_000_000 + "\n1,2,3\n")


CAPPED = """
import resource, sys
from tests.logs import read
import bench.data.prepare
used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**30, used + 2**30))
for path in sys.argv[1:]:
    try:
        read(path)
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_input_past_a_limit_is_refused_within_a_gibibyte(tmp_path):
    makers = far_cell, packed_zeros, commas
    for make in makers:
        make(tmp_path / make.__name__)
    command = [sys.executable, "-c", CAPPED, *(tmp_path / make.__name__ for make in makers)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    limits = [line.partition("has over ")[2].partition(", which")[0] for line in lines]
    assert limits == ["10,000 columns", "512 MiB", "10,000 columns"]
