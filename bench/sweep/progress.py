"""Showing how far a sweep has got."""

import time
from typing import Any

from rich import progress

from bench.records.records import RunRecord
from bench.tasks.registry import TASKS
from bench.terminal import CONSOLE, duration, say
from bench.training.job import Job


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
