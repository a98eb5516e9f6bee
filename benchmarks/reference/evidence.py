"""The committed records, as the documentation's tables read them."""

import json
import re
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from bench.errors import InputError
from bench.records.store import Store
from bench.results.comparison import Comparison, Row, compare, judge
from bench.results.leaderboard import Leaderboard, headrooms
from bench.results.render.table import Table, verdict_mark
from bench.results.studies import Ablation
from bench.results.tables import Tables
from benchmarks.reference import declaration
from benchmarks.reference.cases import Case

Key = TypeVar("Key", bound=Hashable)

MAKE = "Run `python -m benchmarks.reference make`."
RIVAL_COLUMN = "strongest rival"
HEADROOM_COLUMN = "time headroom"
NO_HEADROOM = "no rival has a clock"


class Evidence:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tables = Tables(Store(folder))

    def _find(self, case: Case) -> Leaderboard | None:
        boards = self.tables.leaderboards
        return next((board for board in boards if case.describes(board.setup)), None)

    def board(self, case: Case) -> Leaderboard:
        board = self._find(case)
        if not board:
            raise InputError(f"{self.folder} has no runs of {case.dataset}, {case.task}. {MAKE}")
        return board

    def row(self, case: Case, name: str) -> Row | None:
        board = self._find(case)
        row = board.row(name) if board else None
        return row if row and row.finished else None

    def required(self, case: Case, name: str) -> Row:
        row = self.row(case, name)
        if not row:
            raise InputError(f"{self.folder} has no run of {name} on {case.dataset}. {MAKE}")
        return row

    def compare(self, case: Case, name: str, reference: str, metric: str = "") -> Comparison | None:
        """None where either has not run."""
        row, other = self.row(case, name), self.row(case, reference)
        return compare(row, other, metric or case.metric) if row and other else None

    def strongest_rival(self, case: Case) -> Row:
        """The best on test data, which is the hardest choice for the encodings."""
        return self.board(case).rivals[0]

    def headroom(self, case: Case) -> Comparison | None:
        """None where no rival that applies reads the clock."""
        found = headrooms(self.board(case))
        if not found:
            return None
        (only,) = found  # a table has one cell for it, so a second must not pass unseen
        return only

    def study(self, name: str) -> Ablation:
        """One that ran on a single data set and task."""
        for ablation in self.tables.ablations:
            if ablation.name == name:
                return ablation
        raise InputError(f"{self.folder} has no study {name}. {MAKE}")

    def name(self, case: Case) -> str:
        board = self.board(case)
        backbone = dict(case.settings).get("backbone")
        name = f"`{case.dataset}`" + " (synthetic)" * board.name.synthetic
        if case.profile != declaration.PROFILE:
            name += f", `{case.profile}` size"
        return f"{name}, on `{backbone}`" if backbone else name

    def labels(self, case: Case) -> list[str]:
        """Those with an NE of their own; next-item has none."""
        metrics = self.board(case).metrics
        return [metric.removeprefix("ne_") for metric in metrics if metric.startswith("ne_")]

    def value(self, case: Case, name: str) -> str:
        row = self.row(case, name)
        return f"{row.mean(case.metric):.4f}" if row else ""

    def rival_cell(self, case: Case, metric: str = "") -> str:
        rival = self.strongest_rival(case)
        return f"{rival.mean(metric or case.metric):.4f} `{rival.method}`"

    def output(self, file: str) -> str:
        """What one of the scripts in `benchmarks/` printed."""
        return (self.folder / "benchmarks" / file).read_text(encoding="utf-8")

    def printed(self, file: str, pattern: str) -> list[tuple[str, ...]]:
        """The pattern's groups, for each line of that output that it fits."""
        return [match.groups() for match in re.finditer(pattern, self.output(file))]

    def output_lines(self, file: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.output(file).splitlines()]


def change_text(comparison: Comparison) -> str:
    """As a percentage of the reference, with the verdict if it has one."""
    change, mark = comparison.change, verdict_mark(comparison.verdict)
    return f"{change.mean:+.2%} ± {change.reach:.2%}" + (f" **{mark}**" if mark else "")


def changes(family: Mapping[Key, Comparison | None]) -> dict[Key, str]:
    """With Holm's correction over the family."""
    return {key: change_text(comparison) for key, comparison in judge(family).items()}


def quoted(*names: str) -> list[str]:
    return [f"`{name}`" for name in names]


def grid(columns: list[str], rows: list[list[str]]) -> str:
    return Table("", columns, rows).grid()
