"""Tuning as a table for people."""

from bench.analysis.tuning import SearchResult, Tuning
from bench.report.table import Table, number


def tuning_table(tuning: Tuning) -> Table:
    rows = []
    for name, search in tuning.searches.items():
        failed = sum(trial.status == "failed" for trial in search.trials)
        defaults = number(search.trials[0].validation)
        best = number(search.best.validation if search.best else None)
        rows.append(
            [name, str(len(search.trials)), str(failed or ""), defaults, best, _winner(search)]
        )
    columns = ["encoding", "trials", "failed", "defaults", "best", "winner"]
    note = f"Validation {tuning.metric.heading}. No trial reads test data."
    return Table(tuning.title, columns, rows, [note]).without_empty_columns()


def _winner(search: SearchResult) -> str:
    if not search.best:
        return f"none: {search.trials[0].reason}"
    shown = (
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in search.winning_parameters.items()
    )
    return " ".join(shown) or "the defaults"
