"""The one way from options to tables: resolve, plan, execute, query, render."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Literal

import pandas as pd

from bench.defaults import CORE_ENCODINGS, DEFAULT_PROFILE
from bench.records.store import Store
from bench.results.folder import OutputFolder, open_folder
from bench.results.overall import Overall
from bench.results.render import frames
from bench.results.render.frames import data_frame
from bench.results.render.leaderboards import leaderboard_table
from bench.results.render.overall import overall_tables, place_sentence
from bench.results.render.studies import ablation_tables, tuning_table
from bench.results.render.table import Table
from bench.results.tables import Tables
from bench.runner.execute import Sweep, execute, executor_for
from bench.runner.forecast import runs_left
from bench.runner.options import Options
from bench.runner.plan import Plan
from bench.runner.request import Request
from bench.runner.resolve import resolve
from bench.terminal import say
from bench.tools.advise.confirming import CONFIRMATION_SEEDS, Adviser, screening_options
from bench.tools.advise.show import advice_chapter, advice_line, advice_text
from bench.tools.against import Published
from bench.tools.audit import audit_chapter, record_audit
from bench.tools.capacity import capacity_chapter
from bench.tools.costs import Asked, time_for_overall
from bench.tools.kernels.measure import time_kernels
from bench.tools.kernels.show import kernels_chapter
from bench.tools.probe import probe_chapter

TOOLS = (advice_chapter, probe_chapter, capacity_chapter, kernels_chapter, audit_chapter)
_LONG_SWEEP = 20
"""With fewer runs still to come, the last tables are near enough to need no first look."""

Goal = Literal["run", "tune", "advise"]
Show = Callable[[str], object]


def carry_out(
    options: Options, goal: Goal, show: Show, dry_run: bool = False, minutes: float | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """The rows that the goal's command has touched, and the reason of each failure."""
    stop_at = time.monotonic() + 60 * (minutes or math.inf)  # reading the data counts too
    asked, seeds = screening_options(options) if goal == "advise" else (options, CONFIRMATION_SEEDS)
    published = Published(asked.against, asked) if asked.against else None
    requests = published.requests() if published else [resolve(asked, goal == "tune")]
    is_everything = asked.all and goal == "run" and not published
    gives_advice = goal == "advise" or is_everything
    if dry_run:
        store = Store(asked.out, writes=False)
        if published:
            published.copy_into(store)
        titles, summary = runs_left(requests, store)
        for line in (*titles, *_skipped(*requests), summary):
            show(line)
        if gives_advice:
            show(f"Then up to {4 * seeds} runs for each table, to confirm and test its leader.")
        return pd.DataFrame({"run": titles}), []

    with open_folder(asked.out, requests[0].baseline, TOOLS) as folder:
        if published:
            published.copy_into(folder.store)
        driver = _Driver(folder)
        sweeps = [driver.sweep(replace(request, deadline=stop_at)) for request in requests]
        advice = []
        if gives_advice:
            advice = Adviser(options, folder, driver.sweep, seeds).advise(sweeps[0])
        is_a_contest = goal == "run" and not requests[0].study
        if is_a_contest:
            for ranking in folder.tables().overall:
                time_for_overall(ranking, _asked_in(ranking, requests), folder)
        if is_everything:
            driver.time_kernels(options, sweeps[0])
        tables = folder.publish()

        shown = [table for sweep in sweeps for table in _tables_of(sweep, tables)]
        boards = [] if goal == "advise" else map(Table.text, shown)
        for text in (*boards, *map(advice_text, advice)):
            show(text)
        if goal == "advise" and not advice:
            show("No verdict yet: no run has finished. Repeat the command to go on.")
        for line in _skipped(*requests):
            show(line)
        for text in _overall(tables, requests, published, is_everything) if is_a_contest else ():
            show(text)
    if goal == "advise":
        return pd.DataFrame(list(map(advice_line, advice))), driver.failures
    touched = [_frame_of(sweep, tables) for sweep in sweeps]
    return pd.concat(touched, ignore_index=True), driver.failures


class _Driver:
    """Executes requests into one folder, and keeps its tables current meanwhile."""

    def __init__(self, folder: OutputFolder) -> None:
        self.folder = folder
        self.failures: list[str] = []
        self._has_had_first_look = False

    def sweep(self, request: Request) -> Sweep:
        for table in request.tables:
            for key in (table.data.name, f"{table.data.name} {table.setup.task}"):
                self.folder.skipped.pop(key, None)
        self.folder.skipped |= request.skipped

        def audit() -> None:
            for table in request.tables:
                record_audit(table.data, table.split, self.folder.store)

        def meanwhile(planned: Plan) -> None:
            audit()  # while the workers start
            self._show_first_look(planned)
            self.folder.publish_if_due()

        sweep = execute(request, executor_for(request), self.folder.store, meanwhile)
        audit()
        self.failures += map(str, sweep.failures)
        return sweep

    def _show_first_look(self, planned: Plan) -> None:
        """A long sweep's first leaderboard, as soon as it has its core encodings."""
        core = [run for run in planned.finals_left if run.method.name in CORE_ENCODINGS]
        awaited = {run.spec.run_id for run in core if run.table is core[0].table}
        is_long = len(planned.trainings_left) - len(awaited) >= _LONG_SWEEP
        is_ready = awaited and all(map(self.folder.store.result, awaited))
        if self._has_had_first_look or planned.finals_record.study or not (is_long and is_ready):
            return
        self._has_had_first_look = True
        tables = self.folder.publish(with_page=False)
        for board in tables.leaderboards_of(planned.finals_record):
            if any(record.id in awaited for record in board.records):
                table = leaderboard_table(board, tables.audit_of(board.setup))
                say(f"A first look, while the other runs go on:\n\n{table.text()}")

    def time_kernels(self, options: Options, sweep: Sweep) -> None:
        self.folder.publish(with_page=False)
        self.folder.tracker.wait()  # timings need a quiet machine
        stalled = {fault.record.spec.method for fault in sweep.failures if fault.record.stalled}
        encodings = sweep.request.tables[0].encodings
        timed = [method for method in encodings if method.name not in stalled]
        short = options.profile == DEFAULT_PROFILE
        finding = time_kernels(options, timed, self.folder.store, short=short, reuse=True)
        self.failures += finding.content["failures"]


def _asked_in(ranking: Overall, requests: list[Request]) -> list[Asked]:
    """The ranking's tables that these requests have asked for."""
    return [
        (board, request, table)
        for board, request in product(ranking.boards, requests)
        for table in request.tables
        if table.setup.with_budget(0) == board.setup.with_budget(0)
    ]


def _overall(
    tables: Tables, requests: list[Request], published: Published | None, is_everything: bool
) -> Iterator[str]:
    """The rankings that these requests have added to, and then the places of any entries."""
    touched = [ranking for ranking in tables.overall if _asked_in(ranking, requests)]
    for ranking in touched:
        if len(ranking.boards) > 1 or is_everything:
            yield from map(Table.text, overall_tables(ranking))
    for ranking, name in product(touched, published.encodings if published else ()):
        if name != ranking.first.baseline:
            yield place_sentence(ranking, name)


def _skipped(*requests: Request) -> list[str]:
    return [f"Skipped: {reason}" for request in requests for reason in request.skipped.values()]


def _tables_of(sweep: Sweep, tables: Tables) -> Iterator[Table]:
    yield from map(tuning_table, tables.tunings_of(sweep.plan.tuning_record))
    if sweep.request.study:
        for ablation in tables.ablations_of(sweep.plan.finals_record):
            yield from ablation_tables(ablation)
    else:
        for board in tables.leaderboards_of(sweep.plan.finals_record):
            yield leaderboard_table(board, tables.audit_of(board.setup))


def _frame_of(sweep: Sweep, tables: Tables) -> pd.DataFrame:
    if not sweep.request.has_finals:
        lines = frames.tuning_lines(tables.tunings_of(sweep.plan.tuning_record))
        return data_frame(frames.TUNING_COLUMNS, lines)
    if sweep.request.study:
        lines = frames.ablation_lines(tables.ablations_of(sweep.plan.finals_record))
        return data_frame(frames.ABLATIONS_COLUMNS, lines)
    lines = frames.leaderboard_lines(tables.leaderboards_of(sweep.plan.finals_record))
    return data_frame(frames.LEADERBOARD_COLUMNS, lines)
