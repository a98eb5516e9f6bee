"""Records as JSON, in today's format and from format 2."""

import base64
import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, TypeVar, get_args

import numpy as np
from pydantic import TypeAdapter, ValidationError

from bench.records.records import Finding, Record, RequestRecord, RunRecord
from bench.records.settings import Settings, without_retired
from bench.tasks.metric import TASKS

FORMAT_VERSION = 3

Body = dict[str, Any]
Built = TypeVar("Built")

_KINDS: dict[str, type[Record]] = {"run": RunRecord, "trial": RunRecord, "request": RequestRecord}
_FINDINGS = get_args(Finding.__annotations__["kind"])
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class NotUnderstood(Exception):
    """A whole record that has something which this version of Clockwise does not know."""


def to_json(record: Record) -> str:
    body = _plain(record)
    if isinstance(record, RunRecord):
        body = {"kind": "trial" if record.spec.trial else "run", "run_id": body.pop("id"), **body}
    elif isinstance(record, RequestRecord):
        body = {"kind": "request", **body}
    return json.dumps({"format_version": FORMAT_VERSION, **body}, allow_nan=False) + "\n"


def from_json(text: str) -> Record:
    return from_body(json.loads(text))


def from_body(body: Body, file_stem: str = "") -> Record:
    body = dict(body)
    if body.pop("format_version") == 2:
        _upgrade(body, file_stem)
    if body["kind"] in _FINDINGS:
        return build(Finding, body)
    if (kind := body.pop("kind")) not in _KINDS:
        raise NotUnderstood(f"the kind {kind!r}")
    if "run_id" in body:
        body["id"] = body.pop("run_id")
    for part in _with_settings(body):
        if part["task"] not in TASKS:
            raise NotUnderstood(f"the task {part['task']!r}")
    return build(_KINDS[kind], body)


def build(cls: type[Built], values: Body) -> Built:
    """Raises `NotUnderstood` for what a later version may have written, and else `ValueError`."""
    try:
        built: Built = _adapter(cls).validate_python(values, extra="forbid")
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["type"] not in ("unexpected_keyword_argument", "literal_error"):
            raise
        kind = "setting" if cls is Settings or "settings" in fault["loc"] else "field"
        raise NotUnderstood(f"the {kind} {fault['loc'][-1]!r}") from error
    return built


def _upgrade(body: Body, file_stem: str) -> None:
    """Format 2 had a request's id in its file's name alone, and fields for reusing format 1."""
    for part in _with_settings(body):
        part["settings"], part["retired"] = without_retired(part["settings"])
    if body["kind"] == "request":
        body["id"] = file_stem
        body.pop("former_codes", None)
        for listing in body["listings"]:
            listing.pop("former_name", None)
            listing["source"].pop("is_known", None)


def _with_settings(body: Body) -> list[Body]:
    """A run's spec, or a request's set-ups."""
    setups = [listing["setup"] for listing in body.get("listings", ())]
    return [body["spec"]] if "spec" in body else setups


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, float):
        data = base64.b64encode(zlib.compress(value.tobytes())).decode()
        return {"dtype": value.dtype.str, "shape": value.shape, "zlib_base64": data}
    return value
