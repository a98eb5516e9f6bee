"""Ablations and tuning as tables for people."""

from collections.abc import Iterator, Sequence

from bench.grouping import grouped
from bench.records.setup import MetricInfo
from bench.results.agreement import Agreement
from bench.results.leaderboard import Leaderboard
from bench.results.studies import Ablation, SearchResult, Tuning
from bench.tasks.metric import as_loss
from bench.views.leaderboards import FIRST_LOOK, mean_text, row_note
from bench.views.numbers import assignments, gain_text, interval, number
from bench.views.table import Table


def ablation_tables(ablation: Ablation) -> Iterator[Table]:
    """Yield a study's main table, and then a table for each metric that has published values."""
    first = ablation.first
    study = ablation.study
    columns = [
        "encoding",
        "arm",
        first.primary.heading,
        "95% interval",
        f"gain over {first.baseline}",
        f"gain over “{ablation.first_arm}”",
        "note",
    ]
    rows = [
        _arm_cells(ablation, encoding, arm)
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


def _arm_cells(ablation: Ablation, encoding: str, arm: str) -> list[str]:
    """Return the cells for one encoding in one arm, as a row of a study's main table."""
    board = ablation.arms[arm]
    row = board.row(encoding)
    assert row
    cell = board.cells.get(encoding)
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
    """Return a table of each encoding's gain on each label, beside the published gains."""
    board = ablation.first
    published = ablation.study.published
    prefix = f"{metric.name}_"
    label_metrics = [name for name in board.metrics if name.startswith(prefix)]
    rows = []
    for name in ablation.encodings:
        quoted = _published_cells(
            published[metric.name], name, board.baseline, metric.lower_is_better
        )
        if not quoted:
            quoted = [""] * len(published["labels"])
        measured = [_gain_or_score(board, name, column) for column in label_metrics]
        rows.append([name, *measured, *quoted])
    columns = ["encoding", *(column.removeprefix(prefix) for column in label_metrics)]
    columns += [f"published: {label}" for label in published["labels"]]
    note = f"Gains over {board.baseline}, with 95% intervals. Published ones are of other data."
    return Table(f"{ablation.title}: {metric.heading} per label", columns, rows, [note])


def _published_cells(
    published: dict[str, list[float]], name: str, baseline: str, lower_is_better: bool
) -> list[str]:
    """Return an encoding's published gain over the baseline on each label, as text.

    The baseline gets its own published values. The list is empty if either has no published values.
    """
    if name not in published or baseline not in published:
        return []
    if name == baseline:
        return [f"{value:.4f}" for value in published[name]]
    pairs = zip(published[name], published[baseline], strict=True)
    return [f"{-as_loss(value / base - 1, lower_is_better):+.2%}" for value, base in pairs]


def _gain_or_score(board: Leaderboard, name: str, metric: str) -> str:
    """Return a row's gain over the baseline as text, or its own score if it has no gain."""
    cell = board.column(metric).get(name)
    return gain_text(cell.gain, cell.verdict) if cell and cell.gain else mean_text(cell)


def agreement_tables(agreements: Sequence[Agreement]) -> Iterator[Table]:
    """Yield a table of the rank correlations between arms, for each study and task."""
    note = (
        "Spearman's correlation between the encodings' rankings in two arms. It is 1 for the "
        "same order, and near 0 for unrelated orders. Noise in the scores lowers it."
    )

    def title(agreement: Agreement) -> str:
        first = agreement.ablations[0]
        return f"Study {first.name}: rank correlations · {first.first.name.task}"

    for heading, of_study in grouped(agreements, title).items():
        rows = []
        for agreement in of_study:
            first, *others = agreement.ablations
            logs = f"all {len(others) + 1} logs" if others else first.first.name.dataset_title
            arms = f"{agreement.arm} and {agreement.other_arm}"
            rows.append([logs, arms, str(agreement.encodings), number(agreement.spearman, "+.2f")])
        yield Table(heading, ["log", "arms", "encodings", "correlation"], rows, [note], keys=2)


def tuning_table(tuning: Tuning) -> Table:
    """Return a table of each encoding's search, with its default and best validation scores."""
    rows = []
    for name, search in tuning.searches.items():
        failed = sum(trial.status == "failed" for trial in search.trials)
        defaults = number(search.trials[0].validation)
        best = number(search.best.validation if search.best else None)
        trials = str(len(search.trials))
        failures = str(failed) if failed else ""
        rows.append([name, trials, failures, defaults, best, _winner_text(search)])
    columns = ["encoding", "trials", "failed", "defaults", "best", "winner"]
    note = f"Validation {tuning.metric.heading}. No trial reads test data."
    return Table(tuning.title, columns, rows, [note]).without_empty_columns()


def _winner_text(search: SearchResult) -> str:
    """Return the best trial's parameters as text, or the reason why no trial succeeded."""
    if not search.best:
        return f"none: {search.trials[0].reason}"
    if not search.winning_parameters:
        return "the defaults"
    return assignments(search.winning_parameters, ".3g", " ")
