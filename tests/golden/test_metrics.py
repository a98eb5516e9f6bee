"""Tiny seeded runs give the metrics that `pin_metrics.py` took down for this protocol."""

import json
from pathlib import Path

import pytest

from tests.logs import metrics_in

PINNED = json.loads(Path(__file__).with_name("metrics.json").read_text())


def tolerance(name):
    if name.startswith("next-item") or " auc" in name:
        return 0.008  # another CPU's rounding can swap two neighbours in a ranking
    if name.startswith(("engagement rope ", "engagement spectral-rope ")):
        # This run amplifies rounding: with ATEN_CPU_CAPABILITY=default, its NE moves by up to
        # 2.7e-4. The log has no cycle, so spectral-rope is rope here.
        return 4e-4
    return 1e-4


@pytest.mark.parametrize("options", PINNED)
def test_tiny_seeded_runs_give_the_pinned_metrics(cli, golden, options):
    assert cli("run", *options.split()).status == 0
    rows = metrics_in("results/local").itertuples()
    found = {f"{row.task} {row.encoding} {row.metric}": row.value for row in rows}
    for name, value in PINNED[options].items():
        assert found[name] == pytest.approx(value, abs=tolerance(name)), name
