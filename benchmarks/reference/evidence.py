"""The committed records, as the documentation's tables read them."""

import json
import re
from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

from bench.errors import InputError
from bench.results.comparison import Comparison, Row, compare, judge
from bench.results.leaderboard import Leaderboard, headrooms
from bench.results.overall import Overall
from bench.results.studies import Ablation
from bench.results.tables import Tables
from bench.views.numbers import gain_text, verdict_mark
from bench.views.table import Table
from benchmarks.reference.cases import Case

Key = TypeVar("Key", bound=Hashable)

MAKE = "Run `python -m benchmarks.reference make`."
RIVAL_COLUMN = "strongest rival"


class Evidence:
    """The tables of the reference results, with lookups that name any missing runs."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.folder = tables.store.folder.parent
        self.protocol = max(board.setup.protocol for board in self.tables.leaderboards)
        """The latest protocol that the folder has. Only its results are quoted."""

    def _find(self, case: Case) -> Leaderboard | None:
        boards = self.tables.leaderboards
        latest = (board for board in boards if board.setup.protocol == self.protocol)
        return next((board for board in latest if case.describes(board.setup)), None)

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
        rows = self.required(case, name), self.required(case, reference)
        return compare(*rows, metric or case.metric)

    def strongest_rival(self, case: Case) -> Row:
        """Return the rival with the best test score, which is the hardest one for the encodings."""
        return self.board(case).rivals[0]

    def headroom(self, case: Case) -> Comparison:
        (only,) = headrooms(self.board(case))  # a second must not pass unseen
        return only

    def rankings(self) -> list[Overall]:
        """Return the suite's ranking for each task. Raise `InputError` if one lacks a table."""
        if any(ranking.missing_logs for ranking in self.tables.overall):
            raise InputError(f"{self.folder} lacks some of the suite's tables. {MAKE}")
        return self.tables.overall

    def study(self, name: str, dataset: str) -> Ablation:
        """Return the results of a study on one data set, where it ran at one task."""
        for ablation in self.tables.ablations:
            if (ablation.name, ablation.first.setup.data.name) == (name, dataset):
                return ablation
        raise InputError(f"{self.folder} has no study {name} on {dataset}. {MAKE}")

    def name(self, case: Case) -> str:
        setup = self.board(case).setup
        notes = ["synthetic"] if setup.data.synthetic else []
        if case.profile == "paper":
            notes.append("`paper` size")
        return f"`{case.dataset}`" + (f" ({', '.join(notes)})" if notes else "")

    def labels(self, case: Case) -> list[str]:
        """Return the names of the labels that have an NE of their own. Next-item has none."""
        metrics = self.board(case).metrics
        return [metric.removeprefix("ne_") for metric in metrics if metric.startswith("ne_")]

    def value(self, case: Case, name: str) -> str:
        return f"{self.required(case, name).mean(case.metric):.4f}"

    def rival_cell(self, case: Case, metric: str = "") -> str:
        rival = self.strongest_rival(case)
        return f"{rival.mean(metric or case.metric):.4f} `{rival.method}`"

    def output(self, file: str) -> str:
        """Return what a script in `benchmarks/` printed, from the file that keeps it."""
        return (self.folder / "benchmarks" / file).read_text(encoding="utf-8")

    def printed(self, file: str, pattern: str) -> list[tuple[str, ...]]:
        """Return the groups of each match of the pattern in a script's output."""
        return [match.groups() for match in re.finditer(pattern, self.output(file))]

    def output_lines(self, file: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.output(file).splitlines()]


def marked(text: str, verdict: str) -> str:
    """Return the text, followed by the verdict in bold if that is `better` or `worse`."""
    mark = verdict_mark(verdict)
    return f"{text} **{mark}**" if mark else text


def gain_cell(comparison: Comparison) -> str:
    """Return a comparison's gain and verdict as a table's cell. A positive gain is better."""
    return marked(gain_text(comparison.gain), comparison.verdict)


def gains(family: Mapping[Key, Comparison | None]) -> dict[Key, str]:
    """Return each comparison as a table's cell, with Holm's correction over the family."""
    return {key: gain_cell(comparison) for key, comparison in judge(family).items()}


def quoted(*names: str) -> list[str]:
    return [f"`{name}`" for name in names]


def grid(columns: list[str], rows: list[list[str]]) -> str:
    return Table("", columns, rows).grid()
