"""Named data sets, from generated files in the publishers' layouts and a loopback server."""

import gzip
import hashlib
import io
import json
import tarfile
import threading
import time
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
import scipy.io

import bench
from bench import Dataset, Download, InputError, WheelCopy, register_dataset
from bench.data.dataset import DATASETS
from bench.errors import UnavailableError
from bench.sweep.options import options_from
from bench.sweep.resolve import resolve
from tests.logs import START, event_frame, read

FRAME = event_frame()[["user", "item", "rating", "time"]]
ITEMS = sorted(set(FRAME.item))
RATINGS = FRAME.to_csv(index=False, header=False)
COUNTS = (len(FRAME), 60, 40)


def archive(files, kind="zip"):
    stream = io.BytesIO()
    with (
        zipfile.ZipFile(stream, "w") if kind == "zip" else tarfile.open(None, "w:gz", stream) as out
    ):
        for name, text in files.items():
            content = text.encode("latin-1")
            if kind == "zip":
                out.writestr(f"top/{name}", content)
            else:
                member = tarfile.TarInfo(f"top/data/{name}")
                member.size = len(content)
                out.addfile(member, io.BytesIO(content))
    return stream.getvalue()


MOVIES = "".join(f"{item}::Café, le: film (1999)::G{n % 4}|Drama\n" for n, item in enumerate(ITEMS))
ZIP = archive({"ratings.dat": RATINGS.replace(",", "::"), "movies.dat": MOVIES})


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves `server.files`; a function in place of a file answers for itself."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = http.files.get(self.path)
            http.asked.append(self.path)
            http.agents.add(self.headers["User-Agent"])
            if statuses := http.failures.get(self.path):
                return self.send_error(statuses.pop())
            self.send_response(404 if content is None else 200)
            self.send_header(
                "Content-Length", len(content) if isinstance(content, bytes) else len(ZIP)
            )
            self.end_headers()
            return content(self.wfile) if callable(content) else self.wfile.write(content or b"")

        def log_message(self, *_):
            pass

    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("BENCH_OFFLINE")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.files, http.asked, http.url = {}, [], f"http://127.0.0.1:{http.server_port}"
        http.failures, http.agents = {}, set()
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http
        http.shutdown()


def like(name, server, content=None, **changes):
    """Registers a built-in data set as `mine`, with its publisher moved to the test's server."""
    original = DATASETS.get(name)
    checksum = "" if content is None else f"md5:{hashlib.md5(content).hexdigest()}"
    download = Download(
        f"{server.url}/{original.download.name}", checksum, (), original.download.folder
    )
    if content is not None:
        server.files[f"/{download.name}"] = content
    sides = tuple(
        Download(f"{server.url}/{side.name}", folder=side.folder)
        if isinstance(side, Download)
        else side
        for side in original.side_files
    )
    moved = {"name": "mine", "download": download, "counts": COUNTS, "side_files": sides}
    return register_dataset(replace(original, **moved | {"wheel_copy": None} | changes))


def test_a_download_is_checked_unpacked_and_kept(server):
    like("ml-1m", server, ZIP)
    assert len(read("mine")) == len(FRAME)
    assert sorted(set(read("mine").category)) == [1, 2, 3, 4]
    assert server.asked == ["/ml-1m.zip"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (ZIP[:-1] + b"!", "checksum"),
        (None, "HTTP 404"),
        (lambda out: out.write(ZIP[:100]), "broke"),
        (lambda out: time.sleep(0.6), "broke|timed out"),
    ],
    ids=["changed", "absent", "cut short", "silent"],
)
def test_a_failed_download_says_what_to_do_and_leaves_nothing(
    server, tmp_path, monkeypatch, answer, cause
):
    monkeypatch.setattr("bench.data.transfer.TIMEOUT", (5, 0.3 if "timed" in cause else 20))
    like("ml-1m", server, ZIP)
    server.files["/ml-1m.zip"] = answer
    with pytest.raises(
        UnavailableError, match=rf"Put .*ml-1m.zip into .*downloads.mine.*({cause})"
    ):
        read("mine")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("held", ["ml-1m.zip", "ratings.dat", "ratings.dat.gz", "events.csv.gz"])
def test_a_mirror_comes_first_in_any_of_its_forms(server, tmp_path, monkeypatch, held, remote):
    like("ml-1m", server, ZIP)
    text = (FRAME.to_csv(index=False) if "csv" in held else RATINGS.replace(",", "::")).encode()
    content = ZIP if "zip" in held else gzip.compress(text) if "gz" in held else text
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / held).write_bytes(content)
    server.files[f"/mirror/mine/{held}"] = content
    monkeypatch.setenv("BENCH_DATA_MIRROR", f"{server.url}/mirror" if remote else str(tmp_path))
    assert len(read("mine")) == len(FRAME)
    assert "/ml-1m.zip" not in server.asked


def test_a_busy_server_is_asked_again_and_is_told_who_asks(server):
    like("ml-1m", server, ZIP)
    server.failures["/ml-1m.zip"] = [503]
    assert len(read("mine")) == len(FRAME)
    assert (server.asked, server.agents) == (
        ["/ml-1m.zip"] * 2,
        {f"clockwise-bench/{bench.__version__}"},
    )


def test_a_side_file_that_fails_once_stops_the_command_and_is_fetched_by_the_next(server):
    like("movietweetings-100k", server, RATINGS.replace(",", "::").encode())
    server.files["/movies.dat"], server.failures["/movies.dat"] = MOVIES.encode(), [403]
    with pytest.raises(UnavailableError, match=r"Put .*ratings.dat, .*movies.dat.*HTTP 403"):
        read("mine")
    assert set(read("mine").category) == {1, 2, 3, 4}
    assert server.asked == ["/ratings.dat", "/movies.dat", "/movies.dat"]


def test_a_failed_tls_handshake_says_how_to_supply_the_file(server):
    like("ml-1m", server, download=Download(f"{server.url}/ml-1m.zip".replace("http", "https")))
    with pytest.raises(UnavailableError, match=r"Put .* into .*certificate.*save the file by hand"):
        read("mine")


def test_offline_asks_nobody(server, monkeypatch):
    like("ml-1m", server, ZIP)
    monkeypatch.setenv("BENCH_OFFLINE", "1")
    with pytest.raises(UnavailableError, match="BENCH_OFFLINE"):
        read("mine")
    assert not server.asked


def test_a_partial_copy_cannot_pass_under_the_name(server):
    like("ml-1m", server, ZIP, counts=(1_000_209, None, None))
    with pytest.raises(InputError, match="1,440 rows, but mine has 1,000,209"):
        read("mine")


def test_a_packages_copy_is_the_last_source_and_is_announced(server, tmp_path, monkeypatch, capsys):
    wheel = tmp_path / "carrier-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as out:
        out.writestr(
            "carrier-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: carrier\nVersion: 1.0\n"
        )
        out.writestr("carrier-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        out.writestr("carrier/ml-100k.inter", FRAME.to_csv(index=False, sep="\t"))
        out.writestr(
            "carrier/ml-100k.item", "".join(f"{i}\tTitle\t1995\tG{len(i)} Drama\n" for i in ITEMS)
        )
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    checksum = f"sha256:{hashlib.sha256(wheel.read_bytes()).hexdigest()}"
    like(
        "ml-100k",
        server,
        wheel_copy=WheelCopy("carrier==1.0", checksum, ("ml-100k.inter", "ml-100k.item")),
    )
    assert set(read("mine").category) == {1, 2}
    assert server.asked == ["/ml-100k.zip"]
    assert "copy in the package carrier==1.0" in capsys.readouterr().err


def test_movielens_100k_and_csv_layouts(server):
    flags = "".join(f"{i}|Title|||url|{'0|' * len(i)}1{'|0' * (18 - len(i))}\n" for i in ITEMS)
    like("ml-100k", server, archive({"u.data": RATINGS.replace(",", "\t"), "u.item": flags}))
    old = read("mine")
    movies = "movieId,title,genres\n" + "".join(f'{i},"Up, Up",G{len(i)}|War\n' for i in ITEMS)
    ratings = "userId,movieId,rating,timestamp\n" + RATINGS
    like("ml-32m", server, archive({"ratings.csv": ratings, "movies.csv": movies}))
    assert read("mine").fingerprint == old.fingerprint
    assert set(old.category) == {1, 2}


@pytest.mark.parametrize("year", [2014, 2018, 2023])
def test_amazon_layouts(server, year):
    if year == 2023:
        text = FRAME.assign(time=FRAME.time * 1000).to_csv(
            index=False, header=["user_id", "parent_asin", "rating", "timestamp"]
        )
    else:
        named = FRAME.set_axis(["reviewerID", "asin", "overall", "unixReviewTime"], axis=1)
        text = named.assign(reviewTime="06 2, 2018").to_json(orient="records", lines=True)
    like(f"amazon-{year}-books", server, gzip.compress(text.encode()))
    assert read("mine").fingerprint == read(FRAME).fingerprint


def test_kuairand_layout(server):
    events = FRAME.assign(time=FRAME.time * 1000, rating=FRAME.rating > 3, is_like=0, long_view=1)
    events = events.set_axis(
        ["user_id", "video_id", "is_click", "time_ms", "is_like", "long_view"], axis=1
    )
    first, second = DATASETS.get("kuairand-pure").events
    files = {first: events[:700].to_csv(index=False), second: events[700:].to_csv(index=False)}
    files["video_features_basic_pure.csv"] = "video_id,tag\n" + "".join(
        f'{i},"{len(i)},9"\n' for i in ITEMS
    )
    like("kuairand-pure", server, archive(files, "tar"))
    log = read("mine")
    assert log.label_names == ["is_click", "is_like", "long_view"]
    assert (set(log.utc_offset), set(log.category)) == ({8 * 3600}, {1, 2})


def test_foursquare_layout(server):
    lines = (
        f"{e.user}\t{e.item}\t4bf5\tCafé {len(e.item)}\t40.7\t-74.0\t-240\t"
        + time.strftime("%a %b %d %H:%M:%S +0000 %Y\r\n", time.gmtime(e.time))
        for e in FRAME.itertuples()
    )
    like("foursquare-nyc", server, archive({"dataset_TSMC2014_NYC.txt": "".join(lines)}))
    log = read("mine")
    assert log.time.tolist() == read(FRAME).time.tolist()
    assert (set(log.utc_offset), set(log.category), log.label_names) == ({-4 * 3600}, {1, 2}, [])


def test_other_addresses_are_tried_in_turn_and_held_to_one_checksum(server):
    text = FRAME.to_csv(index=False)
    server.files["/stale/log.csv"] = text.replace("u1,", "u2,").encode()
    server.files["/package.tar.gz"] = archive({"log.csv": text}, "tar")
    others = (f"{server.url}/stale/log.csv", f"{server.url}/package.tar.gz")
    checksum = f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
    download = Download(f"{server.url}/gone/log.csv", checksum, others)
    register_dataset(Dataset("mine", "", download=download, events=("log.csv",)))
    assert read("mine").fingerprint == read(FRAME).fingerprint
    assert server.asked == ["/gone/log.csv", "/stale/log.csv", "/package.tar.gz"]


def test_memphis_layout_and_its_one_task(server, tmp_path, cli):
    import rdata

    outcome = FRAME.rating.map({1: "STUDY", 2: "INCORRECT"}).fillna("CORRECT")
    table = {
        "Anon.Student.Id": FRAME.user,
        "Problem.Name": FRAME.item,
        "Time": pd.to_datetime(FRAME.time, unit="s").astype(str),
        "Outcome": outcome,
    }
    rdata.write_rda(tmp_path / "sample.rda", {"largerawsample": pd.DataFrame(table).astype(object)})
    like("memphis-cloze", server, (tmp_path / "sample.rda").read_bytes(), counts=(None, 60, 40))
    log = read("mine")
    assert (log.label_names, log.labels.sum()) == (["correct"], (outcome == "CORRECT").sum())
    assert len(log) == (outcome != "STUDY").sum()
    planned = cli("run", "--datasets", "mine", "--encodings", "rope", "--dry-run").out
    assert "next-item cannot run on mine: the tutor picks the items" in planned


@pytest.mark.parametrize("name", ["collegemsg", "email-eu-core", "mathoverflow"])
def test_snap_layouts(server, name):
    origin = FRAME.time.min() * (name == "email-eu-core")
    lines = (f"{e.user[1:]} {e.item[1:]} {e.time - origin}\n" for e in FRAME.itertuples())
    like(name, server, gzip.compress("".join(lines).encode()))
    log = read("mine")
    assert (sorted(log.time + origin), log.label_names) == (sorted(FRAME.time), [])


def test_bitcoin_layout(server):
    lines = (
        f"{e.user[1:]},{e.item[1:]},{4 * e.rating - 10},{e.time}\n" for e in FRAME.itertuples()
    )
    like("bitcoin-otc", server, "".join(lines).encode())
    log = read("mine")
    assert (log.label_names, log.labels.sum()) == (["distrust"], (FRAME.rating < 3).sum())


def test_movietweetings_layout(server):
    server.files["/movies.dat"] = MOVIES.encode()
    like("movietweetings-100k", server, RATINGS.replace(",", "::").encode())
    assert set(read("mine").category) == {1, 2, 3, 4}


def test_bikes_layout(server, tmp_path):
    import rdata

    trips = {"bike_id": FRAME.user, "end_terminal": FRAME.item, "start_date": FRAME.time * 1.0}
    trips["end_date"] = trips["start_date"] + 60 * (FRAME.time % 7)
    trips = pd.DataFrame(trips).astype({"bike_id": object, "end_terminal": object})
    rdata.write_rda(tmp_path / "trips.rda", {"batrips": trips})
    like("bay-area-bikes-2014", server, (tmp_path / "trips.rda").read_bytes())
    log = read("mine")
    assert (sorted(log.time), set(log.utc_offset)) == (sorted(FRAME.time), {-8 * 3600})
    assert (log.known_after == 60 * (log.time % 7)).all()
    assert "Not used" not in " ".join(log.facts["notes"])


def test_a_copy_of_the_bikes_without_the_trips_ends_is_refused(tmp_path, monkeypatch):
    FRAME.to_csv(tmp_path / "bay-area-bikes-2014.csv", index=False)
    monkeypatch.setenv("BENCH_DATA_MIRROR", str(tmp_path))
    with pytest.raises(UnavailableError, match="does not say when each event"):
        read("bay-area-bikes-2014")


def test_the_filtered_check_ins_count_a_row_once_that_both_files_have(server):
    rows = FRAME.set_axis(["Uid", "Pid", "Catname", "Time"], axis=1)
    rows["Time"] = pd.to_datetime(rows.Time, unit="s")
    server.files["/test_data.csv"] = rows[500:].to_csv(index=False).encode()
    like("foursquare-nyc-filtered", server, rows[:1000].to_csv(index=False).encode())
    assert sorted(read("mine").time) == sorted(FRAME.time)


def test_kuairands_last_two_weeks_share_its_download(server, tmp_path):
    events = FRAME.assign(time=FRAME.time * 1000, rating=FRAME.rating > 3)
    events = events.set_axis(["user_id", "video_id", "is_click", "time_ms"], axis=1)
    events = events.assign(is_like=0, long_view=1, date=20220425)
    earlier = events[:99].assign(date=20220424, time_ms=events.time_ms[:99] - 5000)
    (file,) = DATASETS.get("kuairand-pure-14-days").events
    text = pd.concat([earlier, events]).to_csv(index=False)
    like("kuairand-pure-14-days", server, archive({file: text}, "tar"))
    assert sorted(read("mine").time) == sorted(FRAME.time)
    assert [path.name for path in (tmp_path / "cache/downloads").iterdir()] == ["kuairand-pure"]


def test_ebnerd_impressions_are_an_event_for_each_article_in_view(server):
    pages = pd.DataFrame({"user_id": FRAME.user})
    pages["impression_time"] = pd.to_datetime(FRAME.time, unit="s")
    pages["article_ids_inview"] = [[int(item[1:]), 100, 101] for item in FRAME.item]
    pages["article_ids_clicked"] = [[int(item[1:])] for item in FRAME.item]
    files = {
        f"{name}/behaviors.parquet": part.to_parquet().decode("latin-1")
        for name, part in {"train": pages[:700], "validation": pages[700:]}.items()
    }
    like("ebnerd-demo-impressions", server, archive(files), counts=(3 * len(FRAME), 60, 42))
    assert read("mine").labels.sum() == len(FRAME)


def test_a_mirror_may_hold_a_data_sets_events_as_one_file(server, tmp_path, monkeypatch):
    like("ml-1m", server, ZIP)
    FRAME.to_csv(tmp_path / "mine.csv", index=False)
    monkeypatch.setenv("BENCH_DATA_MIRROR", str(tmp_path))
    assert len(read("mine")) == len(FRAME) and not server.asked


def test_ebnerd_layout_counts_a_view_once_that_both_histories_have(server):
    views = pd.DataFrame(
        {"user_id": FRAME.user, "article_id_fixed": FRAME.item.str[1:].astype(int)}
    )
    views["impression_time_fixed"] = pd.to_datetime(FRAME.time, unit="s")
    parts = {"train": views[views.index % 24 < 16], "validation": views[views.index % 24 >= 8]}
    files = {
        f"{name}/history.parquet": part.groupby("user_id", as_index=False)
        .agg(list)
        .to_parquet()
        .decode("latin-1")
        for name, part in parts.items()
    }
    like("ebnerd-demo", server, archive(files))
    assert sorted(read("mine").time) == sorted(FRAME.time)


USER, ITEM = FRAME.user.str[1:].astype(int), FRAME.item.str[1:].astype(int)


def test_wines_layout(server):
    rows = {"RatingID": FRAME.index, "UserID": USER, "WineID": ITEM, "Vintage": "N.V."}
    rows |= {"Rating": FRAME.rating, "Date": pd.to_datetime(FRAME.time, unit="s")}
    text = pd.DataFrame(rows).to_csv(index=False)
    like("x-wines-slim", server, archive({"XWines_Slim_150K_ratings.csv": text}))
    log = read("mine")
    assert (sorted(log.time), log.labels[:, 0].sum()) == (
        sorted(FRAME.time),
        (FRAME.rating > 3).sum(),
    )


def test_television_layout_keeps_thirteen_weeks_from_a_midnight_in_shanghai(server):
    seconds, households = FRAME.time - FRAME.time.min(), np.empty((60, 1), object)
    for user in range(60):
        late = [[91 * 86400], [0]]
        households[user, 0] = np.hstack([[seconds[user == USER], ITEM[user == USER]], late])
    scipy.io.savemat(stream := io.BytesIO(), {"seq": households})
    files = {"Data_IPTV_subset.mat": stream.getvalue().decode("latin-1")}
    like("iptv-shanghai-13-weeks", server, archive(files))
    log = read("mine")
    assert log.time.min() == pd.Timestamp("2012-01-01", tz="Asia/Shanghai").timestamp()
    assert set(log.utc_offset) == {8 * 3600}


def test_gowalla_layout_corrects_its_clock(server):
    rows = pd.DataFrame({"user": USER, "item": ITEM, "time": FRAME.time - 8.0 * 3600})
    like("gowalla-cut", server, rows.to_csv(sep="\t", index=False, header=False).encode())
    assert sorted(read("mine").time) == sorted(FRAME.time)


def test_music_layout_joins_five_windows_and_takes_the_artist(server):
    rows = {"UserId": USER, "ItemId": FRAME.index, "Time": FRAME.time, "ArtistId": ITEM}
    texts = [pd.DataFrame(rows)[n::5].to_csv(sep="\t", index=False).encode() for n in range(5)]
    server.files |= {f"/30music-200ks_test.{n}.txt": text for n, text in enumerate(texts)}
    like("30music-windows", server, texts[0])
    assert sorted(read("mine").time) == sorted(FRAME.time)


def test_elections_layout_keeps_no_name_and_no_impossible_vote(server, tmp_path):
    when = pd.to_datetime(FRAME.time - 18 * 365 * 86400, unit="s")
    votes = zip(ITEM, np.sign(FRAME.rating - 3), USER, when, strict=True)
    text = "".join(f"U\t{i}\tnamed\nV\t{v}\t{u}\t{t}\tnamé\n" for i, v, u, t in votes)
    text += "V\t1\t-1\t2005-01-01 00:00:00\tx\nV\t1\t1\t2020-01-01 00:00:00\tx\nV\t1\t1\t31:60\tx"
    like("wiki-elections", server, gzip.compress(text.encode("latin-1")))
    wanted = [(FRAME.rating > 3).sum(), (FRAME.rating < 3).sum()]
    assert read("mine").labels.sum(axis=0).tolist() == wanted
    prepared = (tmp_path / "cache/prepared").rglob("*.*")
    assert not any(b"named" in path.read_bytes() for path in prepared)


def test_polis_layout_hides_the_time_of_a_vote_from_its_prediction(server):
    rows = {"timestamp": FRAME.time * 1000, "comment-id": ITEM, "voter-id": USER}
    text = pd.DataFrame(rows | {"vote": np.sign(FRAME.rating - 3)}).to_csv(index=False)
    like("polis-austria-climate", server, text.encode())
    (table,) = resolve(options_from({"datasets": "mine", "encodings": "rope"})).tables
    assert (table.setup.name, table.split.rule.hides_request_time) == ("quick", True)
    assert table.data.log.labels[:, 0].sum() == (FRAME.rating > 3).sum()


def test_contests_layout_keeps_each_contests_files_and_teams_apart(server):
    names = DATASETS.get("icpc-china-2024").events
    for number, (config, runs) in enumerate(zip(names[::2], names[1::2], strict=True)):
        unit, per_second = ("millisecond", 1000) if number % 2 else ("second", 1)
        about = {
            "start_time": START + number * 86400,
            "options": {"submission_timestamp_unit": unit},
        }
        submitted = [
            {"status": status, "team_id": "A", "problem_id": 0, "timestamp": seconds * per_second}
            for status, seconds in (("WRONG_ANSWER", 60), ("ACCEPTED", 90))
        ]
        server.files[f"/{config}"] = json.dumps(about).encode()
        server.files[f"/{runs}"] = json.dumps(submitted).encode()
    like("icpc-china-2024", server, counts=(24, 12, 12))
    log = read("mine")
    assert set(zip((log.time - START) % 86400, log.labels[:, 0], strict=True)) == {(60, 0), (90, 1)}
