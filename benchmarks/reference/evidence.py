"""The committed records, by the names that the documentation's tables use."""

import json
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from bench.analysis.ablation import Ablation
from bench.analysis.comparison import Comparison, judge
from bench.analysis.leaderboard import Leaderboard, usual_metrics
from bench.analysis.rows import Row
from bench.analysis.tables import Tables
from bench.errors import InputError
from bench.report.table import Table, verdict_mark
from bench.store.setup import SetUp
from bench.store.store import Store
from benchmarks.reference.plan import PROTOCOL

Key = TypeVar("Key", bound=Hashable)

_MAKE = "Run `python -m benchmarks.reference make`."


@dataclass(frozen=True)
class DataTask:
    """One task on one data set."""

    dataset: str
    task: str

    @property
    def metric(self) -> str:
        return usual_metrics(self.task)[0].name

    @property
    def heading(self) -> str:
        return usual_metrics(self.task)[0].heading


def own_settings(setup: SetUp) -> dict[str, Any]:
    """Its departures from the profile, beyond those that all the reference results share."""
    return {key: value for key, value in setup.departures.items() if key not in PROTOCOL}


class Evidence:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tables = Tables(Store(folder))

    def _find(self, on: DataTask, settings: Mapping[str, Any], tuned: bool) -> Leaderboard | None:
        for board in self.tables.leaderboards:
            setup = board.setup
            is_here = DataTask(board.name.dataset, setup.task) == on and setup.profile == "quick"
            if is_here and bool(setup.trials) == tuned and own_settings(setup) == settings:
                return board
        return None

    def board(self, on: DataTask, tuned: bool = False) -> Leaderboard:
        board = self._find(on, {}, tuned)
        if not board:
            raise InputError(f"{self.folder} has no runs of {on.dataset}, {on.task}. {_MAKE}")
        return board

    def row(
        self, on: DataTask, name: str, settings: Mapping[str, Any] = {}, tuned: bool = False
    ) -> Row | None:
        board = self._find(on, settings, tuned)
        row = board.row(name) if board else None
        return row if row and row.finished else None

    def required(self, on: DataTask, name: str, tuned: bool = False) -> Row:
        row = self.row(on, name, tuned=tuned)
        if not row:
            raise InputError(f"{self.folder} has no run of {name} on {on.dataset}. {_MAKE}")
        return row

    def study(self, name: str) -> Ablation:
        """One that ran on a single data set and task."""
        for ablation in self.tables.ablations:
            if ablation.name == name:
                return ablation
        raise InputError(f"{self.folder} has no study {name}. {_MAKE}")

    def name(self, on: DataTask) -> str:
        return f"`{on.dataset}`" + " (synthetic)" * self.board(on).name.synthetic

    def output(self, file: str) -> str:
        """What one of the scripts in `benchmarks/` printed."""
        return (self.folder / "benchmarks" / file).read_text(encoding="utf-8")

    def output_lines(self, file: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.output(file).splitlines()]


def changes(family: Mapping[Key, Comparison | None]) -> dict[Key, str]:
    """Each as a percentage of its reference, with Holm's correction over the family."""
    texts = {}
    for key, comparison in judge(family).items():
        change, mark = comparison.change, verdict_mark(comparison.verdict)
        texts[key] = f"{change.mean:+.2%} ± {change.reach:.2%}" + (f" **{mark}**" if mark else "")
    return texts


def grid(columns: list[str], rows: list[list[str]]) -> str:
    return Table("", columns, rows).grid()
