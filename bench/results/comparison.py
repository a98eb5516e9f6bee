"""A table's rows, paired differences between two, and verdicts for a family of those."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from bench.records.records import Listing, RequestRecord, RunRecord
from bench.records.store import Store
from bench.results.statistics import ALPHA, Estimate, estimate, holm
from bench.tasks.metric import as_loss, primary_metric


class Contribution(NamedTuple):
    """What one request put into one table: its listing, with the request itself."""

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
    def kind(self) -> str:
        """`rival`, `control` or `encoding`, of a row that has a finished run."""
        if self.is_rival:
            return "rival"
        return "control" if self.finished[0].is_control else "encoding"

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
        samples = self.by_seed(metric)
        is_paired = seeds_of and not (self.is_rival or seeds_of.is_rival)
        seeds = seeds_of.by_seed(metric) if seeds_of and is_paired else samples
        values = [samples[seed].value for seed in seeds if seed in samples]
        return sum(values) / len(values) if values else float("nan")


def rows_of(listings: Iterable[Listing], store: Store) -> list[Row]:
    """From one table's listings, oldest first. Other versions' results are never mixed in."""
    results: dict[str, list[RunRecord]] = {}
    for listing in listings:
        for method, run_ids in listing.rows.items():
            stored = [record for record in map(store.result, run_ids) if record]
            results.setdefault(method, []).extend(stored)
    rows = [_latest_version(method, stored) for method, stored in sorted(results.items()) if stored]
    # A rival that has nothing to say about this data is left out.
    return [row for row in rows if not (row.is_rival and row.records[0].status == "not applicable")]


def _latest_version(method: str, records: list[RunRecord]) -> Row:
    variant = records[-1].spec.variant
    current = (record for record in records if record.spec.variant == variant)
    # A seed that has failed on one kind of device may have finished on another.
    failed_first = sorted(current, key=lambda record: record.status != "failed")
    by_seed = {record.spec.seed: record for record in failed_first}
    shown = [by_seed[seed] for seed in sorted(by_seed)]
    return Row(method, shown, superseded=len({record.id for record in records}) - len(shown))


Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Comparison:
    """One row against another, on a metric or a slice."""

    row: Row
    reference: Row
    metric: str
    delta: Estimate
    p_value: float = math.nan
    """After Holm's correction."""
    verdict: str = "unclear"

    @property
    def reference_mean(self) -> float:
        return self.reference.mean(self.metric, seeds_of=self.row)

    @property
    def change(self) -> Estimate:
        """The difference as a share of the reference's value."""
        base = self.reference_mean or math.nan
        return replace(self.delta, mean=self.delta.mean / base, error=self.delta.error / abs(base))

    @property
    def gain(self) -> Estimate:
        """`change`, signed so that positive is better."""
        change = self.change
        is_lower_better = bool(lower_is_better(self.row, self.metric))
        return replace(change, mean=-as_loss(change.mean, is_lower_better))


def value_of(row: Row, metric: str) -> Estimate | None:
    samples = list(row.by_seed(metric).values())
    return _estimate(samples, seeded=not row.is_rival) if samples else None


def compare(row: Row, reference: Row, metric: str) -> Comparison | None:
    """Paired by seed and by user. A rival's one run pairs with every seed."""
    samples, other = row.by_seed(metric), reference.by_seed(metric)
    if not samples or not other:
        return None
    if row.is_rival:
        samples = dict.fromkeys(other, samples[0])
    elif reference.is_rival:
        other = dict.fromkeys(samples, other[0])
    differences = [_minus(samples[seed], other[seed]) for seed in samples if seed in other]
    if not differences:
        return None
    seeded = not (row.is_rival and reference.is_rival)
    return Comparison(row, reference, metric, _estimate(differences, seeded))


def judge(family: Mapping[Key, Comparison | None]) -> dict[Key, Comparison]:
    """Those that could be made, each with its verdict under Holm's correction over them all."""
    made = {key: comparison for key, comparison in family.items() if comparison}
    corrected = holm([comparison.delta.p_value for comparison in made.values()])
    return dict(zip(made, map(_with_verdict, made.values(), corrected), strict=True))


def judge_look(comparison: Comparison, look: int) -> Comparison:
    """With its verdict and interval as the `look`-th test of a question, at 1/look² of the level.

    The levels of any number of looks add up to under twice the first's. Half of that is for false
    wins, which so stay under `ALPHA`.
    """
    delta = replace(comparison.delta, alpha=ALPHA / look**2)
    return _with_verdict(replace(comparison, delta=delta), min(delta.p_value * look**2, 1.0))


def lower_is_better(row: Row, metric: str) -> bool | None:
    """None for a cost, or anything else that gets no verdict."""
    record = row.finished[0]
    if any(metric in run.slices for run in row.finished):
        return primary_metric(record.spec.task).lower_is_better
    return record.lower_is_better.get(metric)


def _with_verdict(comparison: Comparison, p_value: float) -> Comparison:
    direction = lower_is_better(comparison.row, comparison.metric)
    if direction is None:
        return comparison
    verdict = "unclear"
    if p_value < ALPHA:
        verdict = "better" if as_loss(comparison.delta.mean, direction) < 0 else "worse"
    return replace(comparison, p_value=p_value, verdict=verdict)


def _minus(a: Sample, b: Sample) -> Sample:
    if a.influence is None or b.influence is None:
        return Sample(a.value - b.value, None)
    return Sample(a.value - b.value, a.influence - b.influence)


def _estimate(samples: list[Sample], seeded: bool) -> Estimate:
    influences = [sample.influence for sample in samples if sample.influence is not None]
    values = np.array([sample.value for sample in samples], np.float64)
    return estimate(values, np.stack(influences) if influences else None, seeded)
