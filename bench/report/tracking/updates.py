"""What a command owes MLflow, and what it may leave to `ui`."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from bench.analysis.tables import Tables
from bench.report.tracking.entries import (
    Entry,
    current_keys,
    kernel_entries,
    run_entries,
    run_ids_of,
    table_entries,
)
from bench.report.tracking.views import View, views_of
from bench.store.records import RequestRecord


@dataclass(frozen=True)
class Update:
    news: list[Entry]
    """The command waits for these."""
    backlog: list[Entry]
    """Older ones, which the store may lack. They are imported while there is time."""
    current_keys: set[tuple[str, str]]
    views: list[View]


def update_after_runs(
    tables: Tables, out: Path, requests: list[RequestRecord], new_records: Collection[str]
) -> Update:
    boards = dict.fromkeys(board for each in requests for board in tables.leaderboards_of(each))
    listings = [listing for request in requests for listing in request.listings]
    own = {run_id for listing in listings for run_id in run_ids_of(listing, tables.store)}
    results = list(run_entries(tables, only=own))
    new = [entry for entry in results if entry.key in new_records]
    old = [entry for entry in results if entry.key not in new_records]
    has_new_timings = any(finding.id in new_records for finding in tables.kernels)
    timings = kernel_entries(tables) if has_new_timings else ()
    return Update(
        [*table_entries(tables, boards, out), *new, *timings],
        old,
        current_keys(tables),
        views_of(tables),
    )


def update_of_everything(tables: Tables, out: Path) -> Update:
    """Leaderboards first, so that the UI is useful early in a long import."""
    shown = [*table_entries(tables, tables.leaderboards, out), *kernel_entries(tables)]
    return Update([], [*shown, *run_entries(tables)], current_keys(tables), views_of(tables))
