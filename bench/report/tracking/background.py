"""Logging beside training, on a thread of the driver, so that it is never in the way."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from bench.errors import describe
from bench.report.tracking.store import Tracking, import_mlflow
from bench.report.tracking.updates import Update
from bench.terminal import say

BACKLOG_SECONDS = 2.0
"""How long a command that is otherwise done goes on importing older results."""


class BackgroundTracker:
    """Keeps the store in step with the latest update. A failure here loses no run."""

    def __init__(self, out: Path, folder_id: str) -> None:
        self._open = partial(Tracking, out, folder_id)
        self._changed = threading.Condition()
        self._latest: Update | None = None
        self._closing = self._abandoned = self._busy = False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._left_over = 0
        self.backlog_seconds = BACKLOG_SECONDS
        self.error: Exception | None = None
        self.last_cost = 0.0
        """The processor time of the latest update."""

    def offer(self, update: Update) -> None:
        with self._changed:
            self._latest = update
            self._changed.notify_all()
        if self._thread.ident is None:
            # Here, since two threads that import SQLAlchemy at once can see it half made.
            with suppress(ImportError):  # the thread meets it again, and reports it
                import_mlflow()
            self._thread.start()

    def wait(self) -> None:
        """Until the latest update is in."""
        with self._changed:
            self._changed.wait_for(lambda: self._latest is None and not self._busy)

    def abandon(self) -> None:
        self._abandoned = True
        self._close(seconds=5)

    def finish(self) -> None:
        self._close(seconds=10)
        if self._thread.is_alive():
            say("Waiting for MLflow. The tables are written; Ctrl-C loses nothing.")
            self._thread.join()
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

    def _close(self, seconds: float) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        if self._thread.is_alive():
            self._thread.join(seconds)

    def _work(self) -> None:
        tracking = None
        while update := self._next_update():
            started = time.thread_time()
            try:
                tracking = tracking or self._open()
                tracking.write_all(update.news, lambda: self._abandoned)
                self._left_over = tracking.import_backlog(update.backlog, self._is_out_of_time())
                tracking.save_views(update.views)
                tracking.remove_stale(update.current_keys)
                self.error = None
            except Exception as error:  # the next offer tries again, from what the store holds
                tracking, self.error = None, error
            self.last_cost = time.thread_time() - started

    def _next_update(self) -> Update | None:
        with self._changed:
            self._busy = False
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._latest is not None or self._closing)
            update, self._latest, self._busy = self._latest, None, True
        return None if self._abandoned else update

    def _is_out_of_time(self) -> Callable[[], bool]:
        deadline = time.monotonic() + self.backlog_seconds
        return lambda: self._abandoned or time.monotonic() > deadline
