"""Made-up records, and the tables that they give."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.grouping import grouped
from bench.records.records import Listing, RequestRecord, RunRecord
from bench.records.setup import DataVersion, RunSpec, Settings, SetUp
from bench.records.store import Store
from bench.results.tables import Tables


class MemoryStore(Store):
    def __init__(self):
        super().__init__(Path("nowhere"), writes=False)


def made_up_record(method, seed, value, influence=None, data="f", code="s", rival=False, **fields):
    spec = RunSpec(data, "engagement", method, code, is_rival=rival, seed=seed)
    influence = np.zeros(200, np.float32) if influence is None else influence
    return RunRecord(
        spec,
        metrics={"ne": value},
        lower_is_better={"ne": True},
        influence={"ne": influence},
        **fields,
    )


def listing_of(
    records,
    dataset="d",
    origin="",
    arm="",
    trials=0,
    task="engagement",
    profile="quick",
    **settings,
):
    data = DataVersion(dataset, records[0].spec.fingerprint, origin=origin)
    usual = Settings.of_profile(profile)
    changed = replace(usual, **settings)
    setup = SetUp(data, task, profile, changed, trials=trials, profile_settings=usual)
    by_method = grouped(records, lambda record: record.spec.method)
    return Listing(setup, rows={m: [r.id for r in own] for m, own in by_method.items()}, arm=arm)


def add_table(store, records, **setup):
    """As one request would."""
    for record in records:
        store.add(record)
    store.add(RequestRecord([listing_of(records, **setup)]))
    return store


def board_of(records, baseline="rope"):
    (board,) = Tables(add_table(MemoryStore(), records), baseline).leaderboards
    return board


def finals_in(out):
    return [record for record in Store(Path(out)).results() if not record.spec.trial]


def trained_in(out):
    return [record for record in finals_in(out) if not record.spec.is_rival]
