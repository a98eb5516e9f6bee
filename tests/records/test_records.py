import json
from dataclasses import replace

import numpy as np
import pytest

from bench import InputError
from bench.plugins.loading import Module
from bench.records.json_form import from_json, to_json
from bench.records.records import FailureKind, RequestRecord, Study
from bench.records.setup import MetricInfo, Settings, Trial
from bench.records.store import Store
from bench.results.tables import Tables
from bench.storage import write_text
from tests.logs import ROOT
from tests.made_up import add_table, listing_of, made_up_record


def test_a_result_survives_storage_whole():
    state = {"gate": np.array(0.5, np.float32), "mask": np.eye(2, dtype=bool)}
    record = made_up_record("rope", 1, 0.8, np.arange(200, dtype=np.float32), encoding_state=state)
    loaded = from_json(to_json(record))
    assert loaded.spec == record.spec
    assert loaded.influence["ne"].tolist() == list(range(200))
    assert (loaded.encoding_state["gate"], loaded.encoding_state["mask"].dtype) == (0.5, bool)
    assert to_json(loaded) == to_json(record)


def test_a_request_survives_storage_whole():
    listing = listing_of([made_up_record("rope", 0, 0.8)])
    setup = replace(
        listing.setup,
        options=(("rope.base", 500.0),),
        fixed=("lr",),
        more_metrics=(MetricInfo("brier", "Brier", True),),
    )
    request = RequestRecord([replace(listing, setup=setup)], Study("s"), [Module("m", "m.py", "")])
    loaded = from_json(to_json(request))
    assert (loaded, loaded.id) == (request, request.id)
    assert loaded.listings[0].setup.more_metrics == setup.more_metrics


def test_a_truncated_record_is_named_and_a_newer_format_is_refused(tmp_path, capsys):
    records = [made_up_record("rope", seed, 0.8) for seed in (0, 1)]
    for record in records:
        Store(tmp_path).add(record)
    path = tmp_path / "runs" / f"{records[0].id}.json"
    path.write_text(path.read_text()[:200])
    assert [record.spec.seed for record in Store(tmp_path).results()] == [1]
    assert f"{path} is damaged" in capsys.readouterr().err
    path.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="newer Clockwise"):
        Store(tmp_path)


@pytest.mark.parametrize("version", [1, 4])
def test_a_record_with_an_unknown_setting_is_kept_and_not_called_damaged(tmp_path, capsys, version):
    body = json.loads(to_json(made_up_record("rope", 0, 0.8)))
    if version == 1:
        body = json.loads(min((ROOT / "tests/golden/format-1/runs").glob("[0-9]*")).read_text())
    body["spec"]["settings"]["warmup"] = 5
    (tmp_path / "runs").mkdir()
    (path := tmp_path / "runs/newer.json").write_text(json.dumps(body))
    store = Store(tmp_path)
    notice = capsys.readouterr().err
    assert "the setting 'warmup'" in notice and "damaged" not in notice.replace(str(tmp_path), "")
    assert not store.results() and json.loads(path.read_text()) == body


@pytest.mark.parametrize(
    "change",
    [
        {"fingerprint": "other"},
        {"task": "next-item"},
        {"seed": 1},
        {"settings": Settings(precision="bfloat16")},
        {"options": {"base": 100}},
        {"code": "edited"},
        {"backbone_code": "edited"},
        {"metrics_code": "edited"},
        {"device": "cuda"},
        {"protocol": 0},
        {"trial": Trial("search", 0)},
    ],
)
def test_all_that_decides_a_result_changes_its_key(change):
    spec = made_up_record("rope", 0, 0.8).spec
    assert replace(spec, **change).run_id != spec.run_id


def test_a_setup_is_named_after_its_departures_from_the_profile():
    setup = listing_of([made_up_record("rope", 0, 0.8)], trials=3, lr=1e-3, d_model=32).setup
    setup = replace(setup, reading=(("ties", "file"),), options=(("siren-rope.omega0", 30.0),))
    assert setup.name == "quick+tuned+lr=0.001+siren-rope.omega0=30+ties=file"


def test_a_record_keeps_its_id_whatever_todays_code_would_give_it(tmp_path):
    record = replace(made_up_record("rope", 0, 0.8), id="0123456789abcdef")
    add_table(Store(tmp_path), [record])
    store = Store(tmp_path)
    assert store.result("0123456789abcdef").spec == record.spec and not store.settled(record.spec)
    assert len(Tables(store).leaderboards) == 1


def test_a_record_that_is_added_after_packing_replaces_the_packed_one(tmp_path):
    failed = made_up_record("rope", 0, 0.8).failed(FailureKind.LOST, "its worker died")
    add_table(Store(tmp_path), [failed, made_up_record("rope", 1, 0.7)]).pack()
    Store(tmp_path).add(made_up_record("rope", 0, 0.8))
    for _ in range(2):
        assert [record.status for record in Store(tmp_path).results()] == ["finished"] * 2
        packs = Store(tmp_path).pack()
        assert sorted((tmp_path / "runs").iterdir()) == sorted(packs) and len(packs) == 2


def test_a_pack_that_was_cut_short_stops_the_command_and_is_left_as_it_is(tmp_path):
    pack, _ = add_table(Store(tmp_path), [made_up_record("rope", 0, 0.8)]).pack()
    pack.write_bytes(cut := pack.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{pack.name} is damaged"):
        Store(tmp_path)
    assert pack.read_bytes() == cut


@pytest.mark.parametrize(
    ("reason", "kind"),
    [("Diverged: the loss is nan", "diverged"), ("Stalled: `bias`", "stalled"), ("Oops", "error")],
)
def test_a_failure_of_format_3_gets_its_kind_from_its_words(tmp_path, reason, kind):
    body = json.loads(min((ROOT / "tests/golden/format-3/runs").glob("[0-9]*")).read_text())
    write_text(tmp_path / "runs/a.json", json.dumps(body | {"status": "failed", "reason": reason}))
    assert [record.failure for record in Store(tmp_path).results()] == [kind]


def test_a_stored_table_keeps_its_name_when_its_profile_changes():
    listing = listing_of([made_up_record("rope", 0, 0.8)], d_model=16)
    then = replace(listing.setup, profile_settings=listing.setup.settings)
    loaded = from_json(to_json(RequestRecord([replace(listing, setup=then)])))
    assert (listing.setup.name, loaded.listings[0].setup.name) == ("quick+d_model=16", "quick")
