"""Bringing an MLflow store into step with the entries. Doing it twice adds nothing."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from bench.report.tracking.database import artifacts_uri, ensure_database
from bench.report.tracking.entries import VIEW, VIEW_TAG, Entry, Experiment, safe_key
from bench.storage import sqlite_uri

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
"""No calling out, and no minutes of retries. A user's own value for any of these wins."""

_KEY, _VERSION, _FOLDER = "clockwise.key", "clockwise.version", "clockwise.folder"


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


class Tracking:
    """`folder_id` marks this output folder's runs, so that folders can share a server."""

    def __init__(self, out: Path, folder_id: str) -> None:
        self.out = out.resolve()
        self.folder_id = folder_id
        self.mlflow = import_mlflow()
        self.uri = external_uri() or sqlite_uri(ensure_database(out))
        self.client = self.mlflow.MlflowClient(self.uri)
        self._experiments: dict[str, str] = {}
        self._runs: dict[str, dict[str, tuple[str, str]]] = {}
        """Per experiment and key, the run's id and the version that it holds."""

    def write(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            runs = self._runs[experiment := self._open(entry.experiment)]
            run_id, version = runs.get(entry.key, ("", ""))
            if version != entry.version:
                runs[entry.key] = self._write(entry, experiment, run_id), entry.version

    def sync(self, entries: Iterable[Entry], interrupted: Callable[[], bool] = bool) -> None:
        """Write these entries, and remove the table rows that are no longer among them."""
        wanted = set()
        for entry in entries:
            if interrupted():
                return
            self.write([entry])
            wanted.add((self._open(entry.experiment), entry.key))
        for experiment, runs in self._runs.items():
            for key in [key for key in runs if (experiment, key) not in wanted]:
                if key.startswith(("summary-", "kernel-")):
                    self.client.delete_run(runs.pop(key)[0])

    def links(self) -> Iterator[tuple[str, str]]:
        """Each experiment's name, and the address of its leaderboard after the server's own."""
        for each in sorted(self.client.search_experiments(), key=lambda each: each.name):
            if VIEW_TAG in each.tags:
                query = f"viewStateShareKey={VIEW}&workflowType=machine_learning"
                yield each.name, f"/#/experiments/{each.experiment_id}/runs?{query}"

    def _open(self, experiment: Experiment) -> str:
        if experiment.name not in self._experiments:
            found = self.client.get_experiment_by_name(experiment.name)
            if not found:
                location = None if external_uri() else artifacts_uri(self.out)
                kind = {"mlflow.experimentKind": "custom_model_development"}
                found = self.client.get_experiment(
                    self.client.create_experiment(experiment.name, location, kind)
                )
            elif found.lifecycle_stage == "deleted":
                self.client.restore_experiment(found.experiment_id)
            if found.tags.get(VIEW_TAG) != experiment.view:
                self.client.set_experiment_tag(found.experiment_id, VIEW_TAG, experiment.view)
            self._runs[found.experiment_id] = dict(self._existing(found.experiment_id))
            self._experiments[experiment.name] = found.experiment_id
        return self._experiments[experiment.name]

    def _existing(self, experiment: str) -> Iterator[tuple[str, tuple[str, str]]]:
        own = f"tags.`{_FOLDER}` = '{self.folder_id}'" if external_uri() else ""
        token = None
        while True:
            page = self.client.search_runs([experiment], own, max_results=1000, page_token=token)
            for run in (run for run in page if _KEY in run.data.tags):
                version = run.data.tags.get(_VERSION, "") if run.info.status != "RUNNING" else ""
                yield run.data.tags[_KEY], (run.info.run_id, version)
            if not (token := page.token):
                return

    def _write(self, entry: Entry, experiment: str, run_id: str) -> str:
        """The version and the status go in last, so a write that was cut short is done again."""
        kinds = self.mlflow.entities
        now = int(1000 * (entry.ended or time.time()))
        tags = {safe_key(name): str(value)[:5000] for name, value in entry.tags.items()}
        if not run_id:
            own = {_KEY: entry.key, _FOLDER: self.folder_id}
            started = now - int(1000 * entry.seconds)
            run_id = self.client.create_run(experiment, started, tags | own, entry.name).info.run_id
            tags = {}
        points = [(name, value, 0) for name, value in entry.metrics.items()]
        points += [(n, v, e) for n, curve in entry.curves.items() for e, v in enumerate(curve, 1)]
        metrics = [
            kinds.Metric(safe_key(n), v, now, step) for n, v, step in points if v is not None
        ]
        for name, text in entry.texts.items():
            self.client.log_text(run_id, text, name)
        if entry.picture and entry.picture.exists():
            self.client.log_artifact(run_id, str(entry.picture))
        params = [kinds.Param(safe_key(name), str(value)) for name, value in entry.params.items()]
        self.client.log_batch(run_id, metrics, params, [kinds.RunTag(*tag) for tag in tags.items()])
        self.client.set_tag(run_id, _VERSION, entry.version)
        self.client.set_terminated(run_id, "FAILED" if entry.failed else "FINISHED", now)
        return run_id
