"""Paired differences between two rows, and verdicts for a family of them."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from bench.results.rows import Row, Sample
from bench.results.statistics import ALPHA, Estimate, estimate, holm
from bench.tasks.metric import as_loss, primary_metric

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


def value_of(row: Row, metric: str) -> Estimate | None:
    samples = list(row.by_seed(metric).values())
    return _estimate(samples, seeded=not row.is_rival) if samples else None


def compare(row: Row, reference: Row, metric: str) -> Comparison | None:
    """Paired by seed and by user. A rival's one run pairs with every seed."""
    own, other = row.by_seed(metric), reference.by_seed(metric)
    if not own or not other:
        return None
    if row.is_rival:
        own = dict.fromkeys(other, own[0])
    elif reference.is_rival:
        other = dict.fromkeys(own, other[0])
    differences = [_minus(own[seed], other[seed]) for seed in own if seed in other]
    if not differences:
        return None
    seeded = not (row.is_rival and reference.is_rival)
    return Comparison(row, reference, metric, _estimate(differences, seeded))


def judge(family: Mapping[Key, Comparison | None]) -> dict[Key, Comparison]:
    """Those that could be made, each with its verdict under Holm's correction over them all."""
    made = {key: comparison for key, comparison in family.items() if comparison}
    corrected = holm([comparison.delta.p_value for comparison in made.values()])
    return {
        key: _with_verdict(comparison, p_value)
        for (key, comparison), p_value in zip(made.items(), corrected, strict=True)
    }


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
    if any(metric in each.slices for each in row.finished):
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
