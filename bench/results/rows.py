"""A table's rows: for each encoding or rival, the results of its latest version."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bench.records.records import Listing, RequestRecord, RunRecord
from bench.records.store import Store


class Asked(NamedTuple):
    """A listing, with the request that it is part of."""

    listing: Listing
    request: RequestRecord


class Sample(NamedTuple):
    """One seed's value, and its influences per bucket of users (None for a cost)."""

    value: float
    influence: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Row:
    method: str
    records: list[RunRecord]
    """One per seed, in order."""
    superseded: int = 0
    """How many runs of its other versions are left out."""

    @cached_property
    def finished(self) -> list[RunRecord]:
        return [record for record in self.records if record.status == "finished"]

    @property
    def is_rival(self) -> bool:
        return self.records[0].spec.is_rival

    @property
    def variant(self) -> str:
        return self.records[0].spec.variant

    @property
    def undertrained(self) -> bool:
        return any(record.undertrained for record in self.finished)

    def by_seed(self, metric: str) -> dict[int, Sample]:
        """For a metric or a slice, where it is defined."""
        samples = {}
        for record in self.finished:
            value = record.metrics.get(metric, record.slices.get(metric))
            if value is not None:
                samples[record.spec.seed] = Sample(value, record.influence.get(metric))
        return samples

    def mean(self, metric: str, seeds_of: "Row | None" = None) -> float:
        """Over its seeds, or over those that it shares with another row. NaN if there are none."""
        own = self.by_seed(metric)
        is_paired = seeds_of and not (self.is_rival or seeds_of.is_rival)
        seeds = seeds_of.by_seed(metric) if seeds_of and is_paired else own
        values = [own[seed].value for seed in seeds if seed in own]
        return sum(values) / len(values) if values else float("nan")


def rows_of(listings: Iterable[Listing], store: Store) -> list[Row]:
    """From one table's listings, oldest first. Other versions' results are never mixed in."""
    results: dict[str, list[RunRecord]] = {}
    for listing in listings:
        for method, run_ids in listing.rows.items():
            stored = [record for record in map(store.result, run_ids) if record]
            results.setdefault(method, []).extend(stored)
    rows = [_latest_version(method, own) for method, own in sorted(results.items()) if own]
    # A rival that has nothing to say about this data is left out.
    return [row for row in rows if not (row.is_rival and row.records[0].status == "not applicable")]


def _latest_version(method: str, records: list[RunRecord]) -> Row:
    variant = records[-1].spec.variant
    own = (record for record in records if record.spec.variant == variant)
    # A seed that has failed on one kind of device may have finished on another.
    failed_first = sorted(own, key=lambda record: record.status != "failed")
    by_seed = {record.spec.seed: record for record in failed_first}
    shown = [by_seed[seed] for seed in sorted(by_seed)]
    return Row(method, shown, superseded=len({record.id for record in records}) - len(shown))
