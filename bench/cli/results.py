"""`report` and `ui`."""

import os
import sys
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from bench.cli.options import shared_options, to_request
from bench.cli.train import say_where
from bench.errors import unknown
from bench.tasks.catalogue import DEFAULT_BASELINE
from bench.terminal import say


@click.command()
@click.argument("others", metavar="[FOLDER]...", nargs=-1, type=click.Path(path_type=Path))
@shared_options("out", "baseline")
def report(others: tuple[Path, ...], **given: Any) -> int:
    """Rebuild every table, plot and the MLflow store from the records.

    The records of any FOLDERs, perhaps from other machines, are first merged into --out.
    """
    from bench.experiment.records import RecordStore
    from bench.workflow.folder import open_folder, require_records

    request = to_request(given)
    for path in others or (request.out,):
        require_records(path)
    # Without a choice, the folder keeps the baseline of its last command.
    chosen = given["baseline"] or (
        request.baseline if request.baseline != DEFAULT_BASELINE else None
    )
    with open_folder(request.out, chosen) as folder:
        for path in others:
            say(f"Records taken from {path}: {folder.store.merge(RecordStore(path))}.")
        present = {record.spec.encoding for record in folder.store.finals()}
        if request.baseline not in present | {DEFAULT_BASELINE}:
            raise unknown("baseline", request.baseline, sorted(present))
        contents = folder.publish()
        for board in contents.boards:
            click.echo(contents.leaderboard(board).text())
    say_where(request)
    return int(folder.tracker.error is not None)


@click.command()
@click.option(
    "--port", type=click.IntRange(1, 65535), default=5000, metavar="N", help="Default: 5000."
)
@shared_options("out")
def ui(port: int, **given: Any) -> int:
    """Serve MLflow's UI on loopback, with a link to each leaderboard."""
    from bench.workflow.viewing import viewing

    with viewing(to_request(given).out, port) as view:
        for name, link in view.links:
            click.echo(f"{name}\n  {link}")
        if view.links and sys.stdout.isatty() and _has_screen():
            webbrowser.open(view.links[0][1])
        with suppress(KeyboardInterrupt):
            return view.stay()
    return 0


def _has_screen() -> bool:
    return sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())
