import numpy as np
import pytest
from scipy import stats

import bench
from bench.records.records import RequestRecord
from bench.results.tables import Tables
from bench.sweep.studies import study_from
from tests.made_up import MemoryStore, listing_of, made_up_record

NAMES, ARMS = ["rope", "a", "b", "c", "d"], ["strong", "plain"]


def rank_correlations(values, without=None):
    """The study `backbone` with these planted scores, as `[logs, arms, encodings]`."""
    store = MemoryStore()
    for log, of_log in enumerate(values):
        listings = []
        for arm, of_arm in zip(ARMS, of_log, strict=True):
            pairs = zip(NAMES, of_arm, strict=True)
            pairs = [(name, value) for name, value in pairs if (log, arm, name) != without]
            records = [made_up_record(n, 0, v, data=f"log{log}", code=arm) for n, v in pairs]
            store.take(records)
            listings.append(listing_of(records, f"log{log}", arm=arm, backbone=arm))
        store.add(RequestRecord(listings, study_from("backbone").about))
    return bench.Results(Tables(store)).rank_correlations()


def test_rank_correlations_are_spearmans_on_each_log_and_over_logs():
    values = np.random.default_rng(0).uniform(0.5, 1, (2, len(ARMS), len(NAMES)))
    found = rank_correlations(values)
    expected = [stats.spearmanr(*pair).statistic for pair in (*values, values.prod(axis=0))]
    assert found.spearman.tolist() == pytest.approx(expected)
    assert found.logs.tolist() == [1, 1, 2] and set(found.encodings) == {5}


def test_one_wild_log_among_many_does_not_decide_the_correlation():
    values = np.tile([0.80, 0.81, 0.82, 0.83, 0.84], (8, len(ARMS), 1))
    values[0, 1] = [0.9, 0.7, 0.5, 0.3, 0.1]
    assert stats.spearmanr(*values.prod(axis=0)).statistic == pytest.approx(-1)
    assert rank_correlations(values).query("logs == 8").spearman.tolist() == pytest.approx([1])


@pytest.mark.parametrize(("name", "left"), [("a", 4), ("rope", 0)])
def test_an_encoding_or_a_baseline_that_lacks_a_log_is_not_correlated(name, left):
    values = np.random.default_rng(0).uniform(0.5, 1, (2, len(ARMS), len(NAMES)))
    found = rank_correlations(values, without=(1, "plain", name))
    assert found.encodings.tolist() == [5, left, left]
    assert found.spearman.notna().tolist() == [True, bool(left), bool(left)]
