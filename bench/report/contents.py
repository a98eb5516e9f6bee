"""All that an output folder's records have to say, in the form that every output is made from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from bench.analysis.ablation import AblationResult, ablation_results
from bench.analysis.comparison import Board, boards
from bench.analysis.studies import StudyResult, studies
from bench.experiment.records import RecordStore
from bench.report.kernel_tables import KernelRow, kernel_rows
from bench.report.leaderboard import leaderboard_table, metric_title
from bench.report.table import Table, number
from bench.tasks.catalogue import DEFAULT_BASELINE


@dataclass
class Contents:
    store: RecordStore
    baseline: str = DEFAULT_BASELINE
    skipped: list[str] = field(default_factory=list)
    """Why some data sets or tasks were left out."""

    @cached_property
    def boards(self) -> list[Board]:
        return boards(self.store.finals(), self.baseline)

    @cached_property
    def studies(self) -> list[dict[str, StudyResult]]:
        return studies(self.store.trials())

    @cached_property
    def kernels(self) -> list[KernelRow]:
        return kernel_rows(self.store.findings("kernels"))

    @cached_property
    def audits(self) -> list[dict[str, Any]]:
        return [finding.content for finding in self.store.findings("audit")]

    @cached_property
    def ablations(self) -> list[AblationResult]:
        return list(ablation_results(self.store, self.baseline))

    @cached_property
    def probes(self) -> list[dict[str, Any]]:
        return [finding.content for finding in self.store.findings("probe")]

    def leaderboard(self, board: Board) -> Table:
        lines = [
            each["conclusion"] for each in self.audits if each["fingerprint"] == board.fingerprint
        ]
        return leaderboard_table(board, lines[-1] if lines else "")


def tuning_table(results: Mapping[str, StudyResult]) -> Table:
    first = next(iter(results.values()))
    spec = first.trials[0].spec
    rows = []
    for name, study in results.items():
        best, failed = study.best, sum(trial.status == "failed" for trial in study.trials)
        rows.append([
            name,
            str(len(study.trials)),
            str(failed or ""),
            number(study.trials[0].validation),
            number(best.validation if best else None),
            _winner(study),
        ])  # fmt: skip
    title = f"Tuning {spec.dataset}{' (synthetic)' * spec.synthetic} · {spec.task} · {spec.setup}"
    note = f"Validation {metric_title(first.metric)}. No trial reads test data."
    columns = ["encoding", "trials", "failed", "defaults", "best", "winner"]
    return Table(title, columns, rows, [note]).without_empty_columns()


def _winner(study: StudyResult) -> str:
    if not study.best:
        return f"none: {study.trials[0].reason}"
    chosen = study.best.spec.parameters.items()
    shown = (f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in chosen)
    return " ".join(shown) or "the defaults"
