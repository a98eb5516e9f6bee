import shlex
from dataclasses import replace

import numpy as np
import pytest

from bench.data.dataset import DATASETS
from bench.records.findings import Probe
from bench.records.json_form import from_json, to_json
from bench.records.store import Store
from bench.results.comparison import compare
from bench.results.tables import Tables
from bench.sweep.resolve import resolve
from benchmarks.reference import ROOT
from benchmarks.reference.declaration import TRIALS
from benchmarks.reference.evidence import gains
from benchmarks.reference.making import make, parse
from benchmarks.reference.plan import PIECES
from benchmarks.reference.shrink import shrink, shrunk
from tests.logs import SMALL
from tests.made_up import MemoryStore, add_table, board_of, finals_in, made_up_record


@pytest.mark.parametrize("piece", PIECES)
def test_every_command_of_the_plan_is_valid(piece, monkeypatch, log_file):
    monkeypatch.chdir(ROOT)
    for command in PIECES[piece]:
        options = parse(command)
        request = resolve(replace(options, datasets=[("", log_file)]))
        assert {name for _, name in options.datasets} <= set(DATASETS.names())
        assert set(options.encodings) <= {each.name for each in request.tables[0].encodings}
        arms = list(options.study.arms) if options.study else [""]
        assert list(dict.fromkeys(table.arm for table in request.tables)) == arms


def test_make_passes_over_missing_data_and_repeats_nothing(
    log_file, tmp_path, capsys, cli, in_process
):
    own = f"run --datasets {shlex.quote(str(log_file))} --tasks next-item --encodings siren-rope"
    plan, out = ["run --datasets kuairand-pure-14-days", own], tmp_path / "out"
    assert not make(plan, out, SMALL)
    assert "Passed over: kuairand-pure-14-days" in capsys.readouterr().err
    first = {record.id: record.created for record in finals_in(out)}
    assert make([own], out, SMALL)
    assert {record.id: record.created for record in finals_in(out)} == first
    assert not any(record.encoding_state for record in finals_in(out))
    probed = cli("probe", "--out", out)
    assert probed.status == 2 and "stored without its weights" in probed.err


def test_make_probes_what_it_has_trained_and_stores_no_predictions(log_file, tmp_path, in_process):
    own = f"run --datasets {shlex.quote(str(log_file))} --tasks next-item --encodings siren-rope"
    assert make([own, "probe"], tmp_path, [*SMALL, "--device", "cpu", "--no-predictions"])
    assert Store(tmp_path).findings(Probe)
    assert not list(tmp_path.glob("predictions/*"))


def test_shrinking_leaves_means_as_they_are_and_intervals_within_a_thousandth():
    rng = np.random.default_rng(0)
    users = rng.normal(0, 1e-3, 200)
    records = [
        made_up_record(name, seed, rng.normal(0.8, 1e-4), np.float32(rng.normal(users + own, 3e-5)))
        for name, own in (("rope", 0), ("other", rng.normal(0, 5e-5, 200)))
        for seed in range(5)
    ]
    small = [from_json(to_json(shrunk(record))) for record in records]
    before, after = (board_of(each).column("ne")["other"].delta for each in (records, small))
    assert after.mean == before.mean
    assert after.error == pytest.approx(before.error, rel=1e-3)
    assert len(to_json(small[0])) < len(to_json(records[0]))


def test_cached_tables_show_a_replaced_record_and_keep_the_other_boards():
    store, cache = MemoryStore(), {}
    records = [made_up_record("rope", 0, 0.8, data=log, slices={"a": 0.7}) for log in "de"]
    for record in records:
        add_table(store, [record], dataset=record.spec.fingerprint)
    _, untouched = Tables(store, known_boards=cache).leaderboards
    store.add(shrunk(records[0]))
    changed, same = Tables(store, known_boards=cache).leaderboards
    assert changed.records[0].slices == {} and same is untouched


def add_tuned(store, records, dataset, **settings):
    add_table(store, records, dataset=dataset, profile="suite", trials=TRIALS, **settings)


def test_weights_stay_where_they_are_probed_or_no_table_shows_them_yet():
    weights = {"encoding_state": {"w": np.ones(2, np.float32)}}
    store = MemoryStore()
    for log in ("wiki-elections", "other"):
        names = ("siren-rope", "a")
        add_tuned(store, [made_up_record(name, 0, 0.8, data=log, **weights) for name in names], log)
    store.add(made_up_record("a", 0, 0.8, data="unlisted", **weights))
    shrink(Tables(store))
    kept = {(r.spec.fingerprint, r.spec.method) for r in store.results() if r.encoding_state}
    assert kept == {("wiki-elections", "siren-rope"), ("unlisted", "a")}


@pytest.mark.parametrize(
    ("log", "backbone", "stay"),
    [
        ("wiki-elections", "strong", True),
        ("wiki-elections", "hstu", False),
        ("other", "strong", False),
    ],
)
def test_slices_stay_in_the_declared_tables_alone(log, backbone, stay):
    store, record = MemoryStore(), made_up_record("rope", 0, 0.8, slices={"gap: longer": 0.7})
    add_tuned(store, [record], log, backbone=backbone)
    shrink(Tables(store))
    assert [bool(record.slices) for record in store.results()] == [stay]


def test_a_gain_is_relative_to_the_reference_on_the_tables_seeds():
    rope = [made_up_record("rope", seed, 0.8) for seed in range(3)]
    other = [made_up_record("other", seed, v) for seed, v in enumerate((0.59, 0.6, 0.61, 2))]
    found = gains({"": compare(*board_of(rope + other).rows, "ne")})
    assert found == {"": f"+25.00% ± {4.3027 * 0.01 / 3**0.5 / 0.8:.2%} **better**"}
