"""Models that release aac4cbe exported give the answers that they gave then."""

import json
from pathlib import Path

import pandas as pd
import pytest

import bench

ANSWERS = json.loads((Path(__file__).parent / "export-1/answers.json").read_text())


@pytest.mark.parametrize("name", ANSWERS)
def test_an_export_of_format_1_gives_the_same_answers(golden, name, capsys):
    model = bench.load_model(golden / "export-1" / name, golden / "recency.py")
    assert not capsys.readouterr().err
    for request in ANSWERS[name]:
        history, wanted = pd.DataFrame(request["history"]), pd.DataFrame(request["answer"])
        if model.task == "next-item":
            found = model.recommend(history, request["at"], k=5)
        else:
            found = model.predict(history, wanted["item"], request["at"])
        pd.testing.assert_frame_equal(found, wanted, check_dtype=False, atol=1e-5)
