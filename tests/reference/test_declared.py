"""The declared tests, on made-up records, against SciPy's paired t-test."""

import tomllib
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ttest_rel

from bench.errors import InputError
from bench.records.records import RequestRecord
from bench.records.store import Store
from bench.results.statistics import ALPHA
from benchmarks.reference import ROOT
from benchmarks.reference.cases import TUNED
from benchmarks.reference.declaration import SEEDS
from benchmarks.reference.declared import results
from benchmarks.reference.evidence import Evidence
from tests.made_up import listing_of, made_up_record

ENCODINGS = ("rope", "siren-rope", "fade-rope")


def planted(folder, seeds):
    """Each encoding is higher than the one before. Returns the values by log and encoding."""
    rng, store, values = np.random.default_rng(0), Store(folder), {}
    for case in TUNED:
        records = []
        for step, name in enumerate(ENCODINGS):
            values[case.dataset, name] = rng.normal(0.5 + 0.01 * step, 0.01, seeds)
            for seed, value in enumerate(values[case.dataset, name]):
                record = replace(
                    made_up_record(name, seed, value, data=case.dataset),
                    metrics={case.metric: value},
                    lower_is_better={case.metric: case.task == "engagement"},
                    influence={},
                )
                store.add(record)
                records.append(record)
        listing = listing_of(records, case.dataset, trials=case.trials)
        store.add(RequestRecord([replace(listing, setup=replace(listing.setup, task=case.task))]))
    return values


@pytest.mark.parametrize(("family", "size"), [("primary", 6), ("held-out", 2)])
def test_each_family_is_corrected_for_its_own_tests(tmp_path, family, size):
    values = planted(tmp_path, SEEDS)
    found = {t: r for t, r in results(Evidence(tmp_path)).items() if t.family == family}
    raw = {
        t: ttest_rel(values[t.dataset, t.encoding], values[t.dataset, t.baseline]).pvalue
        for t in found
    }
    ordered = sorted(raw, key=raw.get)
    holm = np.maximum.accumulate([raw[test] * (size - rank) for rank, test in enumerate(ordered)])
    assert [found[test].p_value for test in ordered] == pytest.approx(holm.clip(max=1))


@pytest.mark.parametrize("seeds", [SEEDS - 1, SEEDS + 1])
def test_no_test_is_read_on_other_seeds_than_the_declared_ones(tmp_path, seeds):
    planted(tmp_path, seeds)
    with pytest.raises(InputError, match=f"has {seeds} seeds"):
        results(Evidence(tmp_path))


def test_verdicts_use_the_declared_level():
    declared = tomllib.loads((ROOT / "benchmarks/reference/primary.toml").read_text("utf-8"))
    assert declared["level"] == ALPHA
