import bz2
import gzip
import io
import lzma
import os
import zipfile

import numpy as np
import pandas as pd
import pytest

from bench import InputError
from bench.data.reading import text
from bench.data.shards import LIMITS
from tests.logs import event_frame, read

FRAME = event_frame(users=6, each=8).drop(columns="category")
FRAME["rating"] -= 0.5 * (FRAME.index % 2)
FRAME["user"] = FRAME.user.replace({"u0": "007", "u1": "7", "u2": "NA", "u3": "Zoë"})
CSV = FRAME.to_csv(index=False)
DATES = pd.to_datetime(FRAME.time, unit="s")


def timed(values):
    return FRAME.assign(time=values).to_csv(index=False)


def zipped(content):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("folder/events.csv", content)
    return stream.getvalue()


SAVED_AS = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "tabs": CSV.replace(",", "\t"),
    "pipes": CSV.replace(",", "|"),
    "spaces": CSV.replace(",", " "),
    "space after commas": CSV.replace(",", ", "),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "bom": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "utf-16 without bom": CSV.encode("utf-16-be"),
    "latin-1": CSV.encode("latin-1"),
    "other names": CSV.replace("user,item,time,rating", "User ID,ProductId,TIMESTAMP,Stars"),
    "title": "Export of user and item events, 2024\n\n" + CSV,
    "empty rows": CSV.replace("\n", "\n\n,,,\n  \n", 3) + ",,,\n",
    "trailing separators": CSV.replace("\n", ",\n"),
    "text over two lines": FRAME.assign(review='good,\n"very"').to_csv(index=False),
    "shuffled": FRAME.sample(frac=1, random_state=0)[FRAME.columns[::-1]].to_csv(index=False),
    "recbole": CSV.replace(
        "user,item,time,rating", "user_id:token,item_id:token,timestamp:float,rating:float"
    ).replace(",", "\t"),
    "movielens": FRAME[["user", "item", "rating", "time"]]
    .to_csv(index=False, header=False)
    .replace(",", "::"),
    "json lines": FRAME.to_json(orient="records", lines=True),
    "json array": FRAME.to_json(orient="records", indent=1),
    "parquet": FRAME.to_parquet(),
    "parquet with dates": FRAME.assign(
        time=DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    ).to_parquet(),
    "gzip": gzip.compress(CSV.encode()),
    "bzip2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(CSV.encode()),
    "zip": zipped(CSV),
    "float seconds": timed(FRAME.time.astype(float)),
    "milliseconds": timed(FRAME.time * 10**3),
    "two units": timed(FRAME.time * np.where(FRAME.index % 3, 1, 1000)),
    "accents apart": CSV.replace("ë", "e\u0308", 3),
    "microseconds": timed(FRAME.time * 10**6),
    "nanoseconds": timed(FRAME.time * 10**9),
    "utc offsets": timed((DATES + pd.Timedelta("5h30m")).dt.strftime("%Y-%m-%dT%H:%M:%S+05:30")),
    "negative offsets": timed(
        (DATES - pd.Timedelta("8h")).dt.strftime("%a, %d %b %Y %H:%M:%S -0800")
    ),
    "date and time apart": FRAME.assign(date=DATES.dt.date, time=DATES.dt.time).to_csv(index=False),
} | {
    style: timed(DATES.dt.strftime(style))
    for style in (
        *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.000Z", "%Y/%m/%d %H:%M:%S", "%Y%m%d%H%M%S"),
        *("%d.%m.%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p", "%B %d, %Y %H:%M:%S UTC"),
        "%a %b %d %H:%M:%S +0000 %Y",
    )
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "events"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def test_a_clean_file_gives_its_events(saved):
    log = read(saved(CSV))
    expected = FRAME.sort_values(["user", "time"])
    assert log.users == 6
    assert log.time.tolist() == expected.time.tolist()
    assert log.label_names == ["liked", "loved", "disliked"]
    assert log.labels.tolist() == [[r >= 4, r >= 5, r <= 2] for r in expected.rating]


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_same_events(saved, form):
    minutes = {"utc offsets": 330, "negative offsets": -480, "parquet with dates": 540}
    wanted = read(FRAME.assign(utc_offset=minutes[form]) if form in minutes else FRAME)
    assert read(saved(SAVED_AS[form])).fingerprint == wanted.fingerprint


@pytest.mark.parametrize("form", ["text over two lines", "empty rows", "crlf", "all quoted"])
def test_block_boundaries_change_nothing(saved, form, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 401)
    assert read(saved(SAVED_AS[form] + "\n")).fingerprint == read(FRAME).fingerprint


def spoiled(column, value, frame=FRAME):
    """With a title, so that the fourth event is on line 6."""
    frame = frame.astype({column: object})
    frame.loc[3, column] = value
    return "My export\n" + frame.to_csv(index=False)


@pytest.mark.parametrize(
    ("column", "value", "frame"),
    [
        ("time", "", FRAME),
        ("time", "-1", FRAME.assign(time=FRAME.time * 1000)),
        ("time", "17000000000", FRAME),
        ("time", "soon", FRAME),
        ("time", "1.7E+09", FRAME),
        ("time", "0001-01-01 00:00:00", FRAME.assign(time=DATES)),
        ("time", "2023-02-30 10:00:00", FRAME.assign(time=DATES)),
        ("rating", "good", FRAME),
        ("rating", "inf", FRAME),
        ("rating", "7", FRAME),
        ("user", "", FRAME),
        ("item", "9.78E+12", FRAME),
    ],
)
def test_a_wrong_value_is_named_or_dropped_with_a_count(saved, column, value, frame):
    path = saved(spoiled(column, value, frame))
    with pytest.raises(InputError, match="bad_rows=drop") as error:
        read(path)
    assert f"line 6, column '{column}': '{value}'" in str(error.value)
    log = read(path, bad_rows="drop")
    assert log.fingerprint == read(FRAME.drop(index=3)).fingerprint
    assert log.facts["rows"] == len(FRAME)
    assert any(note.startswith("Rows dropped: 1,") for note in log.facts["notes"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("user,item,time\n", "only a header"),
        ("user,item,rating\n1,2,3\n", "no time column"),
        (
            "user_id,customer_id,item,time\n1,2,3,1700000000\n",
            "could be 'user_id' or 'customer_id'",
        ),
        ("user,item,time\n1,2,45000.5\n", "time_unit=excel"),
        (
            "user,item,time\n1,2,1700000000\n1,2,3,4\n",
            "line 3: '1,2,3,4' does not have the 3 fields",
        ),
        ('user,item,time\n1,"2,1700000000\n', "line 2: a quotation mark"),
        ("user,item,time\n1,2,13/01/2024\n1,3,01/13/2024\n", "line 3.*another order"),
        ("user,item,time\n1,2,2024-01-01T10:00Z\n1,3,2024-01-02 10:00\n", "line 3.*no UTC offset"),
        ('{"user": 1, "item": 2, "time": 1700000000}\n{"user"', "line 2.*not a JSON object"),
        ("user,item,time\n1,2,24/01/31 18:30\n", "could have day or year first"),
        ("user,item,time\n" + "1,2,01/02/2024\n" * 30 + "1,2,13/01/2024\n", "day or month first"),
        ("user,item,time,click\n1,2,1700000000,0\n1,3,1700000000,3\n", "label=click>=NUMBER"),
        ("user,item,time,rating\n1,2,1700000000,0.2\n", "label=rating>=NUMBER"),
        (gzip.compress(CSV.encode())[:-30], "cut short"),
        (FRAME.to_parquet()[:-9], "cut short"),
        (bytes(range(256)), "not text"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_an_unreadable_file_gets_its_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(content))


def test_day_or_month_first_is_asked_and_then_obeyed(saved):
    path = saved("user,item,time\n1,2,01/02/2024\n")
    with pytest.raises(InputError, match=r"line 2, column 'time': '01/02/2024'.*date_order"):
        read(path)
    assert read(path, date_order="dmy").time[0] == pd.Timestamp("2024-02-01").timestamp()
    assert read(path, date_order="mdy").time[0] == pd.Timestamp("2024-01-02").timestamp()


def test_spreadsheet_serial_days_are_read_when_declared(saved):
    path = saved(timed((FRAME.time / 86400 + 25569).round(8)))
    assert read(path, time_unit="excel").fingerprint == read(FRAME).fingerprint


def test_a_timezone_gives_local_phases_across_daylight_saving(saved):
    noons = ["2024-03-09 12:00", "2024-03-10 12:00", "2024-11-03 12:00"]
    utc = [int(pd.Timestamp(noon, tz="America/New_York").timestamp()) for noon in noons]
    for times in (noons, utc):
        log = read(pd.DataFrame({"user": 1, "item": 2, "time": times}), timezone="America/New_York")
        assert log.time.tolist() == utc
        assert (log.local_time(np.arange(3)) % 86400).tolist() == [12 * 3600] * 3


def test_columns_are_chosen_by_name_or_number_and_labels_may_repeat(saved):
    path = saved("who,what,when,a,b,secs\nx,y,1700000000,1,no,12\nx,z,1700000001,0,TRUE,40\n")
    log = read(path, "user=WHO,item=2,time=when,label=a,label=b,label=secs>=30")
    assert log.label_names == ["a", "b", "secs>=30"]
    assert log.labels.tolist() == [[1, 0, 0], [0, 1, 1]]
    with pytest.raises(InputError, match="Did you mean 'when'"):
        read(path, "user=who,item=what,time=wen")


def test_ten_point_ratings_have_their_own_thresholds():
    log = read(
        pd.DataFrame({"user": 1, "item": 1, "time": FRAME.time[:5], "rating": [4, 5, 7, 8, 10]})
    )
    assert log.labels.tolist() == [[0, 0, 1], [0, 0, 0], [0, 0, 0], [1, 0, 0], [1, 1, 0]]


def test_the_three_amazon_layouts_give_the_same_events(saved):
    events = [
        ("A2IBPI20UZIR0U", "0001713353", 5.0, 1393545600),
        ("A14VAT5EAX3D9S", "B00005N7P0", 2.0, 1363392000),
    ]
    layouts = (
        "".join(f"{u},{i},{r},{t}\n" for u, i, r, t in events),
        "".join(f"{i},{u},{r},{t}\n" for u, i, r, t in events),
        "user_id,parent_asin,rating,timestamp\n"
        + "".join(f"{u},{i},{r},{t}000\n" for u, i, r, t in events),
    )
    assert len({read(saved(layout)).fingerprint for layout in layouts}) == 1


def test_a_changed_file_is_never_served_from_the_cache(saved, monkeypatch):
    for limit in (1 << 20, 0):  # small files are hashed; large ones go by their change time
        monkeypatch.setattr("bench.data.load._HASH_CONTENT_BELOW", limit)
        path = saved("user,item,time\n1,2,1700000000\n")
        stat = path.stat()
        assert read(path).time[0] == 1_700_000_000
        saved("user,item,time\n1,2,1700000009\n")
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        assert read(path).time[0] == 1_700_000_009


def test_limits_are_refused_by_name(saved, monkeypatch):
    monkeypatch.setitem(LIMITS, "rows", (10, "10 rows", ""))
    with pytest.raises(InputError, match="over 10 rows"):
        read(saved(CSV + " "))
    with pytest.raises(InputError, match="over 16 MiB in a line"):
        read(saved("x" * (LIMITS["line"][0] + 1)))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("user,item,time\n1,2,24/01/31 18:00\n", {"date_order": "ymd"}),
        ("user,item,time\n1,2,2024013118\n", {}),
        ("user,item,local_time,utc_offset\n1,2,2024-02-01 03:00,540\n", {}),
        ("user,item,time,utc_offset\n1,2,2024-01-31 18:00,540\n", {}),
        ("u,i,2024-01-31 18:00:00 UTC\n", {"columns": "user=1,item=2,time=3"}),
        ("1;2;3,5;1706724000\n", {}),
    ],
)
def test_rarer_spellings_of_one_moment(saved, content, options):
    assert read(saved(content), **options).time.tolist() == [1_706_724_000]


def test_floats_that_have_lost_digits_are_refused():
    with pytest.raises(InputError, match="float column has rounded"):
        read(FRAME.assign(user=2.0**60 + 1))
    with pytest.raises(InputError, match="float32"):
        read(FRAME.astype({"time": "float32"}))
