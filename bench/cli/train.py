"""`run`, `advise`, `export`, `tune` and `ablate`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bench.cli.options import EVERY_COMMAND, shared_options, to_options
from bench.cli.output import Command, show
from bench.defaults import DEFAULT_OUT, DEFAULT_PROFILE
from bench.terminal import duration, say
from bench.workflow.options import Options
from bench.workflow.study_file import load_study

if TYPE_CHECKING:
    from bench.analysis.tables import Tables
    from bench.store.store import Store
    from bench.workflow.execute import Failure, Outcome
    from bench.workflow.folder import OutputFolder
    from bench.workflow.request import Request

_GRID = ("datasets", "encodings", "rivals", "tasks", "baseline", *EVERY_COMMAND)
_dry_run = click.option("--dry-run", is_flag=True, help="List the runs and estimate the time.")


@click.command(cls=Command)
@click.option(
    "--all", "everything", is_flag=True, help="The whole profile, then advice and the kernel table."
)
@click.option(
    "--against",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Add the encodings to that folder's tables, in their set-ups. It is only read.",
)
@_dry_run
@shared_options(*_GRID, "trials")
def run(against: Path | None, dry_run: bool, **given: Any) -> int:
    """Train and test encodings, and write the leaderboards.

    A list that is left out is the profile's. Finished runs are skipped, and the winners of an
    earlier `tune` into the same folder are used.
    """
    options = to_options(given)
    return _run_against(against, options, dry_run) if against else _carry_out(options, dry_run)


@click.command(cls=Command)
@click.argument("data", nargs=-1)
@click.option(
    "--minutes",
    type=click.FloatRange(min=0, min_open=True),
    metavar="N",
    help="Stop training after this long. The same command goes on from there.",
)
@_dry_run
@shared_options(*_GRID, "trials")
def advise(data: tuple[str, ...], minutes: float | None, dry_run: bool, **given: Any) -> int:
    """Say which encoding to use on DATA, what it gains, whether that is time, and what it costs.

    It screens the core encodings on validation data, and confirms the leader on test data with
    --seeds fresh seeds (3 by default).
    """
    from bench.report.advice import advice_text
    from bench.workflow.advising import advise_on, screening_options
    from bench.workflow.resolve import resolve

    options = to_options(given | {"datasets": (*data, *given["datasets"])})
    if not options.datasets:
        raise click.UsageError("Name a data set or a file, as in `advise events.csv`.")
    if dry_run:
        screening, seeds = screening_options(options)
        _show_plan(resolve(screening))
        show(f"Then up to {4 * seeds} runs for each task, to confirm and test its leader.")
        return 0
    adviser = advise_on(options, minutes)
    for advice in adviser.advice:
        show(advice_text(advice))
    if not adviser.advice:
        show("No verdict yet: no run has finished. Repeat the command to go on.")
    _show_skipped(adviser.request)
    say_failures(adviser.failures)
    say_where(options.out)
    return int(bool(adviser.failures))


@click.command(cls=Command)
@click.option(
    "--to", required=True, type=click.Path(path_type=Path), metavar="DIR", help="A new folder."
)
@click.option("--onnx", is_flag=True, help="Add model.onnx.")
@shared_options(
    "datasets",
    "encodings",
    "tasks",
    "out",
    "profile",
    "device",
    "plugin",
    "columns",
    "query",
    "set",
)
def export(to: Path, onnx: bool, **given: Any) -> None:
    """Train one model, and write it to a folder that stands alone.

    It uses the winner of an earlier `tune` into --out, if there is one.
    """
    from bench.workflow import exporting

    show(exporting.export(to_options(given), to.expanduser(), onnx))
    say(f"Load it with bench.load_model({str(to)!r}).")


@click.command(cls=Command)
@click.option("--all", "everything", is_flag=True, help="The whole profile.")
@_dry_run
@shared_options(*_GRID, "trials")
def tune(dry_run: bool, **given: Any) -> int:
    """Tune each encoding on validation data, with equal budgets."""
    return _carry_out(replace(to_options(given), study=None), dry_run, only_tuning=True)


@click.command(cls=Command)
@click.argument("study", required=False)
@_dry_run
@shared_options(*_GRID)
def ablate(study: str | None, dry_run: bool, **given: Any) -> int:
    """Run an ablation: one that `list` names, your own TOML file, or a recipe's."""
    options = replace(to_options(given), everything=False)
    if study:
        options = replace(options, study=load_study(study))
    if not options.study:
        raise click.UsageError("Name a study, as in `ablate placebo`, or a recipe with --config.")
    return _carry_out(options, dry_run)


def _carry_out(options: Options, dry_run: bool, only_tuning: bool = False) -> int:
    from bench.report.advice import advice_text
    from bench.workflow.advising import CONFIRMATION_SEEDS, Adviser
    from bench.workflow.execute import execute, executor_for
    from bench.workflow.folder import open_folder
    from bench.workflow.resolve import resolve

    request = resolve(options, only_tuning)
    if dry_run:
        _show_plan(request)
        return 0
    executor = executor_for(request)
    with open_folder(request.out, request.baseline) as folder:
        outcome = execute(request, executor, folder)
        adviser = Adviser(options, request, folder, CONFIRMATION_SEEDS)
        timed_well = True
        if options.everything and request.has_finals:
            adviser.advise(outcome)
            timed_well = _time_kernels(options, request, outcome, folder)
        _show_tables(folder.publish(), request, outcome)
        for advice in adviser.advice:
            show(advice_text(advice))
        failures = [*outcome.failures, *adviser.failures]
        say_failures(failures)
    say_where(request.out)
    return int(bool(failures) or not timed_well)


def _run_against(path: Path, options: Options, dry_run: bool) -> int:
    from bench.store.store import Store
    from bench.workflow.against import Published
    from bench.workflow.execute import execute, executor_for
    from bench.workflow.folder import open_folder

    published = Published(path, options)
    requests = published.requests()
    if dry_run:
        for board, request in requests.items():
            store = Store(request.out, writes=False)
            published.copy(board, store)
            _show_plan(request, store)
        return 0
    with open_folder(options.out, published.tables.baseline) as folder:
        outcomes = []
        for board, request in requests.items():
            published.copy(board, folder.store)
            outcomes.append(execute(request, executor_for(request), folder))
        tables = folder.publish()
        for outcome in outcomes:
            _show_tables(tables, outcome.request, outcome)
            say_failures(outcome.failures)
    say_where(options.out)
    return int(any(outcome.failures for outcome in outcomes))


def _time_kernels(
    options: Options, request: "Request", outcome: "Outcome", folder: "OutputFolder"
) -> bool:
    from bench.workflow.timing import time_kernels

    folder.publish(with_page=False)
    folder.tracker.wait()  # timings need a quiet machine
    stalled = {failure.record.spec.method for failure in outcome.failures if failure.record.stalled}
    encodings = [method for method in request.tables[0].encodings if method.name not in stalled]
    short = options.profile == DEFAULT_PROFILE
    finding = time_kernels(options, encodings, folder, short=short, reuse=True)
    return not finding.content["failures"]


def _show_tables(tables: "Tables", request: "Request", outcome: "Outcome") -> None:
    from bench.report.ablation_tables import ablation_tables
    from bench.report.leaderboard import leaderboard_table
    from bench.report.tuning_table import tuning_table

    shown = [tuning_table(tuning) for tuning in tables.tunings_of(outcome.plan.tuning_record)]
    if request.study:
        for ablation in tables.ablations_of(outcome.plan.finals_record):
            shown += ablation_tables(ablation)
    else:
        for board in tables.leaderboards_of(outcome.plan.finals_record):
            shown.append(leaderboard_table(board, tables.audit_of(board.setup)))
    for table in shown:
        show(table.text())
    _show_skipped(request)


def _show_plan(request: "Request", store: "Store | None" = None) -> None:
    from bench.store.store import Store
    from bench.workflow.estimate import seconds_left
    from bench.workflow.plan import adapted, plan
    from bench.workflow.room import jobs_that_fit

    store = store or Store(request.out)
    request = adapted(request, store)
    planned = plan(request, store)
    request = replace(request, jobs=jobs_that_fit(request, planned))
    for notice in planned.notices:
        say(notice)
    titles = [title for search in planned.searches for title in search.titles]
    titles += [run.title for run in planned.finals_left]
    for title in titles:
        show(title)
    _show_skipped(request)
    total = request.trials * len(planned.searches) + len(planned.finals)
    time_left = duration(seconds_left(request, planned, store))
    show(
        f"{len(titles)} runs to do, {total - len(titles)} already finished. "
        f"About {time_left} with {request.jobs} job(s) on this machine."
    )


def _show_skipped(request: "Request") -> None:
    for reason in request.skipped.values():
        show(f"Skipped: {reason}")


def say_failures(failures: "list[Failure]") -> None:
    for failure in failures:
        say(f"Failed: {failure.title}: {failure.record.reason} (runs/{failure.record.id}.json)")


def say_where(out: Path) -> None:
    option = "" if out.as_posix() == DEFAULT_OUT else f" --out {shlex.quote(str(out))}"
    say(f"The report is {out / 'report.html'}. For MLflow: python -m bench ui{option}")
