import json
from dataclasses import replace

import numpy as np
import pytest

from bench import InputError
from bench.experiment.records import RecordStore, from_json, to_json
from bench.experiment.settings import Overrides, Settings
from tests.logs import made_up_record


def test_a_record_survives_storage_whole():
    state = {"gate": np.float32(0.5).reshape(()), "mask": np.eye(2, dtype=bool)}
    record = made_up_record("rope", 1, 0.8, np.arange(200, dtype=np.float32), encoding_state=state)
    loaded = from_json(to_json(record))
    assert loaded.spec == record.spec
    assert loaded.influence["ne"].tolist() == list(range(200))
    assert (loaded.encoding_state["gate"], loaded.encoding_state["mask"].dtype) == (0.5, bool)
    assert to_json(loaded) == to_json(record)


def test_a_truncated_record_is_named_and_a_newer_format_is_refused(tmp_path, capsys):
    records = [made_up_record("rope", seed, 0.8) for seed in (0, 1)]
    for record in records:
        RecordStore(tmp_path).add(record)
    path = tmp_path / "runs" / f"{records[0].run_id}.json"
    path.write_text(path.read_text()[:200])
    assert [record.spec.seed for record in RecordStore(tmp_path).finals()] == [1]
    assert f"{path} is damaged" in capsys.readouterr().err
    path.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="newer Clockwise"):
        RecordStore(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        {"fingerprint": "other"},
        {"task": "next-item"},
        {"seed": 1},
        {"settings": Settings(precision="bfloat16")},
        {"options": {"base": 100}},
        {"source": "edited"},
        {"protocol": 0},
        {"trial": 0},
    ],
)
def test_all_that_decides_a_result_changes_its_key(change):
    spec = made_up_record("rope", 0, 0.8).spec
    assert replace(spec, **change).result_key != spec.result_key
    assert replace(spec, setup="other").result_key == spec.result_key


def test_a_setup_is_named_after_its_departures_from_the_profile():
    given = {"lr": "1e-3", "d_model": "32", "ties": "file", "siren-rope.omega0": "30"}
    name = Overrides.parse(given).setup_name("quick", tuned=True)
    assert name == "quick+tuned+lr=0.001+siren-rope.omega0=30+ties=file"


def test_run_ids_stay_the_same_from_release_to_release():
    assert made_up_record("rope", 0, 0.8).run_id == "5628faaa7cd0444e-22a6c5"
