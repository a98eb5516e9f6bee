"""An ablation's results: compared with the baseline in each arm, and with the first arm."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bench.analysis.comparison import Board, Cell, boards, difference, grouped, judge
from bench.analysis.statistics import Estimate
from bench.experiment.records import Finding, RecordStore, RunRecord


@dataclass(frozen=True)
class AblationResult:
    """One study on one data set and task."""

    study: dict[str, Any]
    arms: dict[str, Board]

    @property
    def first(self) -> Board:
        return next(iter(self.arms.values()))

    @property
    def title(self) -> str:
        return f"Study {self.study['name']}: {self.first.title}"

    @property
    def encodings(self) -> list[str]:
        """In the study's order."""
        present = dict.fromkeys(
            r.encoding for b in self.arms.values() for r in b.rows if not r.trivial
        )
        return [
            name for name in dict.fromkeys([*self.study["encodings"], *present]) if name in present
        ]

    def against_first_arm(self) -> dict[tuple[str, str], Cell]:
        """Per encoding and later arm, with Holm's correction over them all.

        An arm that does not concern an encoding has an earlier arm's very runs, and is left out.
        """
        metric, reference = self.first.primary, {row.encoding: row for row in self.first.rows}
        cells, seen = {}, {row.variant for row in self.first.rows}
        for arm, board in list(self.arms.items())[1:]:
            for row in board.rows:
                other = reference.get(row.encoding)
                if row.trivial or not other or row.variant in seen:
                    continue
                seen.add(row.variant)
                cell = board.column(metric).get(row.encoding, Cell(0, Estimate(float("nan"))))
                cells[row.encoding, arm] = Cell(
                    cell.seeds, cell.value, difference(row, other, metric)
                )
        return judge(cells, metric)


def ablation_results(store: RecordStore, baseline: str) -> Iterator[AblationResult]:
    for finding in store.findings("ablation"):
        arms = [
            (arm, board)
            for arm in finding.content["arms"]
            for board in _boards(finding, arm, store, baseline)
        ]
        for own in grouped(arms, lambda pair: (pair[1].dataset, pair[1].task)).values():
            yield AblationResult(finding.content, dict(own))


def _boards(finding: Finding, arm: str, store: RecordStore, baseline: str) -> list[Board]:
    records = map(store.get, finding.content["arms"][arm])
    return boards((each for each in records if isinstance(each, RunRecord)), baseline)
