"""Execute: do a plan's runs, show their progress, and store each result once."""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

from rich import progress

from bench.errors import describe
from bench.grouping import grouped
from bench.records.records import RequestRecord, RunRecord
from bench.records.store import Store
from bench.runner.environment import devices_for
from bench.runner.executors import Chain, Executor, LocalExecutor, drive
from bench.runner.forecast import jobs_that_fit
from bench.runner.job import Job, checkpoints_of
from bench.runner.plan import Plan, PlannedSearch, Run, adapted, plan
from bench.runner.request import Request
from bench.tasks.metric import TASKS
from bench.terminal import CONSOLE, duration, say


class SweepProgress:
    """Time left comes from the pace so far, with each run weighted by its training events."""

    def __init__(self) -> None:
        title = progress.TextColumn("{task.description}", markup=False)
        status = progress.TextColumn("{task.fields[status]}", markup=False)
        shown: dict[str, Any] = {"console": CONSOLE, "disable": not CONSOLE.is_terminal}
        columns = title, progress.BarColumn(), status
        self.bars = progress.Progress(*columns, transient=True, refresh_per_second=2, **shown)
        self._whole = self.bars.add_task("", total=1, status="")
        self._running: dict[str, progress.TaskID] = {}
        self._started = time.monotonic()
        self.total = self.done = 0
        self._work_left = self._work_done = 0

    def expect(self, work: list[int]) -> None:
        """The runs that are left, as now known."""
        self.total = self.done + len(work)
        self._work_left = sum(work)
        self._show()

    def on_epoch(self, job: Job, epoch: int) -> None:
        run_id = job.spec.run_id
        if run_id not in self._running:
            self._running[run_id] = self.bars.add_task(job.title, total=None, status="")
        self.bars.update(self._running[run_id], status=f"epoch {epoch}")

    def finish(self, title: str, record: RunRecord, work: int) -> None:
        self.done += 1
        self.total = max(self.total, self.done)
        self._work_left = max(0, self._work_left - work)
        self._work_done += work
        if record.id in self._running:
            self.bars.remove_task(self._running.pop(record.id))
        times = "; ".join(filter(None, (duration(record.seconds), self._show())))
        say(f"[{self.done}/{self.total}] {title}: {_result(record)} ({times})")

    def _show(self) -> str:
        left = ""
        if self._work_done and self._work_left:
            pace = (time.monotonic() - self._started) / self._work_done
            left = f"about {duration(pace * self._work_left)} left"
        self.bars.update(
            self._whole,
            description=f"{self.done}/{self.total} runs",
            completed=self._work_done,
            total=self._work_done + self._work_left or 1,
            status=left,
        )
        return left


def _result(record: RunRecord) -> str:
    if record.status != "finished":
        return f"{record.status}: {record.reason}"
    primary = TASKS[record.spec.task].primary
    value = record.metrics.get(primary, record.validation)
    part = "validation " if record.spec.trial else ""
    return f"{part}{primary} {'undefined' if value is None else format(value, '.4f')}"


@dataclass(frozen=True)
class Failure:
    title: str
    record: RunRecord

    def __str__(self) -> str:
        return f"{self.title}: {self.record.reason} (runs/{self.record.id}.json)"


@dataclass(frozen=True)
class Sweep:
    """The plan's two records say which tables the request has touched."""

    plan: Plan
    failures: list[Failure]
    request: Request
    """As adapted to the folder."""
    is_cut_short: bool = False


class _OutOfTime(Exception):
    pass


def executor_for(request: Request) -> Executor:
    if request.scheduler:
        from bench.runner.cluster import ClusterExecutor

        return ClusterExecutor(request.scheduler, request.device)
    return LocalExecutor(request.jobs, devices_for(request.device))


def execute(
    request: Request, executor: Executor, store: Store, meanwhile: Callable[[Plan], None]
) -> Sweep:
    """`meanwhile` is called now and then while runs train, with the plan as it then stands."""
    request = adapted(replace(request, device_kind=executor.device_kind), store)
    sweeper = _Sweeper(request, executor, store, meanwhile)
    with closing(executor), sweeper.progress.bars:
        threads = max(table.setup.settings.threads for table in request.tables)
        slots = jobs_that_fit(request, sweeper.plan)
        executor.prepare(slots, len(sweeper.plan.runs_left), threads)
        try:
            sweeper.sweep()
        except _OutOfTime:
            say("The time is up. Finished runs are saved; the same command goes on.")
            return Sweep(sweeper.plan, sweeper.failures, request, is_cut_short=True)
    if sweeper.reused:
        say(f"Runs that were already finished, and so skipped: {sweeper.reused}.")
    return Sweep(sweeper.plan, sweeper.failures, request)


class _Sweeper:
    def __init__(
        self, request: Request, executor: Executor, store: Store, meanwhile: Callable[[Plan], None]
    ) -> None:
        self.request = request
        self.executor = executor
        self.store = store
        self.meanwhile = meanwhile
        self.plan = plan(request, store)
        self.progress = SweepProgress()
        self.reused = 0
        self.failures: list[Failure] = []
        self._stalled: dict[str, str] = {}
        """Why, by the code that did. Its other runs are not waited for."""

    def sweep(self) -> None:
        if self.plan.searches:
            self._announce(self.plan.tuning_record)
            searches = grouped(self.plan.searches, lambda planned: planned.search.id).values()
            self._drive([self._search(first) for first, *_ in searches])
            self.plan = plan(self.request, self.store, after_tuning=True)
        if self.plan.finals:
            for notice in self.plan.notices:
                say(notice)
            self._announce(self.plan.finals_record)
            self.reused += len(self.plan.finals) - len(self.plan.finals_left)
            by_model = grouped(self.plan.finals_left, lambda run: run.spec.model_key)
            self._drive([self._in_turn(runs) for runs in by_model.values()])

    def _announce(self, record: RequestRecord) -> None:
        """Before its runs, so that the tables grow as they end."""
        self.store.add(replace(record, requested=time.time()))
        self.progress.expect([run.work for run in self.plan.runs_left])

    def _drive(self, chains: list[Chain]) -> None:
        drive(chains, self.executor, self._on_epoch, self._meanwhile)

    def _on_epoch(self, job: Job, epoch: int) -> None:
        self._stop_if_late()
        self.progress.on_epoch(job, epoch)

    def _meanwhile(self) -> None:
        self._stop_if_late()
        self.meanwhile(self.plan)

    def _stop_if_late(self) -> None:
        if time.monotonic() > self.request.deadline:
            raise _OutOfTime

    def _search(self, planned: PlannedSearch) -> Chain:
        budget = self.request.trials
        finished = planned.numbers_left[0] if planned.numbers_left else budget
        trials = self.store.trials(planned.search.id)[:finished]
        self.reused += finished
        now = version("optuna")
        earlier = {trial.environment.get("optuna", now) for trial in trials} - {now}
        if earlier and planned.numbers_left:
            name = planned.untuned.method.name
            say(f"{name}'s search began under Optuna {earlier.pop()}, and goes on under {now}.")
        while len(trials) < budget:
            run = replace(planned.untuned, spec=planned.search.propose(trials))
            trials.append(self.store.settled(run.spec) or (yield from self._do(run)))
            self._show_in_optuna(planned, trials)
        if not planned.numbers_left:
            self._show_in_optuna(planned, trials)
        # A failed trial says something about its settings, so it counts only if all did.
        if all(trial.status == "failed" for trial in trials):
            runs = (replace(planned.untuned, spec=trial.spec) for trial in trials)
            self.failures += [Failure(run.title, t) for run, t in zip(runs, trials, strict=True)]

    def _show_in_optuna(self, planned: PlannedSearch, trials: list[RunRecord]) -> None:
        setup, method = planned.untuned.table.setup, planned.untuned.method
        title = f"{setup.data.name}/{setup.task}/{setup.name}/{method.name}"
        try:
            planned.search.show_in_optuna(trials, self.request.out, title)
        except Exception as error:  # the records hold the search; Optuna's store only shows it
            say(f"optuna.db was not updated ({describe(error)}). Remove it to have it rebuilt.")

    def _in_turn(self, runs: list[Run]) -> Chain:
        """The runs that share one model, so that it is trained once."""
        for run in runs:
            record = yield from self._do(run, keep_model=run is not runs[-1])
            if record.status == "failed":
                self.failures.append(Failure(run.title, record))

    def _do(self, run: Run, keep_model: bool = False) -> Generator[Job, RunRecord, RunRecord]:
        method, table = run.method, run.table
        checkpoint = self.request.out.resolve() / "checkpoints" / f"{run.spec.model_key}.pt"
        if reason := self._stalled.get(method.code.identity):
            record = RunRecord(run.spec).failed(reason)
        else:
            record = yield Job(
                spec=run.spec,
                title=run.title,
                data=table.data.folder,
                method_code=method.code,
                other_code=table.other_code,
                checkpoint=checkpoint,
                keep_model=keep_model,
            )
        if record.status == "failed":
            self._stop_if_late()  # which is then why, for a run in this process
        if record.stalled:
            self._stalled[method.code.identity] = record.reason
        if run.spec.trial:  # another version proposes other trials from the same seed
            record = replace(record, environment=record.environment | {"optuna": version("optuna")})
        self.store.add(record)
        # After a failure the next try goes on from the checkpoint, unless it has another identity.
        if (record.is_settled or not method.code.portable) and not keep_model:
            for path in checkpoints_of(checkpoint, run.spec.settings.origins):
                path.unlink(missing_ok=True)
        self.progress.finish(run.title, record, run.work)
        return record
