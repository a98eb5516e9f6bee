"""An exported folder as an MLflow model. Stored models name this module, so it must stay."""

import json
import logging
import os
import shutil
import tempfile
import threading
import time
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

import bench
from bench.errors import InputError, unknown
from bench.plugins.loading import Module, copies_of
from bench.serving.folder import COUNTS, Description
from bench.serving.model import load_model
from bench.storage import checkout_folder, write_text

LIBRARIES = (
    *("chardet", "mlflow", "numpy", "pandas", "platformdirs", "pyarrow", "pydantic", "rich"),
    *("safetensors", "scipy", "torch", "tzdata", "xopen"),
)
"""All that a loaded model imports."""
_FIELDS = {
    "next-item": ("history", "at", "k", "items", "exclude"),
    "engagement": ("history", "at", "items"),
}
_PLUGINS = "code/plugins"


def write_mlflow_model(
    mlflow: Any, folder: Path, description: Description, labels: list[str], plugins: list[Module]
) -> None:
    """Into an empty folder, with copies of this package and of the model's plug-ins."""
    requirements = [f"{name}=={version(name).partition('+')[0]}" for name in LIBRARIES]
    # It warns of a signature that comes with no example.
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        code, caches = Path(name, "bench"), shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(bench.__file__).parent, code, ignore=caches)
        for part in ("encodings", "suite"):
            for in_checkout in checkout_folder(part):
                shutil.copytree(in_checkout, code / part, ignore=caches, dirs_exist_ok=True)
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=__name__,
            code_paths=[str(code)],
            pip_requirements=requirements,
            signature=_signature(description.task, labels),
        )
    texts, to_load = copies_of(plugins)
    for path, text in (texts | {"load.json": json.dumps(to_load)}).items():
        write_text(folder / _PLUGINS / path, text)


def _signature(task: str, labels: list[str]) -> Any:
    """Any type passes, so that one bad record does not fail its batch."""
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, Array, ColSpec, ParamSchema, ParamSpec, Schema

    inputs = [ColSpec(AnyType(), name, name == "at") for name in _FIELDS["next-item"]]
    # Only with an array in the signature does MLflow take a lone mapping as one record. No real
    # field can be that array, since a batch would then fail where some records lack it.
    inputs.append(ColSpec(Array(AnyType()), "unused", required=False))
    names = ["request", "item", *(["score"] if task == "next-item" else labels), "error", "warning"]
    outputs = [ColSpec(AnyType(), name, name == "request") for name in dict.fromkeys(names)]
    signature = ModelSignature(Schema([*inputs]), Schema([*outputs]))
    if task == "next-item":
        lists = [ParamSpec(name, "string", [], shape=(-1,)) for name in ("items", "exclude")]
        signature.params = ParamSchema([ParamSpec("k", "long", 10), *lists])
    return signature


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
        listing = folder / _PLUGINS / "load.json"
        carried = json.loads(listing.read_text()) if listing.exists() else []
        self.folder, self.version = folder, _version_of(folder)
        self.model = load_model(folder, list(named) or [folder / _PLUGINS / p for p in carried])
        self.lock = threading.Lock()

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """A row per request. One that is bad gets a row with its `error`, unless all are."""
        from mlflow.exceptions import MlflowException

        if dropped := _DROPPED.take():
            fields = ", ".join(_FIELDS[self.model.task])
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
        is_ranking, fields = self.model.task == "next-item", _FIELDS[self.model.task]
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
