"""An output folder: one command at a time writes its records and all that is derived from them."""

import json
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock

from bench.defaults import DEFAULT_BASELINE
from bench.errors import InputError, unknown
from bench.records.records import RunRecord
from bench.records.store import Store
from bench.results.leaderboard import Leaderboard
from bench.results.render.files import Chapter, shares_of, write_tables
from bench.results.render.page import write_page
from bench.results.tables import Tables
from bench.results.tracking.entries import Update, update_of
from bench.results.tracking.store import BackgroundTracker
from bench.storage import PARTIAL, write_text

_PUBLISHING_SHARE = 0.03
"""How much of a sweep's time may go into keeping the tables and MLflow current."""

Tool = Callable[[Tables], Chapter]


class BusyError(InputError):
    pass


class OutputFolder:
    """Making one only reads. To write, get it from `open_folder`."""

    def __init__(self, path: Path, baseline: str | None = None, tools: Sequence[Tool] = ()) -> None:
        self.path = path
        self._tools = tools
        self.store = Store(path)
        try:
            saved = json.loads((path / "folder.json").read_text())
        except (OSError, ValueError):
            saved = {}
        self.id: str = saved.get("id") or uuid.uuid4().hex
        self.baseline: str = baseline or saved.get("baseline", DEFAULT_BASELINE)
        self.skipped: dict[str, str] = saved.get("skipped", {})
        self.tracker = BackgroundTracker(path, self.id)
        self._known_boards: dict[object, Leaderboard] = {}
        self._published = 0
        """How many of the store's added records the tables show."""
        self._next_publication = 0.0

    def tables(self) -> Tables:
        return Tables(self.store, self.baseline, list(self.skipped.values()), self._known_boards)

    def chapters(self, tables: Tables) -> list[Chapter]:
        return [tool(tables) for tool in self._tools]

    def update(self, tables: Tables, chapters: list[Chapter], everything: bool) -> Update:
        entries = [entry for chapter in chapters for entry in chapter.entries]
        views = [view for chapter in chapters for view in chapter.views]
        return update_of(tables, self.path, entries, views, everything)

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
        news = self.store.added[self._published :]
        has_news = any(isinstance(new, RunRecord) and not new.spec.is_rival for new in news)
        if has_news and started >= self._next_publication:
            self.publish(with_page=False)
            cost = time.monotonic() - started + self.tracker.last_cost
            self._next_publication = started + cost / _PUBLISHING_SHARE

    def publish(self, with_page: bool = True, everything: bool = False) -> Tables:
        """MLflow gets what this command has touched, or `everything`."""
        self._published = len(self.store.added)
        self.save_state()
        tables = self.tables()
        chapters = self.chapters(tables)
        write_tables(tables, chapters, self.path)
        if with_page:
            write_page(tables, chapters, self.path)
        self.tracker.offer(self.update(tables, chapters, everything))
        return tables


@contextmanager
def open_folder(
    path: Path, baseline: str | None = None, tools: Sequence[Tool] = ()
) -> Iterator[OutputFolder]:
    """The lock is the operating system's, so it ends with its holder, however that ends."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path / ".lock").acquire(timeout=0)
    except filelock.Timeout as error:
        message = f"Another command is writing to {path}. Wait for it, or choose another --out."
        raise BusyError(message) from error
    except OSError as error:
        message = f"{path} cannot be the output folder ({error.strerror}). Choose another --out."
        raise InputError(message) from error
    with lock:
        for place in ("", "runs", "checkpoints", "plots", "recipes"):
            for leftover in (path / place).glob(f".*{PARTIAL}"):
                leftover.unlink()
        folder = OutputFolder(path, baseline, tools)
        try:
            yield folder
            folder.tracker.finish()
        finally:
            folder.tracker.abandon()


def require_records(path: Path) -> None:
    if not any((path / "runs").glob("*.json")):
        raise InputError(f"{path} holds no run records. Make some with `run`, or check the path.")
