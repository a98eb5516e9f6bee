"""The overall ranking, on made-up records and on generated logs with planted gains."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bench
from bench.results.tables import Tables
from bench.views.overall import overall_answers
from benchmarks.overall import EFFECTS, coverage, false_winners
from tests.logs import START
from tests.made_up import MemoryStore, add_table, made_up_record

LEVELS = np.linspace(0.5, 0.9, 7)


def ranking_of(gains, seed=0, noise=0.002, lacking=()):
    """Each entry's NE on a log is the log's level, less its planted gain, with noise."""
    rng, store = np.random.default_rng(seed), MemoryStore()
    for log, level in enumerate(LEVELS):
        records = [
            made_up_record(name, run, level * (1 - gain + rng.normal(0, noise)), data=f"log{log}")
            for name, gain in gains.items()
            for run in range(3)
            if (name, log) not in lacking
        ]
        add_table(store, records, dataset=f"log{log}")
    (ranking,) = Tables(store).overall
    return ranking


def test_gain_and_interval_are_those_of_a_geometric_mean_over_logs():
    rng, store = np.random.default_rng(0), MemoryStore()
    ratios = rng.uniform(0.9, 1.02, len(LEVELS))
    for log, (level, ratio) in enumerate(zip(LEVELS, ratios, strict=True)):
        scores = {"rope": level, "mine": level * ratio}
        records = [made_up_record(name, 0, v, data=f"log{log}") for name, v in scores.items()]
        add_table(store, records, dataset=f"log{log}")
    mine, _ = Tables(store).overall[0].standings
    low, high = stats.ttest_1samp(np.log(ratios), 0).confidence_interval()
    assert mine.gain == pytest.approx(1 - stats.gmean(ratios))
    assert mine.interval == pytest.approx((1 - np.exp(high), 1 - np.exp(low)))
    assert mine.win_rate == pytest.approx((ratios < 1).mean())


def test_an_entry_that_lacks_a_table_is_incomplete_and_changes_no_other():
    gains = {"rope": 0, "good": 0.02, "bad": -0.02, "late": 0.3}
    ranking = ranking_of(gains, lacking=[("late", 3)])
    found = [(entry.method, entry.verdict, len(entry.on_tables)) for entry in ranking.standings]
    assert found == [
        ("good", "better", 7),
        ("rope", "baseline", 7),
        ("bad", "worse", 7),
        ("late", "incomplete", 6),
    ]
    answers = overall_answers(ranking)
    assert answers["Which is best?"].startswith("good. It gains +")
    assert "on 7 of 7 logs, and clearly better" in answers["How sure is that?"]


def test_equal_encodings_seldom_have_a_winner():
    equal = dict.fromkeys(["rope", "a", "b", "c", "d"], 0)
    rankings = (ranking_of(equal, seed) for seed in range(60))
    winners = [any(entry.verdict == "better" for entry in r.standings) for r in rankings]
    assert np.mean(winners) <= 0.05


@pytest.mark.parametrize("effects", EFFECTS)
def test_the_interval_covers_at_seven_logs(effects):
    assert coverage(EFFECTS[effects], 1000) >= 0.925
    assert false_winners(EFFECTS[effects], 100) <= 0.05


PEEKS = """
import torch, bench

class Reads(bench.Encoding):
    def __init__(self, dims):
        super().__init__(dims)
        self.read = torch.nn.Linear(3, dims.model, bias=False)

    def embed(self, x, query, key):
        bits = torch.stack([query.time >> bit & 1 for bit in range(3)], -1) - 0.5
        return x + self.read(bits * (torch.arange(3) < self.bits))

for count in (1, 3):
    bench.register_encoding(f"reads-{count}")(type(f"Reads{count}", (Reads,), {"bits": count}))
"""


def planted_log(seed):
    """Each of a timestamp's last three bits adds as much to the label's logit."""
    rng = np.random.default_rng(seed)
    time = START + rng.integers(30 * 86400, size=3000)
    logit = 2.5 * sum((time >> bit & 1) - 0.5 for bit in range(3))
    events = {"user": rng.integers(200, size=len(time)), "item": rng.integers(20, size=len(time))}
    return pd.DataFrame(events | {"time": time, "label": rng.logistic(size=len(time)) < logit})


def test_planted_gains_come_out_in_their_order_with_their_costs(in_process, tmp_path):
    (tmp_path / "reads.py").write_text(PEEKS)
    logs = {f"planted{seed}": planted_log(seed) for seed in range(4)}
    options = {"out": tmp_path / "out", "plugins": [tmp_path / "reads.py"]}
    settings = {"epochs": 4, "batch_size": 16, "d_model": 16, "layers": 1}
    names = ["rope", "reads-1", "reads-3"]
    bench.run(logs, names, "engagement", settings=settings, rivals="smoothed-rates", **options)
    overall = pd.read_csv(tmp_path / "out/overall.csv").set_index("encoding")
    assert overall.query("kind != 'rival'").index.tolist() == names[::-1]
    assert overall.verdict["reads-3"] == "better" and overall.win_rate["reads-3"] == 1
    assert overall.kind["smoothed-rates"] == "rival" and (overall.tables == 4).all()
    assert overall.training_cost.notna().tolist() == (overall.kind != "rival").tolist()
    assert bench.open_results(tmp_path / "out").overall().gain.tolist() == pytest.approx(
        overall.gain.tolist()
    )
