"""An output folder: one command at a time writes its records and all that is derived from them."""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from bench.errors import InputError
from bench.experiment.records import RecordStore
from bench.report.contents import Contents
from bench.report.files import write_tables
from bench.report.tracking.background import BackgroundTracker
from bench.report.tracking.entries import entries
from bench.storage import PARTIAL, write_text
from bench.tasks.catalogue import DEFAULT_BASELINE

_PUBLISHING_SHARE = 0.03
"""How much of a sweep's time may go into keeping the tables and MLflow current."""


class BusyError(InputError):
    pass


class OutputFolder:
    def __init__(self, path: Path, baseline: str | None) -> None:
        self.path = path
        self.store = RecordStore(path)
        try:
            saved = json.loads((path / "folder.json").read_text())
        except (OSError, ValueError):
            saved = {}
        self.id: str = saved.get("id") or uuid.uuid4().hex
        self.baseline: str = baseline or saved.get("baseline", DEFAULT_BASELINE)
        self.skipped: dict[str, str] = saved.get("skipped", {})
        self.tracker = BackgroundTracker(path, self.id)
        self._next_publication = 0.0

    def contents(self) -> Contents:
        return Contents(self.store, self.baseline, list(self.skipped.values()))

    def checkpoint(self, model_key: str) -> Path:
        return self.path.resolve() / "checkpoints" / f"{model_key}.pt"

    def publish_if_due(self) -> bool:
        if (started := time.monotonic()) < self._next_publication:
            return False
        self.publish(with_page=False)
        cost = time.monotonic() - started + self.tracker.last_cost
        self._next_publication = started + cost / _PUBLISHING_SHARE
        return True

    def save_state(self) -> None:
        state = {"id": self.id, "baseline": self.baseline, "skipped": self.skipped}
        write_text(self.path / "folder.json", json.dumps(state, indent=1) + "\n")

    def publish(self, with_page: bool = True) -> Contents:
        self.save_state()
        contents = self.contents()
        write_tables(contents, self.path)
        if with_page:
            from bench.report.page import write_page

            write_page(contents, self.path)
        self.tracker.offer(list(entries(contents, self.path)))
        return contents


@contextmanager
def open_folder(path: Path, baseline: str | None = None) -> Iterator[OutputFolder]:
    """The lock is the operating system's, so it ends with its holder, however that ends."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path / ".lock").acquire(timeout=0)
    except filelock.Timeout as error:
        raise BusyError(
            f"Another command is writing to {path}. Wait for it, or choose another --out."
        ) from error
    except OSError as error:
        raise InputError(
            f"{path} cannot be the output folder ({error.strerror}). Choose another --out."
        ) from error
    with lock:
        for place in ("", "runs", "checkpoints", "plots"):
            for leftover in (path / place).glob(f".*{PARTIAL}"):
                leftover.unlink()
        folder = OutputFolder(path, baseline)
        try:
            yield folder
        except BaseException:
            folder.tracker.close(finish=False)
            raise
        folder.tracker.close(finish=True)


def require_records(path: Path) -> None:
    if not any((path / "runs").glob("*.json")):
        raise InputError(
            f"{path} holds no run records. Make some with `python -m bench run --all`, "
            "or name another folder."
        )
