"""The committed records, and paired comparisons between any two of their rows."""

import json
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from bench.analysis.ablation import AblationResult
from bench.analysis.comparison import Board, Row, difference, verdict
from bench.analysis.statistics import Estimate, holm
from bench.errors import InputError
from bench.experiment.records import RecordStore
from bench.report.contents import Contents
from bench.report.table import Table
from bench.tasks.catalogue import TASKS

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Place:
    """One task on one data set."""

    dataset: str
    task: str

    @property
    def metric(self) -> str:
        return TASKS[self.task].primary


@dataclass(frozen=True)
class Comparison:
    row: Row
    reference: Row
    metric: str

    @property
    def delta(self) -> Estimate:
        found = difference(self.row, self.reference, self.metric)
        assert found, "the two rows share no seed"
        return found


class Evidence:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.contents = Contents(RecordStore(folder))

    @cached_property
    def _boards(self) -> dict[tuple[Place, str], Board]:
        return {(Place(b.dataset, b.task), b.setup): b for b in self.contents.boards}

    def board(self, place: Place, setup: str = "quick") -> Board:
        if (place, setup) not in self._boards:
            raise InputError(
                f"{self.folder} has no runs of {place.dataset}, {place.task}, {setup}. "
                "Make them with `python -m benchmarks.reference make`."
            )
        return self._boards[place, setup]

    def row(self, place: Place, encoding: str, setup: str = "quick") -> Row | None:
        board = self._boards.get((place, setup))
        rows = board.rows if board else []
        return next((row for row in rows if row.encoding == encoding and row.finished), None)

    def required(self, place: Place, encoding: str, setup: str = "quick") -> Row:
        if not (row := self.row(place, encoding, setup)):
            raise InputError(
                f"{self.folder} has no run of {encoding} on {place.dataset}, {setup}. "
                "Make it with `python -m benchmarks.reference make`."
            )
        return row

    def study(self, name: str) -> AblationResult:
        """One that ran on a single data set and task."""
        for result in self.contents.ablations:
            if result.study["name"] == name:
                return result
        raise InputError(
            f"{self.folder} has no study {name}. Run `python -m benchmarks.reference make`."
        )

    def name(self, place: Place) -> str:
        return f"`{place.dataset}`" + " (synthetic)" * self.board(place).synthetic

    def output(self, file: str) -> str:
        """What one of the scripts in `benchmarks/` printed."""
        return (self.folder / "benchmarks" / file).read_text(encoding="utf-8")

    def output_lines(self, file: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.output(file).splitlines()]


def mean(row: Row, metric: str, seeds_of: Row | None = None) -> float:
    own = row.by_seed(metric)
    values = [own[seed][0] for seed in (seeds_of or row).by_seed(metric) if seed in own]
    return sum(values) / len(values)


def changes(family: Mapping[Key, Comparison]) -> dict[Key, str]:
    """Each as a percentage of its reference, with Holm's correction over the family."""
    deltas = [each.delta for each in family.values()]
    corrected = holm([delta.p_value for delta in deltas])
    texts = {}
    for (key, each), delta, p_value in zip(family.items(), deltas, corrected, strict=True):
        base = mean(each.reference, each.metric, seeds_of=each.row)
        texts[key] = f"{delta.mean / base:+.2%} ± {(delta.interval[1] - delta.mean) / base:.2%}"
        if (found := verdict(each.metric, delta, p_value)) != "unclear":
            texts[key] += f" **{found}**"
    return texts


def grid(columns: list[str], rows: list[list[str]]) -> str:
    return Table("", columns, rows).grid()
