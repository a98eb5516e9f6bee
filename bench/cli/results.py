"""`report`, `paper` and `ui`."""

import math
import os
import sys
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from bench.cli.options import shared_options, to_options
from bench.cli.output import Command, show
from bench.cli.train import say_where
from bench.errors import InputError
from bench.terminal import say
from bench.workflow.options import split_names

_IMPORT_SECONDS = 5.0


@click.command(cls=Command)
@click.argument("others", metavar="[FOLDER]...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--compare", metavar="A,B", help="Show two versions of a data set side by side.")
@click.option("--wait", is_flag=True, help="Wait until MLflow has every result.")
@shared_options("out", "baseline")
def report(others: tuple[Path, ...], compare: str | None, wait: bool, **given: Any) -> int:
    """Rebuild every table, plot and recipe from the records, and bring MLflow up to date.

    The records of any FOLDERs, perhaps from other machines, are first merged into --out.
    """
    from bench.report.files import pages, write_files
    from bench.report.leaderboard import leaderboard_table
    from bench.report.tracking.store import external_uri
    from bench.report.versions import version_tables
    from bench.store.store import Store
    from bench.workflow.folder import open_folder, require_records

    options = to_options(given)
    for path in others or (options.out,):
        require_records(path)
    # Without a choice, the folder keeps the baseline of its last command.
    with open_folder(options.out, options.baseline) as folder:
        for path in others:
            say(f"Records taken from {path}: {folder.store.merge(Store(path))}.")
        if options.baseline:
            folder.require_row(options.baseline)
        tables = folder.tables()
        if compare is None:
            shown = [leaderboard_table(b, tables.audit_of(b.setup)) for b in tables.leaderboards]
        else:
            shown = list(version_tables(tables.leaderboards, *_two_names(compare)))
            write_files(pages("versions", shown), options.out)
        # This is how another store than the folder's own is filled, so there it always waits.
        folder.tracker.backlog_seconds = math.inf if wait or external_uri() else _IMPORT_SECONDS
        folder.publish(everything=True)
        for table in shown:
            show(table.text())
    say_where(options.out)
    return int(folder.tracker.error is not None)


def _two_names(text: str) -> tuple[str, str]:
    first, _, second = (name.strip() for name in text.partition(","))
    if not first or not second:
        raise InputError("--compare takes two names, as in events.csv@2024-03-16,events.csv.")
    return first, second


@click.command(cls=Command)
@click.option(
    "--to",
    required=True,
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Where the files go.",
)
@click.option("--setup", metavar="NAME", help="Only the tables of this set-up.")
@click.option("--show", "shown", multiple=True, metavar="A,B", help="Columns, by their headings.")
@click.option("--figures", type=click.Choice(["pdf", "svg"]), default="pdf", help="Default: pdf.")
@shared_options("datasets", "encodings", "tasks", "out", "baseline")
def paper(to: Path, setup: str | None, shown: tuple[str, ...], figures: str, **given: Any) -> None:
    """Write leaderboards as LaTeX tables and vector figures. The output folder is only read.

    --encodings chooses the rows, rivals among them.
    """
    from bench.workflow.paper import write_for_paper

    for path in write_for_paper(to_options(given), setup, split_names(shown), figures, to):
        show(path)


@click.command(cls=Command)
@click.option(
    "--port", type=click.IntRange(1, 65535), default=5000, metavar="N", help="Default: 5000."
)
@shared_options("out")
def ui(port: int, **given: Any) -> int:
    """Serve MLflow's UI on loopback, with a link to each leaderboard."""
    from bench.workflow.viewing import viewing

    with viewing(to_options(given).out, port) as view:
        for name, link in view.links:
            show(f"{name}\n  {link}")
        if view.links and sys.stderr.isatty() and _has_screen():
            webbrowser.open(view.links[0][1])
        with suppress(KeyboardInterrupt):
            return view.stay()
    return 0


def _has_screen() -> bool:
    return sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())
