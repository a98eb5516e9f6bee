"""The planted truths, end to end, on a quarter of the synthetic controls' users."""

from dataclasses import replace

import pytest

import bench
from bench.data.dataset import DATASETS


@pytest.mark.parametrize(
    ("control", "encoding"),
    [("rhythm", "siren-rope"), ("rhythm-hidden", "spectral-rope")],
)
def test_a_time_aware_encoding_closes_much_of_the_gap_to_the_oracle(
    control, encoding, tmp_path, quickly
):
    whole = DATASETS.get(control)
    bench.register_dataset(
        replace(whole, name="part", make=lambda f: whole.make(f).query("user < 500"))
    )
    settings = {"epochs": 8, "batch_size": 16}
    board = bench.run(
        "part", ["rope", encoding], "engagement", out=tmp_path, settings=settings, rivals=[]
    )
    means = board.set_index(["metric", "encoding"])["mean"]
    rope, oracle = means["ne", "rope"], means["oracle_ne", "rope"]
    assert 0.5 < (rope - means["ne", encoding]) / (rope - oracle) < 1
    assert board.synthetic.all()
    assert "part (synthetic)" in (tmp_path / "leaderboard.md").read_text(encoding="utf-8")
