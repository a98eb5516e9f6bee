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
    control, encoding, tmp_path, in_process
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


@pytest.mark.parametrize(
    ("control", "least", "most"), [("routine", 1.05, 2), ("routine-null", 0.98, 1.02)]
)
def test_at_next_item_the_clock_pays_only_where_a_routine_is_planted(
    control, least, most, tmp_path, in_process
):
    frame = DATASETS.get(control).make({}).query("user < 100")
    settings, rivals = {"epochs": 6, "batch_size": 16}, ["blend", "blend-clock"]
    board = bench.run(frame, ["rope", "fade-rope"], out=tmp_path, settings=settings, rivals=rivals)
    means = board.query("metric == 'ndcg_at_10'").set_index("encoding")["mean"]
    assert least < means["fade-rope"] / means["rope"] < most
    assert least < means["blend-clock"] / means["blend"] < most
