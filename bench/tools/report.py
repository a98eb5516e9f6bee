"""`report`: merging folders, and building every view again from the records."""

import math
from collections.abc import Sequence
from pathlib import Path

from bench.records.folder import require_records
from bench.records.store import Store
from bench.results.reader import Results
from bench.sweep.options import Options
from bench.terminal import say
from bench.tools.sweeps import Outcome, Show
from bench.views.files import formatted_leaderboards, pages, write_files
from bench.views.leaderboards import version_tables
from bench.views.publisher import publishing
from bench.views.table import Table
from bench.views.tracking.store import external_uri

_IMPORT_SECONDS = 5.0
"""How long `report` imports older results into MLflow, unless it is told to wait for all."""


def rebuild(
    options: Options,
    others: Sequence[Path],
    versions: Sequence[str],
    wait: bool,
    pack: bool,
    show: Show,
) -> Outcome:
    """Merge `others` into the output folder, publish everything, and show the leaderboards.

    With two `versions` of a data set, those are shown side by side instead. With `pack`, the
    records are moved into a few compressed files.
    """
    for path in others or [options.out]:
        require_records(path)
    with publishing(options.out, options.baseline) as publisher:
        folder = publisher.folder
        for path in others:
            say(f"Records taken from {path}: {folder.store.merge(Store(path))}.")
        if options.baseline:
            folder.require_row(options.baseline)
        tables = publisher.tables()
        shown: list[Table] = [table for _, table in formatted_leaderboards(tables)]
        if versions:
            shown = list(version_tables(tables.leaderboards, *versions))
            write_files(pages("versions", shown), options.out)
        if pack:
            say(f"The records are packed into {len(folder.store.pack())} files.")
        # Only `report` fills an external MLflow store, so with such a store it always waits.
        publisher.tracker.backlog_seconds = math.inf if wait or external_uri() else _IMPORT_SECONDS
        publisher.publish(everything=True)
        for table in shown:
            show(table.text())
    failures = ["MLflow was not updated."] if publisher.tracker.error else []
    return Outcome(Results(tables).leaderboard(), failures)
