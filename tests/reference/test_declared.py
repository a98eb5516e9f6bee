"""The declared tests, on made-up records, against SciPy's paired t-test."""

import tomllib
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ttest_rel

from bench.defaults import PROFILES
from bench.errors import InputError
from bench.records.store import Store
from bench.results.statistics import ALPHA
from bench.results.tables import Tables
from benchmarks.reference import ROOT
from benchmarks.reference.cases import SEALED
from benchmarks.reference.declaration import SEEDS
from benchmarks.reference.declared import results
from benchmarks.reference.evidence import Evidence
from tests.made_up import add_table, made_up_record

ENCODINGS = ("rope", "gap-embedding", "siren-rope", "fade-rope-gap")


def planted(folder, seeds):
    """Each encoding is higher than the one before. Returns the values by table and encoding."""
    rng, store, values = np.random.default_rng(0), Store(folder), {}
    for case in SEALED:
        records = []
        for step, name in enumerate(ENCODINGS):
            scores = rng.normal(0.5 + 0.01 * step, 0.01, seeds)
            values[case.dataset, case.task, name] = scores
            for seed, value in enumerate(scores):
                record = replace(
                    made_up_record(name, seed, value, data=f"{case.dataset} {case.task}"),
                    metrics={case.metric: value},
                    lower_is_better={case.metric: case.task == "engagement"},
                    influence={},
                )
                records.append(record)
        setup = {"task": case.task, "profile": case.profile, "trials": case.trials}
        add_table(store, records, dataset=case.dataset, **setup)
    return values


def test_the_24_tests_are_corrected_together(tmp_path):
    values, found = planted(tmp_path, SEEDS), results(Evidence(Tables(Store(tmp_path))))
    raw = {
        t: ttest_rel(*(values[t.dataset, t.task, name] for name in (t.encoding, t.baseline))).pvalue
        for t in found
    }
    ordered = sorted(raw, key=raw.get)
    holm = np.maximum.accumulate([raw[test] * (24 - rank) for rank, test in enumerate(ordered)])
    assert [found[test].p_value for test in ordered] == pytest.approx(holm.clip(max=1))


@pytest.mark.parametrize("seeds", [SEEDS - 1, SEEDS + 1])
def test_no_test_is_read_on_other_seeds_than_the_declared_ones(tmp_path, seeds):
    planted(tmp_path, seeds)
    with pytest.raises(InputError, match=f"has {seeds} seeds"):
        results(Evidence(Tables(Store(tmp_path))))


def test_the_declaration_is_of_the_records_protocol_and_covers_each_sealed_table(
    reference_tables,
):
    declared = tomllib.loads((ROOT / "benchmarks/reference/sealed.toml").read_text("utf-8"))
    assert (declared["protocol"], declared["level"]) == (Evidence(reference_tables).protocol, ALPHA)
    suite = PROFILES["suite"]
    sealed = {task: [n for n in logs if n in suite.sealed] for task, logs in suite.tables.items()}
    assert declared["tables"] == sealed
    ranking = {"baseline": reference_tables.baseline, "trials": suite.trials, "seeds": suite.seeds}
    assert declared["overall"] == ranking
