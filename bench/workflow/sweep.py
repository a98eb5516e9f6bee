"""Running a selection's trials and final runs into an output folder."""

import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

from bench.analysis.comparison import Board
from bench.errors import describe
from bench.experiment.environment import devices_for
from bench.experiment.executors import Executor, LocalExecutor
from bench.experiment.job import ClassSource, Job, failed
from bench.experiment.records import RunRecord
from bench.experiment.scheduling import drive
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


def make_executor(selection: Selection) -> Executor:
    """Also reads the data, so that all bad input is met before the output folder is touched."""
    request = selection.request
    devices = [] if request.scheduler else devices_for(request.device)
    for reason in selection.arenas and selection.skipped.values():
        say(f"Skipping: {reason}")
    if request.scheduler:
        from bench.experiment.cluster import ClusterExecutor

        return ClusterExecutor(request.scheduler, request.device)
    return LocalExecutor(local_jobs(selection), devices)


def local_jobs(selection: Selection) -> int:
    request = selection.request
    devices = ["cpu"] if request.scheduler else devices_for(request.device)
    usual = max(1, cores() // selection.settings.threads) if devices == ["cpu"] else len(devices)
    return request.jobs or usual


def sweep(
    selection: Selection, executor: Executor, folder: OutputFolder, trials: int, finals: bool
) -> list[RunRecord]:
    """Tune each encoding up to `trials`, then do the final runs if asked. Returns all records."""
    selection.name_apart([r.spec for r in folder.store.finals() + folder.store.trials()])
    with closing(executor), sweep_progress() as progress:
        executor.prepare(_runs_to_expect(selection, folder, trials), selection.settings.threads)
        for arena in selection.arenas:
            for key in (arena.data.name, f"{arena.data.name} {arena.task}"):
                folder.skipped.pop(key, None)
            record_audit(arena.data, arena.split, folder.store)
        folder.skipped |= selection.skipped

        running = _Sweep(selection, folder, progress)
        for arena, _ in entrants(selection):
            progress.expect(trials + finals * selection.seeds, arena.size)
        if trials:
            studies = [running.tune(arena, name, trials) for arena, name in entrants(selection)]
            drive(studies, executor, progress.on_epoch, running.publish_news)
        if finals:
            runs = sorted(final_runs(selection, folder.store), key=running.place_in_queue)
            progress.expect(sum(spec.trivial for _, spec in runs), 0)
            chains = [running.obtain(*run) for run in runs]
            drive(chains, executor, progress.on_epoch, running.publish_news)
    if progress.reused:
        say(f"Runs that were already finished, and so skipped: {progress.reused}.")
    return running.records


def _runs_to_expect(selection: Selection, folder: OutputFolder, trials: int) -> int:
    """A quick guess, good enough to decide how many workers to start ahead."""
    untuned = [selection.spec(arena, name) for arena, name in entrants(selection)]
    seeded = (replace(spec, seed=seed) for spec in untuned for seed in range(selection.seeds))
    return len(untuned) if trials else sum(not folder.store.result_for(spec) for spec in seeded)


class _Sweep:
    def __init__(self, selection: Selection, folder: OutputFolder, progress: SweepProgress) -> None:
        self.selection, self.folder, self.progress = selection, folder, progress
        self.records: list[RunRecord] = []
        self._faults = screen(selection)
        self._shown = {r.run_id for board in folder.contents().boards for r in board.records}
        self._has_news = False

    def place_in_queue(self, run: tuple[Arena, RunSpec]) -> bool:
        """Finished runs come first, so that the count of those left is right from the start."""
        return self.folder.store.result_for(run[1]) is None

    def publish_news(self) -> None:
        if self._has_news and self.folder.publish_if_due():
            self._has_news = False

    def tune(self, arena: Arena, name: str, budget: int) -> Generator[Job, RunRecord, None]:
        study = study_for(self.selection, arena, name)
        trials: list[RunRecord] = []
        while len(trials) < budget:
            done_before = self.progress.done
            trials.append((yield from self.obtain(arena, study.propose(trials))))
            if self.progress.done > done_before or len(trials) == budget:
                self._store(study, trials)

    def _store(self, study: Study, trials: list[RunRecord]) -> None:
        try:
            study.store(trials, self.folder.path)
        except Exception as error:  # the records hold the study; Optuna's store only shows it
            say(f"optuna.db was not updated ({describe(error)}). Remove it to have it rebuilt.")

    def obtain(self, arena: Arena, spec: RunSpec) -> Generator[Job, RunRecord, RunRecord]:
        """The run's record: from the folder if it is there, else by running it."""
        store, work = self.folder.store, 0 if spec.trivial else arena.size
        if record := store.result_for(spec):
            if record.run_id != spec.run_id or (
                spec.trial is None and spec.run_id not in self._shown
            ):
                record = replace(record, run_id=spec.run_id, spec=spec, requested=time.time())
                store.add(record)
            self.progress.skip(work)
        else:
            checkpoint = self.folder.checkpoint(spec.result_key)
            if fault := self._faults.get(spec.encoding):
                record = failed(RunRecord(spec.run_id, spec), fault)
            else:
                source = (
                    None
                    if spec.trivial
                    else ClassSource.of(self.selection.encodings[spec.encoding])
                )
                record = yield Job(spec, arena.data.folder, source, checkpoint)
            record = replace(record, requested=time.time())  # by the driver's clock, not a worker's
            store.add(record)
            if record.environment:  # else its worker died, and a later try can go on from here
                checkpoint.unlink(missing_ok=True)
            self.progress.finish(record, work)
            self._has_news |= not spec.trivial
        self.records.append(record)
        return record


def boards_of(contents: Contents, records: list[RunRecord]) -> list[Board]:
    ids = {record.run_id for record in records}
    return [board for board in contents.boards if any(r.run_id in ids for r in board.records)]


def failures_in(records: list[RunRecord]) -> list[RunRecord]:
    """A failed trial says something about its settings, so it counts only if all its study did."""
    sound = {record.spec.study for record in records if record.status != "failed"} - {""}
    return [r for r in records if r.status == "failed" and r.spec.study not in sound]
