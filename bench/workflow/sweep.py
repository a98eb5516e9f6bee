"""Running a selection's trials and final runs into an output folder."""

import time
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from bench.analysis.comparison import Board, grouped
from bench.errors import describe
from bench.experiment.environment import devices_for
from bench.experiment.executors import Executor, LocalExecutor
from bench.experiment.job import ClassSource, Job, failed
from bench.experiment.records import RunRecord
from bench.experiment.scheduling import Chain, drive
from bench.experiment.spec import RunSpec
from bench.experiment.tuning import Study
from bench.hardware import cores
from bench.report.contents import Contents
from bench.terminal import say
from bench.workflow.auditing import record_audit
from bench.workflow.folder import OutputFolder
from bench.workflow.grid import entrants, final_runs, study_for
from bench.workflow.progress import SweepProgress, sweep_progress
from bench.workflow.screening import screen
from bench.workflow.selection import Arena, Selection


def make_executor(*selections: Selection) -> Executor:
    """Also reads the data, so that all bad input is met before the output folder is touched."""
    request = selections[0].request
    devices = [] if request.scheduler else devices_for(request.device)
    reasons = (reason for each in selections for reason in each.arenas and each.skipped.values())
    for reason in dict.fromkeys(reasons):
        say(f"Skipping: {reason}")
    if request.scheduler:
        from bench.experiment.cluster import ClusterExecutor

        return ClusterExecutor(request.scheduler, request.device)
    return LocalExecutor(min(map(local_jobs, selections)), devices)


def local_jobs(selection: Selection) -> int:
    request = selection.request
    devices = ["cpu"] if request.scheduler else devices_for(request.device)
    usual = max(1, cores() // selection.settings.threads) if devices == ["cpu"] else len(devices)
    return request.jobs or usual


def sweep(
    selection: Selection, executor: Executor, folder: OutputFolder, trials: int, finals: bool
) -> list[RunRecord]:
    """Tune each encoding up to `trials`, then do the final runs if asked. Returns all records."""
    return sweep_arms({"": selection}, executor, folder, trials, finals)[""]


def sweep_arms(
    arms: Mapping[str, Selection],
    executor: Executor,
    folder: OutputFolder,
    trials: int,
    finals: bool,
) -> dict[str, list[RunRecord]]:
    """Several selections in one queue, so that no worker waits for an arm's last run."""
    for selection in arms.values():
        selection.name_apart([r.spec for r in folder.store.finals() + folder.store.trials()])
    with closing(executor), sweep_progress() as progress:
        expected = sum(_runs_to_expect(selection, folder, trials) for selection in arms.values())
        executor.prepare(expected, max(selection.settings.threads for selection in arms.values()))
        for selection in arms.values():
            _record_data(selection, folder)
            for arena, _ in entrants(selection):
                progress.expect(trials + finals * selection.seeds, arena.size)

        running = _Sweep(arms, folder, progress)
        if trials:
            drive(running.studies(trials), executor, progress.on_epoch, running.publish_news)
        if finals:
            drive(running.finals(), executor, progress.on_epoch, running.publish_news)
    if progress.reused:
        say(f"Runs that were already finished, and so skipped: {progress.reused}.")
    return running.records


def _record_data(selection: Selection, folder: OutputFolder) -> None:
    for arena in selection.arenas:
        for key in (arena.data.name, f"{arena.data.name} {arena.task}"):
            folder.skipped.pop(key, None)
        record_audit(arena.data, arena.split, folder.store)
    folder.skipped |= selection.skipped


def _runs_to_expect(selection: Selection, folder: OutputFolder, trials: int) -> int:
    """A quick guess, good enough to decide how many workers to start ahead."""
    untuned = [selection.spec(arena, name) for arena, name in entrants(selection)]
    seeded = (replace(spec, seed=seed) for spec in untuned for seed in range(selection.seeds))
    return len(untuned) if trials else sum(not folder.store.result_for(spec) for spec in seeded)


class _Run(NamedTuple):
    arm: str
    arena: Arena
    spec: RunSpec

    @property
    def work(self) -> int:
        return 0 if self.spec.trivial else self.arena.size


class _Sweep:
    def __init__(
        self, arms: Mapping[str, Selection], folder: OutputFolder, progress: SweepProgress
    ) -> None:
        self.arms, self.folder, self.progress = arms, folder, progress
        self.records: dict[str, list[RunRecord]] = {arm: [] for arm in arms}
        self._faults = {arm: screen(selection) for arm, selection in arms.items()}
        self._shown = {r.run_id for board in folder.contents().boards for r in board.records}
        self._has_news = False

    def publish_news(self) -> None:
        if self._has_news and self.folder.publish_if_due():
            self._has_news = False

    def studies(self, budget: int) -> list[Chain]:
        return [
            self._tune(arm, arena, name, budget)
            for arm, selection in self.arms.items()
            for arena, name in entrants(selection)
        ]

    def finals(self) -> list[Chain]:
        """A chain per model, so that the runs which share one train it once."""
        store = self.folder.store
        runs = [_Run(arm, *run) for arm, own in self.arms.items() for run in final_runs(own, store)]
        self.progress.expect(sum(run.spec.trivial for run in runs), 0)
        # Finished runs come first, so that the count of those left is right from the start.
        runs.sort(key=lambda run: store.result_for(run.spec) is None)
        results = list(grouped(runs, lambda run: run.spec.result_key).values())
        for repeat in (run for equals in results for run in equals[1:]):
            self.progress.skip(repeat.work)
        models = grouped(results, lambda equals: equals[0].spec.model_key)
        return list(map(self._in_turn, models.values()))

    def _in_turn(self, results: list[list[_Run]]) -> Chain:
        """One model's results, each with the runs of all the arms that show it."""
        store = self.folder.store
        for done, (first, *equals) in enumerate(results, start=1):
            more = any(not store.result_for(later[0].spec) for later in results[done:])
            record = yield from self._obtain(first, keep_model=more)
            for arm, _, spec in equals:
                self.records[arm].append(self._shown_as(spec, store.result_for(spec) or record))

    def _tune(self, arm: str, arena: Arena, name: str, budget: int) -> Chain:
        study = study_for(self.arms[arm], arena, name)
        trials: list[RunRecord] = []
        while len(trials) < budget:
            done_before = self.progress.done
            trials.append((yield from self._obtain(_Run(arm, arena, study.propose(trials)))))
            if self.progress.done > done_before or len(trials) == budget:
                self._store(study, trials)

    def _store(self, study: Study, trials: list[RunRecord]) -> None:
        try:
            study.store(trials, self.folder.path)
        except Exception as error:  # the records hold the study; Optuna's store only shows it
            say(f"optuna.db was not updated ({describe(error)}). Remove it to have it rebuilt.")

    def _obtain(self, run: _Run, keep_model: bool = False) -> Generator[Job, RunRecord, RunRecord]:
        """The run's record: from the folder if it is there, else by running it."""
        store, (arm, arena, spec) = self.folder.store, run
        if record := store.result_for(spec):
            record = self._shown_as(spec, record)
            self.progress.skip(run.work)
        else:
            checkpoint = self.folder.checkpoint(spec.model_key)
            if fault := self._faults[arm].get(spec.encoding):
                record = failed(RunRecord(spec.run_id, spec), fault)
            else:
                classes = self.arms[arm].encodings
                source = None if spec.trivial else ClassSource.of(classes[spec.encoding])
                record = yield Job(spec, arena.data.folder, source, checkpoint, keep_model)
            record = replace(record, requested=time.time())  # by the driver's clock, not a worker's
            store.add(record)
            # With no environment its worker died, and a later try can go on from here.
            if record.environment and not keep_model:
                checkpoint.unlink(missing_ok=True)
            self.progress.finish(record, run.work, arm)
            self._has_news |= not spec.trivial
        self.records[arm].append(record)
        return record

    def _shown_as(self, spec: RunSpec, record: RunRecord) -> RunRecord:
        """The record, stored as this run's and as its row's latest version if it is not yet."""
        if record.run_id != spec.run_id or (spec.trial is None and spec.run_id not in self._shown):
            record = replace(record, run_id=spec.run_id, spec=spec, requested=time.time())
            self.folder.store.add(record)
        return record


def boards_of(contents: Contents, records: list[RunRecord]) -> list[Board]:
    ids = {record.run_id for record in records}
    return [board for board in contents.boards if any(r.run_id in ids for r in board.records)]


def failures_in(records: list[RunRecord]) -> list[RunRecord]:
    """A failed trial says something about its settings, so it counts only if all its study did."""
    sound = {record.spec.study for record in records if record.status != "failed"} - {""}
    return [r for r in records if r.status == "failed" and r.spec.study not in sound]
