"""Logging beside training, on a thread of the driver, so that it is never in the way."""

import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from bench.errors import describe
from bench.results.tracking.entries import Update
from bench.results.tracking.store import Tracking, import_mlflow
from bench.terminal import say


class BackgroundTracker:
    """Keeps the store in step with the latest update. A failure here loses no run."""

    def __init__(self, out: Path, folder_id: str) -> None:
        self._tracking = cache(partial(Tracking, out, folder_id))
        self._thread = ThreadPoolExecutor(1)
        self._pending: list[Future[None]] = []
        self._abandoned = False
        self._left_over = 0
        self.backlog_seconds = 2.0
        """How long a command that is otherwise done goes on importing older results."""
        self.error: Exception | None = None
        self.last_cost = 0.0
        """The processor time of the latest update."""

    def offer(self, update: Update) -> None:
        """It takes the place of any update that has not begun."""
        # Here, since two threads that import SQLAlchemy at once can see it half made.
        with suppress(ImportError):  # the thread meets it again, and reports it
            import_mlflow()
        for future in self._pending:
            future.cancel()
        self._pending = [self._thread.submit(self._write, update)]

    def wait(self) -> None:
        """Until the latest update is in."""
        wait(self._pending)

    def abandon(self) -> None:
        self._abandoned = True
        self._thread.shutdown(wait=False, cancel_futures=True)

    def finish(self) -> None:
        if wait(self._pending, timeout=10).not_done:
            say("Waiting for MLflow. The tables are written; Ctrl-C loses nothing.")
        self._thread.shutdown()
        if self.error:
            say(
                f"MLflow was not updated ({describe(self.error)}). The runs and tables are saved: "
                "check MLFLOW_TRACKING_URI and the disk, then run `python -m bench report`."
            )
        elif self._left_over:
            say(
                f"MLflow may lack {self._left_over:,} older entries. `ui` imports them while it "
                "serves, and `report --wait` at once."
            )

    def _write(self, update: Update) -> None:
        started = time.thread_time()
        try:
            tracking = self._tracking()
            tracking.write_all(update.news, lambda: self._abandoned)
            until = time.monotonic() + self.backlog_seconds
            self._left_over = tracking.import_backlog(
                update.backlog, lambda: self._abandoned or time.monotonic() > until
            )
            tracking.save_views(update.views)
            tracking.remove_stale(update.current_keys)
            self.error = None
        except Exception as error:  # the next offer tries again, from what the store holds
            self._tracking.cache_clear()
            self.error = error
        self.last_cost = time.thread_time() - started
