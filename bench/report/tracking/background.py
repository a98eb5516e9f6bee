"""Logging beside training, on a thread of the driver, so that it is never in the way."""

import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from bench.errors import describe
from bench.report.tracking.entries import Entry
from bench.report.tracking.store import Tracking, import_mlflow
from bench.terminal import say


class BackgroundTracker:
    """Keeps the store in step with the latest entries. A failure here loses no run."""

    def __init__(self, out: Path, folder_id: str) -> None:
        self._open = partial(Tracking, out, folder_id)
        self._changed = threading.Condition()
        self._latest: list[Entry] | None = None
        self._closing = self._abandoned = self._busy = False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self.error: Exception | None = None
        self.last_cost = 0.0
        """The processor time of the latest update."""

    def offer(self, entries: list[Entry]) -> None:
        with self._changed:
            self._latest = entries
            self._changed.notify_all()
        if self._thread.ident is None:
            # Here, since two threads that import SQLAlchemy at once can see it half made.
            with suppress(ImportError):  # the thread meets it again, and reports it
                import_mlflow()
            self._thread.start()

    def wait(self) -> None:
        """Until the latest entries are in."""
        with self._changed:
            self._changed.wait_for(lambda: self._latest is None and not self._busy)

    def close(self, finish: bool) -> None:
        """With `finish`, wait until the latest entries are in."""
        with self._changed:
            self._closing, self._abandoned = True, not finish
            self._changed.notify_all()
        if self._thread.is_alive():
            self._thread.join(5)
        if finish and self._thread.is_alive():
            say("Waiting for MLflow. The tables are written; Ctrl-C loses nothing.")
            self._thread.join()
        if finish and self.error:
            say(
                f"MLflow was not updated ({describe(self.error)}). The runs and tables are saved: "
                "check MLFLOW_TRACKING_URI and the disk, then run `python -m bench report`."
            )

    def _work(self) -> None:
        tracking = None
        while True:
            with self._changed:
                self._busy = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._latest is not None or self._closing)
                entries, self._latest, self._busy = self._latest, None, True
            if entries is None or self._abandoned:
                return
            started = time.thread_time()
            try:
                tracking = tracking or self._open()
                tracking.sync(entries, lambda: self._abandoned)
                self.error = None
            except Exception as error:  # the next offer tries again, from what the store holds
                tracking, self.error = None, error
            self.last_cost = time.thread_time() - started
