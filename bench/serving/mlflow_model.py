"""An exported folder as an MLflow model. Stored models name this module, so it must stay."""

import json
import logging
import os
import threading
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from bench.errors import InputError, unknown
from bench.serving.folder import COUNTS
from bench.serving.model import load_model

FIELDS = {
    "next-item": ("history", "at", "k", "items", "exclude"),
    "engagement": ("history", "at", "items"),
}
PLUGINS_FOLDER = "code/plugins"


class _Dropped(threading.local):
    """MLflow drops a field that the signature lacks before the model sees it, and logs that."""

    said, when = "", 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if "ignor" in record.getMessage().lower():
            self.said, self.when = record.getMessage(), time.monotonic()
        return True

    def take(self) -> str:
        said, self.said = self.said, ""
        return said if time.monotonic() - self.when < 1 else ""


_DROPPED = _Dropped()


class _Requests:
    def __init__(self, folder: Path) -> None:
        named = filter(None, os.environ.get("BENCH_PLUGINS", "").split(os.pathsep))
        listing = folder / PLUGINS_FOLDER / "load.json"
        carried = json.loads(listing.read_text()) if listing.exists() else []
        self.folder, self.version = folder, _version_of(folder)
        self.model = load_model(
            folder, list(named) or [folder / PLUGINS_FOLDER / p for p in carried]
        )
        self.lock = threading.Lock()

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """A row per request. One that is bad gets a row with its `error`, unless all are."""
        from mlflow.exceptions import MlflowException

        if dropped := _DROPPED.take():
            fields = ", ".join(FIELDS[self.model.task])
            raise MlflowException.invalid_parameter_value(
                f"The fields are {fields}. MLflow: {dropped}"
            )
        requests = pd.DataFrame([model_input] if isinstance(model_input, Mapping) else model_input)
        defaults = {name: value for name, value in (params or {}).items() if value != []}
        with self.lock:
            if (now := _version_of(self.folder)) != self.version:  # `refresh` has run
                self.version, self.model = now, load_model(self.folder)
            answers = [self._rows(defaults, request) for request in requests.to_dict("records")]
        if answers and all(rows and "error" in rows[0] for rows in answers):
            raise MlflowException.invalid_parameter_value(answers[0][0]["error"])
        rows = [row | {"request": number} for number, rows in enumerate(answers) for row in rows]
        reply = pd.DataFrame(rows, dtype=object)  # or one missing value would make floats of ids
        return (
            reply.where(reply.notna(), None)
            if "error" in reply
            else reply.fillna("").infer_objects()
        )

    def _rows(self, defaults: dict[str, Any], record: dict[Any, Any]) -> list[dict[Any, Any]]:
        given = {k: v for k, v in record.items() if not (pd.api.types.is_scalar(v) and pd.isna(v))}
        try:
            with warnings.catch_warnings(
                record=True, action="always", category=UserWarning
            ) as said:
                answer = self._answer(defaults | given)
        except InputError as error:
            return [{"error": str(error)}]
        if said:
            answer["warning"] = " ".join(str(warning.message) for warning in said)
        return answer.to_dict("records")

    def _answer(self, request: dict[str, Any]) -> pd.DataFrame:
        is_ranking, fields = self.model.task == "next-item", FIELDS[self.model.task]
        for name in request.keys() - fields:
            raise unknown("field", name, fields)
        for name in fields[: 2 if is_ranking else 3]:
            if name not in request:
                raise InputError(f"A request has no {name!r}. Add it to each of dataframe_records.")
        if isinstance(k := request.get("k"), float) and k.is_integer():  # where some lack it
            request["k"] = int(k)
        return (self.model.recommend if is_ranking else self.model.predict)(**request)


def _version_of(folder: Path) -> int:
    return (folder / COUNTS).stat().st_mtime_ns if (folder / COUNTS).exists() else 0


def _load_pyfunc(path: str) -> _Requests:
    logging.getLogger("mlflow.models.utils").addFilter(_DROPPED)
    return _Requests(Path(path))
