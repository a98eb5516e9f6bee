"""Execute: do a plan's runs, show their progress, and store each result once."""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.metadata import version

from bench.errors import describe
from bench.grouping import grouped
from bench.records.records import FailureKind, RequestRecord, RunRecord
from bench.records.store import Store
from bench.sweep.executors import Executor, JobSequence, LocalExecutor, drive
from bench.sweep.memory import jobs_that_fit
from bench.sweep.plan import Plan, PlannedSearch, Run, adapted, plan
from bench.sweep.progress import SweepProgress
from bench.sweep.request import Request
from bench.terminal import say
from bench.training.environment import devices_for
from bench.training.job import Job, checkpoints_of


@dataclass(frozen=True)
class FailedRun:
    title: str
    record: RunRecord

    def __str__(self) -> str:
        return f"{self.title}: {self.record.reason} (runs/{self.record.id}.json)"


@dataclass(frozen=True)
class Sweep:
    """The plan's two records say which tables the request has touched."""

    plan: Plan
    failures: list[FailedRun]
    request: Request
    """As adapted to the folder."""
    is_cut_short: bool = False


class _OutOfTime(Exception):
    pass


def executor_for(request: Request) -> Executor:
    if request.scheduler:
        from bench.sweep.cluster import ClusterExecutor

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
        self.failures: list[FailedRun] = []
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

    def _drive(self, sequences: list[JobSequence]) -> None:
        drive(sequences, self.executor, self._on_epoch, self._meanwhile)

    def _on_epoch(self, job: Job, epoch: int) -> None:
        self._stop_if_late()
        self.progress.on_epoch(job, epoch)

    def _meanwhile(self) -> None:
        self._stop_if_late()
        self.meanwhile(self.plan)

    def _stop_if_late(self) -> None:
        if time.monotonic() > self.request.deadline:
            raise _OutOfTime

    def _search(self, planned: PlannedSearch) -> JobSequence:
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
            self.failures += [FailedRun(run.title, t) for run, t in zip(runs, trials, strict=True)]

    def _show_in_optuna(self, planned: PlannedSearch, trials: list[RunRecord]) -> None:
        setup, method = planned.untuned.table.setup, planned.untuned.method
        title = f"{setup.data.name}/{setup.task}/{setup.name}/{method.name}"
        try:
            planned.search.show_in_optuna(trials, self.request.out, title)
        except Exception as error:  # the records hold the search; Optuna's store only shows it
            say(f"optuna.db was not updated ({describe(error)}). Remove it to have it rebuilt.")

    def _in_turn(self, runs: list[Run]) -> JobSequence:
        """The runs that share one model, so that it is trained once."""
        for run in runs:
            record = yield from self._do(run, keep_model=run is not runs[-1])
            if record.status == "failed":
                self.failures.append(FailedRun(run.title, record))

    def _do(self, run: Run, keep_model: bool = False) -> Generator[Job, RunRecord, RunRecord]:
        method, table = run.method, run.table
        checkpoint = self.request.out.resolve() / "checkpoints" / f"{run.spec.model_key}.pt"
        if reason := self._stalled.get(method.code.identity):
            record = RunRecord(run.spec).failed(FailureKind.STALLED, reason)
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
        if record.failure is FailureKind.STALLED:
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
