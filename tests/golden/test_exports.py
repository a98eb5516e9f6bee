"""Models that earlier releases exported give the answers that they gave then."""

import json
from pathlib import Path

import pandas as pd
import pytest

import bench

ANSWERS = {
    f"{path.parent.name}/{name}": requests
    for path in sorted(Path(__file__).parent.glob("export-*/answers.json"))
    for name, requests in json.loads(path.read_text()).items()
}


def has_no_page(request):
    """Earlier releases let a page leak, so their answers to requests with one are not kept."""
    times = [*request["history"]["time"], request["at"]]
    return len(set(times)) == len(times)


@pytest.mark.parametrize("folder", ANSWERS)
def test_an_earlier_export_gives_the_same_answers(golden, folder, capsys):
    model = bench.load_model(golden / folder, golden / "recency.py")
    assert not capsys.readouterr().err
    for request in filter(has_no_page, ANSWERS[folder]):
        history, wanted = pd.DataFrame(request["history"]), pd.DataFrame(request["answer"])
        if model.task == "next-item":
            found = model.recommend(history, request["at"], k=5)
        else:
            found = model.predict(history, wanted["item"], request["at"])
        pd.testing.assert_frame_equal(found, wanted, check_dtype=False, atol=1e-5)
