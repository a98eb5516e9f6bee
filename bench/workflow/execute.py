"""Execute: do a plan's runs, and store each result once."""

import time
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from bench.errors import describe
from bench.experiment.environment import devices_for
from bench.experiment.executors import Executor, LocalExecutor
from bench.experiment.job import Job, checkpoints_of
from bench.experiment.scheduling import Chain, drive
from bench.grouping import grouped
from bench.store.records import RequestRecord, RunRecord
from bench.terminal import say
from bench.workflow.auditing import record_audit
from bench.workflow.first_look import FirstLook
from bench.workflow.folder import OutputFolder
from bench.workflow.plan import Plan, PlannedSearch, Run, adapted, plan
from bench.workflow.progress import SweepProgress, sweep_progress
from bench.workflow.request import Request
from bench.workflow.room import jobs_that_fit


@dataclass(frozen=True)
class Failure:
    title: str
    record: RunRecord


@dataclass(frozen=True)
class Outcome:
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
        from bench.experiment.cluster import ClusterExecutor

        return ClusterExecutor(request.scheduler, request.device)
    return LocalExecutor(request.jobs, devices_for(request.device))


def execute(request: Request, executor: Executor, folder: OutputFolder) -> Outcome:
    request = adapted(replace(request, device_kind=executor.device_kind), folder.store)
    planned = plan(request, folder.store)
    with closing(executor), sweep_progress() as progress:
        threads = max(table.setup.settings.threads for table in request.tables)
        executor.limit(jobs_that_fit(request, planned))
        executor.prepare(planned.trials_left + len(planned.finals_left), threads)
        _record_data(request, folder)
        sweep = _Sweep(request, executor, folder, progress)
        try:
            if planned.searches:
                sweep.tune(planned)
                planned = plan(request, folder.store, after_tuning=True)
            if planned.finals:
                sweep.train_and_test(planned)
        except _OutOfTime:
            say("The time is up. Finished runs are saved; the same command goes on.")
            return Outcome(planned, sweep.failures, request, is_cut_short=True)
    if sweep.reused:
        say(f"Runs that were already finished, and so skipped: {sweep.reused}.")
    return Outcome(planned, sweep.failures, request)


def _record_data(request: Request, folder: OutputFolder) -> None:
    for table in request.tables:
        for key in (table.data.name, f"{table.data.name} {table.setup.task}"):
            folder.skipped.pop(key, None)
        record_audit(table.data, table.split, folder.store)
    folder.skipped |= request.skipped


class _Sweep:
    def __init__(
        self, request: Request, executor: Executor, folder: OutputFolder, progress: SweepProgress
    ) -> None:
        self.request = request
        self.executor = executor
        self.folder = folder
        self.store = folder.store
        self.progress = progress
        self.reused = 0
        self.failures: list[Failure] = []
        self._stalled: dict[str, str] = {}
        """Why, by the code that did. Its other runs are not waited for."""
        self._first_look: FirstLook | None = None

    def tune(self, planned: Plan) -> None:
        self._announce(planned.tuning_record)
        trials = [each.untuned.work for each in planned.searches for _ in each.numbers_left]
        self.progress.expect(trials + [run.work for run in planned.finals_left])
        distinct = grouped(planned.searches, lambda each: each.search.id).values()
        self._drive([self._search(first) for first, *_ in distinct])

    def train_and_test(self, planned: Plan) -> None:
        for notice in planned.notices:
            say(notice)
        self._announce(planned.finals_record)
        self.reused += len(planned.finals) - len(planned.finals_left)
        self.progress.expect([run.work for run in planned.finals_left])
        self._first_look = FirstLook(planned, self.folder)
        by_model = grouped(planned.finals_left, lambda run: run.spec.model_key)
        self._drive([self._in_turn(runs) for runs in by_model.values()])

    def _announce(self, record: RequestRecord) -> None:
        """Before its runs, so that the tables grow as they end."""
        self.folder.add_request(replace(record, requested=time.time()))

    def _drive(self, chains: list[Chain]) -> None:
        drive(chains, self.executor, self._on_epoch, self._meanwhile)

    def _on_epoch(self, job: Job, epoch: int) -> None:
        self._stop_if_late()
        self.progress.on_epoch(job, epoch)

    def _meanwhile(self) -> None:
        self._stop_if_late()
        if self._first_look:
            self._first_look.show_if_ready()
        self.folder.publish_if_due()

    def _stop_if_late(self) -> None:
        if time.monotonic() > self.request.deadline:
            raise _OutOfTime

    def _search(self, planned: PlannedSearch) -> Chain:
        budget = self.request.trials
        finished = planned.numbers_left[0] if planned.numbers_left else budget
        trials = self.store.trials(planned.search.id)[:finished]
        self.reused += finished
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
            planned.search.show_in_optuna(trials, self.folder.path, title)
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
        checkpoint = self._checkpoint(run)
        if reason := self._stalled.get(method.code.identity):
            record = RunRecord(run.spec).failed(reason)
        else:
            record = yield Job(
                spec=run.spec,
                title=run.title,
                data=table.data.folder,
                method_code=method.code,
                other_code=table.other_code,
                given_options=dict(method.options),
                checkpoint=checkpoint,
                keep_model=keep_model,
            )
        if record.status == "failed":
            self._stop_if_late()  # which is then why, for a run in this process
        if record.stalled:
            self._stalled[method.code.identity] = record.reason
        self.folder.add_result(record)
        if record.is_settled and not keep_model:  # after a failure, the next try goes on from it
            for path in checkpoints_of(checkpoint, run.spec.settings.origins):
                path.unlink(missing_ok=True)
        self.progress.finish(run.title, record, run.work)
        return record

    def _checkpoint(self, run: Run) -> Path:
        """One that record format 1 left for a plug-in is taken over."""
        path = self.folder.checkpoint(run.spec.model_key)
        former = replace(run.spec, code=run.method.former_code)
        if run.method.former_code and not path.exists():
            with suppress(FileNotFoundError):
                self.folder.checkpoint(former.model_key).rename(path)
        return path
