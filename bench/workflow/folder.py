"""An output folder: one command at a time writes its records and all that is derived from them."""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import filelock

from bench.analysis.leaderboard import Leaderboard
from bench.analysis.tables import Tables
from bench.defaults import DEFAULT_BASELINE
from bench.errors import InputError, unknown
from bench.report.files import shares_of, write_tables
from bench.report.tracking.background import BackgroundTracker
from bench.report.tracking.updates import update_after_runs, update_of_everything
from bench.storage import PARTIAL, write_text
from bench.store.records import Finding, RequestRecord, RunRecord
from bench.store.store import Store

_PUBLISHING_SHARE = 0.03
"""How much of a sweep's time may go into keeping the tables and MLflow current."""


class BusyError(InputError):
    pass


class OutputFolder:
    """Making one only reads. To write, get it from `open_folder`."""

    def __init__(self, path: Path, baseline: str | None = None) -> None:
        self.path = path
        self.store = Store(path)
        try:
            saved = json.loads((path / "folder.json").read_text())
        except (OSError, ValueError):
            saved = {}
        self.id: str = saved.get("id") or uuid.uuid4().hex
        self.baseline: str = baseline or saved.get("baseline", DEFAULT_BASELINE)
        self.skipped: dict[str, str] = saved.get("skipped", {})
        self.tracker = BackgroundTracker(path, self.id)
        self._own_requests: list[RequestRecord] = []
        self._new_records: set[str] = set()
        self._known_boards: dict[object, Leaderboard] = {}
        self._has_news = False
        self._next_publication = 0.0

    def tables(self) -> Tables:
        return Tables(self.store, self.baseline, list(self.skipped.values()), self._known_boards)

    def checkpoint(self, model_key: str) -> Path:
        return self.path.resolve() / "checkpoints" / f"{model_key}.pt"

    def add_request(self, request: RequestRecord) -> None:
        """It may replace a migrated record of the same request, whose former names it keeps."""
        listings = (each for earlier in self.store.requests() for each in earlier.listings)
        former = {each.setup: each.former_name for each in listings if each.former_name}
        named = [replace(each, former_name=former.get(each.setup, "")) for each in request.listings]
        request = replace(request, listings=named)
        self.store.add(request)
        self._own_requests.append(request)

    def add_result(self, record: RunRecord) -> None:
        self.store.add(record)
        self._new_records.add(record.id)
        self._has_news |= not record.spec.is_rival

    def add_timings(self, finding: Finding) -> None:
        self.store.add(finding)
        self._new_records.add(finding.id)

    def require_row(self, name: str) -> None:
        present = {record.spec.method for record in self.store.results()}
        if name not in present | {DEFAULT_BASELINE}:
            raise unknown("baseline", name, sorted(present))

    def save_state(self) -> None:
        state = {"id": self.id, "baseline": self.baseline, "skipped": self.skipped}
        write_text(self.path / "folder.json", json.dumps(state, indent=1) + "\n")

    def publish_if_due(self) -> None:
        """Called while runs train. The first time, it works out the tables that are there."""
        if not self._known_boards:
            shares_of(self.tables())
        started = time.monotonic()
        if self._has_news and started >= self._next_publication:
            self.publish(with_page=False)
            cost = time.monotonic() - started + self.tracker.last_cost
            self._next_publication = started + cost / _PUBLISHING_SHARE

    def publish(self, with_page: bool = True, everything: bool = False) -> Tables:
        """MLflow gets what this command has touched, or `everything`."""
        self._has_news = False
        self.save_state()
        tables = self.tables()
        write_tables(tables, self.path)
        if with_page:
            from bench.report.page import write_page

            write_page(tables, self.path)
        if everything:
            update = update_of_everything(tables, self.path)
        else:
            update = update_after_runs(tables, self.path, self._own_requests, self._new_records)
        self.tracker.offer(update)
        return tables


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
        for place in ("", "runs", "checkpoints", "plots", "recipes"):
            for leftover in (path / place).glob(f".*{PARTIAL}"):
                leftover.unlink()
        folder = OutputFolder(path, baseline)
        folder.store.save_migration()
        try:
            yield folder
        except BaseException:
            folder.tracker.abandon()
            raise
        folder.tracker.finish()


def require_records(path: Path) -> None:
    if not any((path / "runs").glob("*.json")):
        raise InputError(
            f"{path} holds no run records. Make some with `python -m bench run --all`, "
            "or name another folder."
        )
