"""Bringing an MLflow store into step with the entries. Doing it twice adds nothing."""

import logging
import os
import re
import sqlite3
import tempfile
import time
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from bench.errors import describe
from bench.grouping import grouped
from bench.storage import atomic, sqlite_uri
from bench.terminal import say
from bench.views.table import escape_markdown
from bench.views.tracking.entries import EXPERIMENT_ID, VIEW_PREFIX, Entry, Update, View, safe_key

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
"""No calling out, and no minutes of retries. A user's own value for any of these wins."""

_KEY, _VERSION, _FOLDER = "clockwise.key", "clockwise.version", "clockwise.folder"
_OF_TABLES = ("summary-", "tables-", "kernel-", "overall-")
_NOTE = "mlflow.note.content"
_LOOKED_UP_SINGLY, _LONGEST_TAG = 100, 5000

Stop = Callable[[], bool]


@cache
def import_mlflow() -> Any:
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    import mlflow
    import mlflow.store.tracking.sqlalchemy_store

    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.ERROR)
    return mlflow


def external_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI", "")


def _stored_name(experiment: str) -> str:
    """Databricks takes only workspace paths as names."""
    return os.environ.get("BENCH_EXPERIMENT_PREFIX", "") + experiment


class _Held(NamedTuple):
    run_id: str
    version: str


class Tracking:
    """`folder_id` marks this output folder's runs, so that folders can share a server."""

    def __init__(self, out: Path, folder_id: str) -> None:
        self.out = out.resolve()
        self.folder_id = folder_id
        self.mlflow = import_mlflow()
        self.uri = external_uri() or sqlite_uri(ensure_database(out))
        self.client = self.mlflow.MlflowClient(self.uri)
        self._experiments: dict[str, str] = {}
        self._runs: dict[str, dict[str, _Held]] = {}
        """Per experiment's name and key, what is known to be in the store."""
        self._read_whole: set[str] = set()

    def write_all(self, entries: Sequence[Entry], should_stop: Stop = bool) -> int:
        """Returns how many it did not get to."""
        among_many = sum(entry.is_result for entry in entries) > _LOOKED_UP_SINGLY
        for done, entry in enumerate(entries):
            if should_stop():
                return len(entries) - done
            self._bring_up_to_date(entry, among_many)
        return 0

    def import_backlog(self, entries: Sequence[Entry], should_stop: Stop = bool) -> int:
        """As `write_all`. Two commands at once would import each entry twice, so one leaves it."""
        try:
            with filelock.FileLock(self.out / ".import.lock", timeout=0):
                return self.write_all(entries, should_stop)
        except filelock.Timeout:
            return 0

    def _bring_up_to_date(self, entry: Entry, among_many: bool) -> None:
        """An experiment's results are read only `among_many`; one alone is looked up by its key."""
        name, experiment = entry.experiment, self._open(entry.experiment)
        runs = self._runs[name]
        if entry.is_result and name not in self._read_whole:
            if among_many:
                runs |= self._existing(experiment)
                self._read_whole.add(name)
            elif entry.key not in runs:
                runs |= self._existing(experiment, f"tags.`{_KEY}` = '{entry.key}'")
        held = runs.get(entry.key, _Held("", ""))
        if held.version != entry.version:
            runs[entry.key] = _Held(self._write(entry, experiment, held.run_id), entry.version)

    def remove_stale(self, current: Container[tuple[str, str]]) -> None:
        """In the experiments that were written to, the tables and rows that are no longer shown."""
        for name, runs in self._runs.items():
            for key in list(runs):
                if key.startswith(_OF_TABLES) and (name, key) not in current:
                    self.client.delete_run(runs.pop(key).run_id)

    def save_views(self, views: Sequence[View]) -> None:
        """Of the experiments that were written to."""
        for name, saved in grouped(views, lambda view: view.experiment).items():
            if name in self._experiments:
                held = self.client.get_experiment(self._experiments[name])
                # An experiment's own page opens on traces, but it shows its description.
                links = (
                    f"- [{_as_link_text(v.title)}]({v.path(held.experiment_id)[1:]})" for v in saved
                )
                tags = {VIEW_PREFIX + view.key: view.state for view in saved}
                tags[_NOTE] = "\n".join(links)[:_LONGEST_TAG].rpartition(")")[0] + ")"
                for tag in (tag for tag in tags if held.tags.get(tag) != tags[tag]):
                    self.client.set_experiment_tag(held.experiment_id, tag, tags[tag])

    def links(self, views: Sequence[View]) -> Iterator[tuple[str, str]]:
        """Each view that the store has, with its address after the server's own."""
        for name, saved in grouped(views, lambda view: view.experiment).items():
            held = self.client.get_experiment_by_name(_stored_name(name))
            for view in saved:
                if held and VIEW_PREFIX + view.key in held.tags:
                    yield view.title, view.path(held.experiment_id)

    def _open(self, name: str) -> str:
        if name not in self._experiments:
            experiment = self._experiment(_stored_name(name))
            of_tables = "tags.kind != 'run'", "tags.kind != 'trial'"
            self._runs[name] = self._existing(experiment, *of_tables)
            self._experiments[name] = experiment
        return self._experiments[name]

    def _experiment(self, name: str) -> str:
        """The id of the experiment, which is made if need be."""
        location = None if external_uri() else artifacts_uri(self.out)
        if found := self.client.get_experiment_by_name(name):
            if found.lifecycle_stage == "deleted":
                self.client.restore_experiment(found.experiment_id)
            if location in (None, found.artifact_location):
                return str(found.experiment_id)
            # The folder has moved, and MLflow cannot be told where its artifacts now are.
            moved = found.experiment_id
            self.client.rename_experiment(moved, f"{name} (moved {moved})")
            self.client.delete_experiment(moved)
        kind = {"mlflow.experimentKind": "custom_model_development"}
        return str(self.client.create_experiment(name, location, kind))

    def _existing(self, experiment: str, *conditions: str) -> dict[str, _Held]:
        of_folder = [f"tags.`{_FOLDER}` = '{self.folder_id}'"] if external_uri() else []
        search = " and ".join([*of_folder, *conditions])
        found, token = {}, None
        while True:
            page = self.client.search_runs([experiment], search, max_results=1000, page_token=token)
            for run in page:
                tags = run.data.tags
                version = tags.get(_VERSION, "") if run.info.status != "RUNNING" else ""
                key = tags.get(_KEY, "")
                if key in found and key.startswith(_OF_TABLES):  # two commands wrote it at once
                    self.client.delete_run(run.info.run_id)
                    continue
                found[key] = _Held(run.info.run_id, version)
            token = page.token
            if not token:
                return found

    def _write(self, entry: Entry, experiment: str, run_id: str) -> str:
        """The version and the status go in last, so a write that was cut short is done again."""
        kinds = self.mlflow.entities
        now = int(1000 * (entry.ended or time.time()))
        keys = {name: name if name.startswith("mlflow.") else safe_key(name) for name in entry.tags}
        tags = {keys[name]: str(value)[:_LONGEST_TAG] for name, value in entry.tags.items()}
        if _NOTE in tags:
            tags[_NOTE] = tags[_NOTE].replace(EXPERIMENT_ID, experiment)
        if not run_id:
            tags |= {_KEY: entry.key, _FOLDER: self.folder_id}
            started = now - int(1000 * entry.seconds)
            run_id = self.client.create_run(experiment, started, tags, entry.name).info.run_id
            tags = {}
        else:
            tags["mlflow.runName"] = entry.name
        points = [(name, value, 0) for name, value in entry.metrics.items()]
        points += [(n, v, e) for n, curve in entry.curves.items() for e, v in enumerate(curve, 1)]
        metrics = [kinds.Metric(safe_key(n), v, now, at) for n, v, at in points if v is not None]
        for name, text in entry.texts.items():
            self.client.log_text(run_id, text, name)
        if entry.picture and entry.picture.exists():
            self.client.log_artifact(run_id, str(entry.picture))
        params = [kinds.Param(safe_key(name), str(value)) for name, value in entry.params.items()]
        self.client.log_batch(run_id, metrics, params, [kinds.RunTag(*tag) for tag in tags.items()])
        self.client.set_tag(run_id, _VERSION, entry.version)
        self.client.set_terminated(run_id, "FAILED" if entry.failed else "FINISHED", now)
        return run_id


def _as_link_text(title: str) -> str:
    return re.sub(r"[][()]", r"\\\g<0>", escape_markdown(title))


def artifacts_uri(out: Path) -> str:
    return (out.resolve() / "artifacts").as_uri()


def ensure_database(out: Path) -> Path:
    """The folder's own store, which is made if it is missing or damaged."""
    path = out / "mlflow.db"
    if path.exists() and _is_damaged(path):  # MLflow would go on trying it for minutes
        path.replace(path.with_suffix(".db.damaged"))
        say(f"{path} was damaged. It is set aside, and built again from the records.")
    if not path.exists():
        empty = empty_database()
        if not path.exists():  # `ui` may have made it meanwhile
            with atomic(path) as stream:
                stream.write(empty)
    return path


def empty_database() -> bytes:
    """Made elsewhere, since a store whose making was cut short never opens."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "mlflow.db")
        stores = import_mlflow().store.tracking.sqlalchemy_store
        stores.SqlAlchemyStore(sqlite_uri(path), Path(folder).as_uri()).engine.dispose()
        return path.read_bytes()


def _is_damaged(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(path, timeout=30)) as database:
            database.execute("PRAGMA schema_version")
    except sqlite3.DatabaseError as error:
        return not isinstance(error, sqlite3.OperationalError)  # which is a lock, or a full disk
    return False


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
