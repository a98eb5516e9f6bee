"""Leaderboards as tables for people, and as rows for programs."""

import math
from collections.abc import Iterator
from typing import Any

from bench.analysis.comparison import Board, Cell, Row, grouped, standings
from bench.analysis.statistics import Estimate
from bench.report.table import Table, number
from bench.tasks.catalogue import TASKS, lower_is_better

RUNS_COLUMNS = ("run_id", "dataset", "task", "setup", "encoding", "seed", "metric", "value")
LEADERBOARD_COLUMNS = (
    *("dataset", "task", "setup", "encoding", "metric", "seeds", "mean", "ci_low", "ci_high"),
    *(
        "delta",
        "delta_low",
        "delta_high",
        "p_value",
        "verdict",
        "trials",
        "undertrained",
        "synthetic",
    ),
)
_TITLES = {"ne": "NE", "auc": "AUC", "ndcg_at_10": "NDCG@10", "hr_at_10": "HR@10", "mrr": "MRR"}


def metric_name(metric: str) -> str:
    return _TITLES[metric]


def metric_title(metric: str) -> str:
    return f"{_TITLES[metric]} {'↓' if lower_is_better(metric) else '↑'}"


def run_rows(board: Board) -> Iterator[dict[str, Any]]:
    for row in sorted(board.rows, key=lambda row: row.encoding):
        for record in row.finished:
            for metric, value in record.metrics.items():
                yield vars(record.spec) | {
                    "run_id": record.run_id,
                    "metric": metric,
                    "value": value,
                }


def leaderboard_rows(board: Board, metrics: list[str]) -> Iterator[dict[str, Any]]:
    for metric in metrics:
        for row in (row for row in board.rows if row.finished):
            cell = board.column(metric).get(row.encoding, Cell(0, Estimate(math.nan)))
            delta = cell.delta or Estimate(math.nan)
            values = (
                *(board.dataset, board.task, board.setup, row.encoding, metric, cell.seeds),
                *(cell.value.mean, *cell.value.interval, delta.mean, *delta.interval),
                *(cell.p_value, cell.verdict, row.trials, row.undertrained, board.synthetic),
            )
            yield dict(zip(LEADERBOARD_COLUMNS, values, strict=True))


def leaderboard_table(board: Board, audit_line: str = "") -> Table:
    primary, *others = TASKS[board.task].metrics
    columns = [
        *("encoding", metric_title(primary), "95% interval", f"Δ {board.baseline}", "Δ interval"),
        *("p", "verdict", *map(metric_title, others), "parameters", "targets/s", "seeds"),
        *("trials", "note"),
    ]
    tuned = any(row.trials for row in board.rows)
    several_seeds = any(len(row.finished) > 1 for row in board.rows)
    rows = []
    for row in board.rows:
        cell = board.column(primary).get(row.encoding)
        delta, p_value = (cell.delta, cell.p_value) if cell else (None, math.nan)
        rows.append([
            row.encoding,
            number(cell.value.mean) if cell else "undefined" if row.finished else "",
            interval(cell.value if cell and several_seeds else None, ".4f"),
            number(delta.mean if delta else None, "+.4f"),
            interval(delta, "+.4f"),
            "<0.001" if p_value < 0.001 else number(p_value, ".3f"),
            cell.verdict if cell else "",
            *(_mean(board, row, metric, ".4f") for metric in others),
            _mean(board, row, "encoding_parameters", ",.0f"),
            _mean(board, row, "train_targets_per_s", ",.0f"),
            str(len(row.finished)) if row.finished and not row.trivial else "",
            str(row.trials) if tuned and not row.trivial else "",
            row_note(row),
        ])  # fmt: skip
    return Table(board.title, columns, rows, _notes(board, audit_line)).without_empty_columns()


def interval(estimate: Estimate | None, style: str) -> str:
    if not estimate or math.isnan(estimate.error):
        return ""
    return "[{}, {}]".format(*(number(end, style) for end in estimate.interval))


def _mean(board: Board, row: Row, metric: str, style: str) -> str:
    cell = board.column(metric).get(row.encoding)
    return number(cell.value.mean if cell else None, style)


def row_note(row: Row) -> str:
    failures = sum(record.status == "failed" for record in row.records)
    notes = {
        "trivial": row.trivial,
        "undertrained": row.undertrained,
        f"{failures} failed": failures,
        "not applicable": any(record.status == "not applicable" for record in row.records),
    }
    return ", ".join(note for note, holds in notes.items() if holds)


def _notes(board: Board, audit_line: str) -> list[str]:
    notes = list(board.finished[0].notes) if board.finished else []
    trained = [row for row in board.rows if row.finished and not row.trivial]
    if any(len(row.finished) == 1 for row in trained):
        notes.append(
            "One seed is a first look: it gives no interval and no verdict. Use --seeds 5."
        )
    if len({len(row.finished) for row in trained}) > 1:
        notes.append("Rows differ in their seeds. A difference uses the seeds that both rows have.")
    if board.detectable is not None:
        notes.append(
            f"The smallest difference in {_TITLES[board.primary]} that this table could detect "
            f"is about {board.detectable:.4f}, for its median row."
        )
    if oracle := next(iter(board.column("oracle_ne").values()), None):
        notes.append(f"The true probabilities give NE {oracle.value.mean:.4f} (oracle_ne).")
    if len({row.trials for row in trained}) > 1:
        notes.append("Tuning budgets differ. Run `tune` on every encoding for a fair comparison.")
    if any(row.undertrained for row in trained):
        notes.append("undertrained: it met the epoch limit while improving. Raise --set epochs.")
    reasons = ((r.spec.encoding, r.status, r.reason) for r in board.records if r.reason)
    notes += [
        f"{name}, {status}: {why.rstrip('.')}." for name, status, why in dict.fromkeys(reasons)
    ]
    if board.superseded:
        notes.append(
            f"Runs left out, from other versions of data, code or tuning: {board.superseded}."
        )
    return notes + ([f"Time audit: {audit_line}"] if audit_line else [])


def slices_table(board: Board) -> Table:
    """The baseline's own value per slice, and every other row's difference from it."""

    def show(cell: Cell | None) -> str:
        if not cell or not cell.delta:
            return number(cell.value.mean if cell else None)
        return f"{cell.delta.mean:+.4f}" + (f" {cell.verdict}" if cell.verdict != "unclear" else "")

    rows = [["targets", *(f"{count:,}" for count in board.slices.values())]]
    for row in sorted(board.rows, key=lambda row: row.encoding != board.baseline):
        if row.finished:
            rows.append(
                [row.encoding, *(show(board.column(s).get(row.encoding)) for s in board.slices)]
            )
    note = (
        f"{_TITLES[board.primary]} by the user's earlier events (history) and by the time since "
        f"the previous one (gap). Signed values are differences from {board.baseline}."
    )
    return Table(f"Slices of {board.title}", ["encoding", *board.slices], rows, [note])


def summary_tables(boards: list[Board]) -> Iterator[Table]:
    """Mean rank, wins and losses across data sets. Synthetic data is never mixed with real."""
    for (task, setup, synthetic), group in grouped(
        boards, lambda b: (b.task, b.setup, b.synthetic)
    ).items():
        if len(group) > 1 and (table := standings(group)):
            rows = [[s.encoding, f"{s.mean_rank:.1f}", str(s.wins), str(s.losses)] for s in table]
            note = (
                f"Over {', '.join(board.dataset for board in group)}, among the encodings that "
                f"finished on each. Wins and losses are verdicts against {group[0].baseline}."
            )
            title = f"Across {'synthetic ' * synthetic}data sets · {task} · {setup}"
            yield Table(title, ["encoding", "mean rank", "wins", "losses"], rows, [note])
