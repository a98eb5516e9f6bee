"""Made-up records, and the tables that they give."""

from pathlib import Path

import numpy as np

from bench.analysis.tables import Tables
from bench.grouping import grouped
from bench.store.records import Listing, RequestRecord, RunRecord
from bench.store.settings import Settings
from bench.store.setup import DataVersion, SetUp
from bench.store.spec import RunSpec
from bench.store.store import Store


class MemoryStore(Store):
    def __init__(self):
        super().__init__(Path("nowhere"))

    def add(self, record):
        self._remember(record)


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


def listing_of(records, dataset="d", origin="", arm="", trials=0, **settings):
    data = DataVersion(dataset, records[0].spec.fingerprint, origin=origin)
    setup = SetUp(data, "engagement", "quick", Settings(**dict(QUICK, **settings)), trials=trials)
    by_method = grouped(records, lambda record: record.spec.method)
    return Listing(setup, rows={m: [r.id for r in own] for m, own in by_method.items()}, arm=arm)


QUICK = vars(Settings.of_profile("quick"))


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
