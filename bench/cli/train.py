"""`run`, `tune` and `ablate`."""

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
    from bench.workflow.execute import Outcome
    from bench.workflow.folder import OutputFolder
    from bench.workflow.request import Request

_GRID = ("datasets", "encodings", "rivals", "tasks", "baseline", *EVERY_COMMAND)
_dry_run = click.option("--dry-run", is_flag=True, help="List the runs and estimate the time.")


@click.command(cls=Command)
@click.option("--all", "everything", is_flag=True, help="The whole profile, then the kernel table.")
@_dry_run
@shared_options(*_GRID, "trials")
def run(dry_run: bool, **given: Any) -> int:
    """Train and test encodings, and write the leaderboards.

    A list that is left out is the profile's. Finished runs are skipped, and the winners of an
    earlier `tune` into the same folder are used.
    """
    return _carry_out(to_options(given), dry_run)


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
        timed_well = True
        if options.everything and request.has_finals:
            timed_well = _time_kernels(options, request, outcome, folder)
        _show_tables(folder.publish(), request, outcome)
        say_failures(outcome)
    say_where(request.out)
    return int(bool(outcome.failures) or not timed_well)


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


def _show_plan(request: "Request") -> None:
    from bench.store.store import Store
    from bench.workflow.estimate import seconds_left
    from bench.workflow.plan import adapted, plan

    store = Store(request.out)
    request = adapted(request, store)
    planned = plan(request, store)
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


def say_failures(outcome: "Outcome") -> None:
    for failure in outcome.failures:
        say(f"Failed: {failure.title}: {failure.record.reason} (runs/{failure.record.id}.json)")


def say_where(out: Path) -> None:
    option = "" if out.as_posix() == DEFAULT_OUT else f" --out {shlex.quote(str(out))}"
    say(f"The report is {out / 'report.html'}. For MLflow: python -m bench ui{option}")
