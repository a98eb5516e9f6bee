"""Ablations and tuning as tables for people."""

from collections.abc import Iterator

from bench.records.setup import MetricInfo
from bench.results.leaderboard import Leaderboard
from bench.results.studies import Ablation, SearchResult, Tuning
from bench.tasks.metric import as_loss
from bench.views.leaderboards import FIRST_LOOK, mean_text, row_note
from bench.views.numbers import assignments, gain_text, interval, number
from bench.views.table import Table


def ablation_tables(ablation: Ablation) -> Iterator[Table]:
    first, study = ablation.first, ablation.study
    columns = ["encoding", "arm", first.primary.heading, "95% interval"]
    columns += [f"gain over {first.baseline}", f"gain over “{ablation.first_arm}”", "note"]
    rows = [
        _line(ablation, encoding, arm)
        for encoding in ablation.encodings
        for arm, board in ablation.arms.items()
        if board.row(encoding) and (board is first or (encoding, arm) in ablation.changed)
    ]
    seeds = max(len(row.finished) for row in first.rows)
    marks = f"Seeds: {seeds}. A gain is marked where it holds after Holm's correction."
    notes = [f"{study.name}: {study.description}".rstrip(": "), marks if seeds > 1 else FIRST_LOOK]
    yield Table(ablation.title, columns, rows, notes, keys=2).without_empty_columns()
    for metric in first.shown_metrics:
        if metric.name in study.published:
            yield _beside_published(ablation, metric)


def _line(ablation: Ablation, encoding: str, arm: str) -> list[str]:
    board = ablation.arms[arm]
    row, cell = board.row(encoding), board.cells.get(encoding)
    assert row
    change = ablation.against_first_arm.get((encoding, arm))
    return [
        encoding,
        arm,
        mean_text(cell),
        interval(cell.value if cell else None, ".4f"),
        gain_text(cell.gain, cell.verdict) if cell else "",
        gain_text(change.gain, change.verdict) if change else "",
        row_note(row),
    ]


def _beside_published(ablation: Ablation, metric: MetricInfo) -> Table:
    board, published = ablation.first, ablation.study.published
    prefix = f"{metric.name}_"
    ours = [name for name in board.metrics if name.startswith(prefix)]
    rows = []
    for name in ablation.encodings:
        quoted = _quoted(published[metric.name], name, board.baseline, metric.lower_is_better)
        measured = [_relative(board, name, column) for column in ours]
        rows.append([name, *measured, *(quoted or [""] * len(published["labels"]))])
    columns = ["encoding", *(column.removeprefix(prefix) for column in ours)]
    columns += [f"published: {label}" for label in published["labels"]]
    note = f"Gains over {board.baseline}, with 95% intervals. Published ones are of other data."
    return Table(f"{ablation.title}: {metric.heading} per label", columns, rows, [note])


def _quoted(
    published: dict[str, list[float]], name: str, baseline: str, lower_is_better: bool
) -> list[str]:
    if name not in published or baseline not in published:
        return []
    if name == baseline:
        return [f"{value:.4f}" for value in published[name]]
    pairs = zip(published[name], published[baseline], strict=True)
    return [f"{-as_loss(value / base - 1, lower_is_better):+.2%}" for value, base in pairs]


def _relative(board: Leaderboard, name: str, metric: str) -> str:
    cell = board.column(metric).get(name)
    return gain_text(cell.gain, cell.verdict) if cell and cell.gain else mean_text(cell)


def tuning_table(tuning: Tuning) -> Table:
    rows = []
    for name, search in tuning.searches.items():
        failed = sum(trial.status == "failed" for trial in search.trials)
        defaults = number(search.trials[0].validation)
        best = number(search.best.validation if search.best else None)
        counts = str(len(search.trials)), str(failed or "")
        rows.append([name, *counts, defaults, best, _winner(search)])
    columns = ["encoding", "trials", "failed", "defaults", "best", "winner"]
    note = f"Validation {tuning.metric.heading}. No trial reads test data."
    return Table(tuning.title, columns, rows, [note]).without_empty_columns()


def _winner(search: SearchResult) -> str:
    if not search.best:
        return f"none: {search.trials[0].reason}"
    return assignments(search.winning_parameters, ".3g", " ") or "the defaults"
