"""A sweep's progress: a line per finished run, and live bars on a terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress

from bench.experiment.job import Job
from bench.experiment.records import RunRecord
from bench.tasks.catalogue import TASKS
from bench.terminal import console, duration, say


class SweepProgress:
    """Time left comes from the pace so far, with each run weighted by its training events."""

    def __init__(self, bars: progress.Progress) -> None:
        self._bars = bars
        self._whole = bars.add_task("", total=1, status="")
        self._running: dict[str, progress.TaskID] = {}
        self._started = time.monotonic()
        self.total = self.done = self.reused = 0
        self._work_left = self._work_done = 0

    def expect(self, runs: int, work_each: int) -> None:
        self.total += runs
        self._work_left += runs * work_each
        self._show()

    def on_epoch(self, job: Job, epoch: int) -> None:
        run_id = job.spec.run_id
        if run_id not in self._running:
            self._running[run_id] = self._bars.add_task(job.spec.title, total=None, status="")
        self._bars.update(self._running[run_id], status=f"epoch {epoch}")

    def skip(self, work: int) -> None:
        self.reused += 1
        self.total -= 1
        self._work_left -= work
        self._show()

    def finish(self, record: RunRecord, work: int, arm: str = "") -> None:
        self.done += 1
        self._work_left -= work
        self._work_done += work
        if record.run_id in self._running:
            self._bars.remove_task(self._running.pop(record.run_id))
        primary = TASKS[record.spec.task].primary
        value = record.metrics.get(primary, record.validation)
        if record.status != "finished":
            result = f"{record.status}: {record.reason}"
        else:
            part = "" if record.spec.trial is None else "validation "
            result = f"{part}{primary} {'undefined' if value is None else format(value, '.4f')}"
        times = "; ".join(filter(None, (duration(record.seconds), self._show())))
        title = record.spec.title + (f", {arm}" if arm else "")
        say(f"[{self.done}/{self.total}] {title}: {result} ({times})")

    def _show(self) -> str:
        left = ""
        if self._work_done and self._work_left:
            pace = (time.monotonic() - self._started) / self._work_done
            left = f"about {duration(pace * self._work_left)} left"
        self._bars.update(
            self._whole,
            description=f"{self.done}/{self.total} runs",
            completed=self._work_done,
            total=self._work_done + self._work_left or 1,
            status=left,
        )
        return left


@contextmanager
def sweep_progress() -> Iterator[SweepProgress]:
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[status]}", markup=False),
    )
    with progress.Progress(
        *columns,
        console=console(),
        transient=True,
        refresh_per_second=2,
        disable=not console().is_terminal,
    ) as bars:
        yield SweepProgress(bars)
