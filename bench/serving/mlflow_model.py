"""An exported folder as an MLflow model. Stored models name this module, so it must stay."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

import bench
from bench.errors import InputError
from bench.serving.model import ExportedModel, load_model


def write_mlflow_model(mlflow: Any, folder: Path) -> None:
    """Into an empty folder. It has no code of its own, and loads as `load_model` does."""
    requirements = [f"clockwise-bench>={bench.__version__}"]
    mlflow.pyfunc.save_model(str(folder), loader_module=__name__, pip_requirements=requirements)


class _Requests:
    def __init__(self, model: ExportedModel) -> None:
        self.model = model

    def predict(self, model_input: Any, params: object = None) -> pd.DataFrame:
        """A row per request, with `history`, `at`, and `k` or `items`."""
        from mlflow.exceptions import MlflowException

        requests = pd.DataFrame([model_input] if isinstance(model_input, Mapping) else model_input)
        try:
            answers = [self._answer(request) for request in requests.to_dict("records")]
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error
        numbered = [answer.assign(request=number) for number, answer in enumerate(answers)]
        return pd.concat(numbered, ignore_index=True) if numbered else pd.DataFrame()

    def _answer(self, request: dict[Any, Any]) -> pd.DataFrame:
        is_ranking = self.model.task == "next-item"
        for key in ("history", "at", *(() if is_ranking else ("items",))):
            if key not in request:
                raise InputError(f"A request has no {key!r}. Add it to each of dataframe_records.")
        history, at = request["history"], request["at"]
        if is_ranking:
            k = request.get("k", 10)
            # A column that some requests lack has become floats.
            k = (10 if pd.isna(k) else int(k)) if isinstance(k, float) else k
            return self.model.recommend(history, at, k)
        items = request["items"]
        is_described = isinstance(items, list) and any(isinstance(entry, dict) for entry in items)
        return self.model.predict(history, pd.DataFrame(items) if is_described else items, at)


def _load_pyfunc(path: str) -> _Requests:
    plugins = filter(None, os.environ.get("BENCH_PLUGINS", "").split(os.pathsep))
    return _Requests(load_model(path, list(plugins)))
