"""From run records to leaderboards. Runs are pooled and compared only within one board."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from bench.analysis.statistics import ALPHA, Estimate, estimate, holm
from bench.experiment.records import RunRecord
from bench.tasks.catalogue import COSTS, DEFAULT_BASELINE, TASKS, as_loss

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Cell:
    """One encoding's result on one metric."""

    seeds: int
    value: Estimate
    delta: Estimate | None = None
    p_value: float = math.nan
    """After Holm's correction."""
    verdict: str = ""


@dataclass(frozen=True)
class Row:
    encoding: str
    records: list[RunRecord]

    @cached_property
    def finished(self) -> list[RunRecord]:
        done = (record for record in self.records if record.status == "finished")
        return sorted(done, key=lambda record: record.spec.seed)

    @property
    def trivial(self) -> bool:
        return self.records[0].spec.trivial

    @property
    def variant(self) -> str:
        return self.records[0].spec.variant

    @property
    def trials(self) -> int:
        return self.records[0].spec.trials

    @property
    def undertrained(self) -> bool:
        return any(record.undertrained for record in self.finished)

    def by_seed(self, metric: str) -> dict[int, tuple[float, np.ndarray | None]]:
        """The value and influences of a metric or a slice, where it is defined."""
        values = ((r, r.metrics.get(metric, r.slices.get(metric))) for r in self.finished)
        return {r.spec.seed: (v, r.influence.get(metric)) for r, v in values if v is not None}


class Board:
    """The runs of one data set, task and set-up."""

    def __init__(self, records: list[RunRecord], baseline: str = DEFAULT_BASELINE) -> None:
        spec = records[0].spec
        self.dataset, self.task, self.setup = spec.dataset, spec.task, spec.setup
        self.synthetic = spec.synthetic
        self.primary = TASKS[self.task].primary
        self.baseline = baseline
        self._cells: dict[str, dict[str, Cell]] = {}
        # Results from an earlier version of the data or of an encoding are never mixed in.
        same_data = _latest(records, lambda r: (r.spec.fingerprint, r.spec.protocol))
        self.fingerprint = same_data[0].spec.fingerprint
        rows = [
            Row(name, _latest(own, lambda r: (r.spec.variant, r.spec.trials)))
            for name, own in sorted(grouped(same_data, lambda r: r.spec.encoding).items())
        ]
        self.rows = sorted(rows, key=self._loss)
        self.superseded = len(records) - len(self.records)

    @property
    def title(self) -> str:
        return f"{self.dataset}{' (synthetic)' * self.synthetic} · {self.task} · {self.setup}"

    @property
    def records(self) -> list[RunRecord]:
        return [record for row in self.rows for record in row.records]

    @cached_property
    def finished(self) -> list[RunRecord]:
        return [record for row in self.rows for record in row.finished]

    @property
    def metrics(self) -> list[str]:
        found = dict.fromkeys(name for record in self.finished for name in record.metrics)
        return sorted(found, key=lambda name: name in COSTS)

    @property
    def slices(self) -> dict[str, int]:
        """Each slice's name, and its count of targets."""
        return self.finished[0].slice_targets if self.finished else {}

    def _loss(self, row: Row) -> float:
        values = [value for value, _ in row.by_seed(self.primary).values()]
        return as_loss(self.primary, float(np.mean(values))) if values else math.inf

    def column(self, metric: str) -> dict[str, Cell]:
        """Each encoding's cell for a metric or a slice."""
        if metric not in self._cells:
            self._cells[metric] = self._compare(metric)
        return self._cells[metric]

    def _compare(self, metric: str) -> dict[str, Cell]:
        rows = [row for row in self.rows if row.by_seed(metric)]
        reference = next((row for row in rows if row.encoding == self.baseline), None)
        cells = {}
        for row in rows:
            own = row.by_seed(metric)
            cell = Cell(len(own), _estimate(list(own.values()), seeded=not row.trivial))
            if row is reference:
                cell = replace(cell, verdict="baseline")
            elif reference:
                cell = replace(cell, delta=difference(row, reference, metric), verdict="unclear")
            cells[row.encoding] = cell
        if metric in COSTS or metric == "oracle_ne":
            return cells

        direction = metric if metric not in self.slices else self.primary
        for trivial in (False, True):  # trivial baselines do not add to the encodings' correction
            cells |= judge(
                {r.encoding: cells[r.encoding] for r in rows if r.trivial == trivial}, direction
            )
        return cells

    @property
    def detectable(self) -> float | None:
        """The smallest difference in the primary metric that the typical row would reveal."""
        cells = self.column(self.primary)
        deltas = (
            cells[r.encoding].delta for r in self.rows if r.encoding in cells and not r.trivial
        )
        tested = [delta for delta in deltas if delta and delta.error > 0]
        return float(np.median([d.detectable(len(tested)) for d in tested])) if tested else None


@dataclass(frozen=True)
class Standing:
    """One encoding across the data sets of a task and set-up."""

    encoding: str
    mean_rank: float
    wins: int
    losses: int


def judge(family: dict[Key, Cell], metric: str) -> dict[Key, Cell]:
    """The cells, with a corrected p and a verdict for each that has a difference."""
    deltas = {key: cell.delta for key, cell in family.items() if cell.delta}
    judged = dict(family)
    for key, p_value in zip(deltas, holm([each.p_value for each in deltas.values()]), strict=True):
        found = verdict(metric, deltas[key], p_value)
        judged[key] = replace(family[key], p_value=p_value, verdict=found)
    return judged


def verdict(metric: str, delta: Estimate, corrected_p: float) -> str:
    if corrected_p < ALPHA:
        return "better" if as_loss(metric, delta.mean) < 0 else "worse"
    return "unclear"


def boards(records: Iterable[RunRecord], baseline: str = DEFAULT_BASELINE) -> list[Board]:
    groups = grouped(records, lambda r: (r.spec.dataset, r.spec.task, r.spec.setup))
    return [Board(groups[key], baseline) for key in sorted(groups)]


def standings(group: list[Board]) -> list[Standing]:
    """Ranks are among the encodings that finished on every board, so that they are comparable."""
    columns = [board.column(board.primary) for board in group]
    names = [name for name in columns[0] if all(name in column for column in columns)]
    if not names:
        return []
    losses = np.array(
        [[as_loss(group[0].primary, c[n].value.mean) for n in names] for c in columns]
    )
    ahead = (losses[:, None] < losses[..., None]).sum(2)
    ranks = ahead + ((losses[:, None] == losses[..., None]).sum(2) + 1) / 2
    table = []
    for name, rank in zip(names, ranks.mean(axis=0), strict=True):
        verdicts = [column[name].verdict for column in columns]
        table.append(Standing(name, float(rank), verdicts.count("better"), verdicts.count("worse")))
    return sorted(table, key=lambda standing: standing.mean_rank)


Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _latest(records: list[RunRecord], version: Callable[[RunRecord], Hashable]) -> list[RunRecord]:
    newest = version(max(records, key=lambda record: record.requested))
    return [record for record in records if version(record) == newest]


Sample = tuple[float, np.ndarray | None]


def _estimate(samples: list[Sample], seeded: bool) -> Estimate:
    influences = [influence for _, influence in samples if influence is not None]
    values = np.array([value for value, _ in samples], np.float64)
    return estimate(values, np.stack(influences) if influences else None, seeded)


def difference(row: Row, reference: Row, metric: str) -> Estimate | None:
    """Paired by seed and by user. A trivial baseline's one run pairs with every seed."""
    own, other = row.by_seed(metric), reference.by_seed(metric)
    if row.trivial:
        own = dict.fromkeys(other, own[0])
    elif reference.trivial:
        other = dict.fromkeys(own, other[0])
    pairs = [(own[seed], other[seed]) for seed in own if seed in other]
    samples: list[Sample] = [
        (a - b, None if x is None or y is None else x - y) for (a, x), (b, y) in pairs
    ]
    return _estimate(samples, not (row.trivial and reference.trivial)) if samples else None
