"""`run`, `tune` and `kernels`."""

import shlex
from typing import TYPE_CHECKING, Any

import click

from bench.cli.options import EVERY_COMMAND, shared_options, to_request
from bench.terminal import duration, say
from bench.workflow.request import DEFAULT_OUT, Request, split_names

if TYPE_CHECKING:
    from bench.experiment.records import RunRecord
    from bench.workflow.selection import Selection

DEFAULT_TRIALS = 20

_GRID = ("datasets", "encodings", "tasks", "trials", "baseline", *EVERY_COMMAND)
_dry_run = click.option("--dry-run", is_flag=True, help="List the runs and estimate the time.")


@click.command()
@click.option("--all", "everything", is_flag=True, help="The whole profile, then the kernel table.")
@_dry_run
@shared_options(*_GRID)
def run(everything: bool, dry_run: bool, **given: Any) -> int:
    """Train and test encodings, and write the leaderboards.

    A list that is left out is the profile's. Finished runs are skipped, and the winners of an
    earlier `tune` into the same folder are used.
    """
    from bench.workflow.selection import Selection

    selection = Selection(to_request(given, everything))
    return (_forecast if dry_run else _sweep)(selection, selection.trials, True)


@click.command()
@click.option("--all", "everything", is_flag=True, help="The whole profile.")
@_dry_run
@shared_options(*_GRID)
def tune(everything: bool, dry_run: bool, **given: Any) -> int:
    """Tune each encoding on validation data, with equal budgets."""
    from bench.workflow.selection import Selection

    selection = Selection(to_request(given, everything))
    if selection.request.trials == 0:
        raise click.BadParameter("tune needs 1 or more.", param_hint="--trials")
    return (_forecast if dry_run else _sweep)(selection, selection.trials or DEFAULT_TRIALS, False)


def _sweep(selection: "Selection", trials: int, finals: bool) -> int:
    from bench.experiment.kernels.plan import TABLES
    from bench.report.contents import tuning_table
    from bench.workflow.folder import open_folder
    from bench.workflow.sweep import boards_of, make_executor, sweep
    from bench.workflow.timing import time_kernels

    request, kernel_failures = selection.request, []
    executor = make_executor(selection)
    with open_folder(request.out, request.baseline) as folder:
        records = sweep(selection, executor, folder, trials, finals)
        if finals and request.everything:
            folder.publish(with_page=False)
            folder.tracker.wait()  # timings need a quiet machine
            short = request.profile == "quick"
            finding = time_kernels(selection, folder.store, TABLES, short, reuse=True)
            kernel_failures = finding.content["failures"]
        contents = folder.publish()
        own_studies = {record.spec.study for record in records}
        for results in contents.studies:
            if any(each.trials[0].spec.study in own_studies for each in results.values()):
                click.echo(tuning_table(results).text())
        for board in boards_of(contents, records):
            click.echo(contents.leaderboard(board).text())
        for reason in selection.skipped.values():
            click.echo(f"Skipped: {reason}")
        failed = say_failures(records)
    say_where(request)
    return int(failed or bool(kernel_failures))


def say_failures(records: "list[RunRecord]") -> bool:
    from bench.workflow.sweep import failures_in

    failures = failures_in(records)
    for record in failures:
        say(f"Failed: {record.spec.title}: {record.reason} (runs/{record.run_id}.json)")
    return bool(failures)


def _forecast(selection: "Selection", trials: int, finals: bool) -> int:
    from bench.workflow.estimate import forecast
    from bench.workflow.sweep import local_jobs

    ahead, jobs = forecast(selection, trials, finals), local_jobs(selection)
    for line in (*ahead.titles, *(f"Skipped: {reason}" for reason in selection.skipped.values())):
        click.echo(line)
    click.echo(
        f"{len(ahead.titles)} runs to do, {ahead.finished} already finished. "
        f"About {duration(ahead.seconds / jobs)} with {jobs} job(s) on this machine."
    )
    return 0


@click.command()
@click.option("--only", multiple=True, metavar="TABLE", help="rotation, attention or step.")
@click.option("--short", is_flag=True, help="The few quick timings that `run --all` takes.")
@click.option(
    "--rounds", type=click.IntRange(min=1), metavar="N", help="Time each at least N times."
)
@shared_options("encodings", "tasks", "out", "device", "plugin", "set")
def kernels(only: tuple[str, ...], short: bool, rounds: int | None, **given: Any) -> int:
    """Time the rotation, an attention layer and a whole step.

    `--set precision=bfloat16` and `--set threads=N` apply.
    """
    from bench.experiment.kernels.plan import TABLES
    from bench.report.kernel_tables import kernel_rows, kernel_tables
    from bench.workflow.folder import open_folder
    from bench.workflow.selection import Selection
    from bench.workflow.timing import time_kernels

    selection = Selection(to_request(given))
    with open_folder(selection.request.out) as folder:
        finding = time_kernels(
            selection, folder.store, split_names(only) or TABLES, short, reuse=False, rounds=rounds
        )
        folder.publish()
        for table in kernel_tables(kernel_rows([finding])):
            click.echo(table.text())
    say_where(selection.request)
    return int(bool(finding.content["failures"]))


def say_where(request: Request) -> None:
    out = "" if request.out.as_posix() == DEFAULT_OUT else f" --out {shlex.quote(str(request.out))}"
    say(f"The report is {request.out / 'report.html'}. For MLflow: python -m bench ui{out}")
