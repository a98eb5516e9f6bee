"""Converting records to and from JSON, in the current format."""

import base64
import json
import zlib
from collections.abc import Callable
from dataclasses import fields
from functools import cache
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError

from bench.records.findings import FINDINGS, Finding
from bench.records.records import RequestRecord, RunRecord
from bench.records.setup import Settings
from bench.tasks.registry import TASKS

FORMAT_VERSION = 4

Record = RunRecord | RequestRecord | Finding
Body = dict[str, Any]
"""A record, or a part of one, as `json.loads` returns it."""
Built = TypeVar("Built")

_CLASSES: dict[str, type[Record]] = {
    "run": RunRecord,
    "trial": RunRecord,
    "request": RequestRecord,
    **{finding.kind: finding for finding in FINDINGS},
}
_adapter_for: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class NotUnderstood(Exception):
    """A record is whole, but holds something that this version of Clockwise does not know."""


def to_json(record: Record) -> str:
    """Return the text of a record's file."""
    body = _as_object(record)
    if isinstance(record, RunRecord):
        kind = "trial" if record.spec.trial else "run"
        body = {"run_id": body.pop("id"), **body}
    elif isinstance(record, RequestRecord):
        kind = "request"
    else:
        kind = record.kind
    body = {"format_version": FORMAT_VERSION, "kind": kind, **body}
    return json.dumps(body, allow_nan=False, default=_as_object) + "\n"


def from_json(text: str) -> Record:
    """Return the record that `to_json` wrote as this text."""
    return from_body(json.loads(text))


def from_body(body: Body) -> Record:
    """Return the record that this parsed JSON describes.

    Raise `NotUnderstood` for a kind of record, a task or a field that this release does not know,
    and `ValueError` for an invalid value.
    """
    values = {key: value for key, value in body.items() if key not in ("format_version", "kind")}
    if body["kind"] not in _CLASSES:
        raise NotUnderstood(f"the kind {body['kind']!r}")
    if _CLASSES[body["kind"]] is RunRecord:
        values["id"] = values.pop("run_id")
    for part in parts_with_settings(body):
        if part["task"] not in TASKS:
            raise NotUnderstood(f"the task {part['task']!r}")
    return build(_CLASSES[body["kind"]], values)


def build(cls: type[Built], values: Body) -> Built:
    """Return an instance of a dataclass, made from values whose types are checked.

    Raise `NotUnderstood` for a field or a choice that a later release may have added, and
    `ValueError` for any other fault.
    """
    try:
        built: Built = _adapter_for(cls).validate_python(values, extra="forbid")
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["type"] not in ("unexpected_keyword_argument", "literal_error", "enum"):
            raise
        kind = "setting" if cls is Settings or "settings" in fault["loc"] else "field"
        raise NotUnderstood(f"the {kind} {fault['loc'][-1]!r}") from error
    return built


def parts_with_settings(body: Body) -> list[Body]:
    """Return the parts of a record that hold settings: a run's spec, or a request's set-ups."""
    if "spec" in body:
        return [body["spec"]]
    return [listing["setup"] for listing in body.get("listings", ())]


def _as_object(value: Any) -> Body:
    """Return the JSON object that stands for an array or a dataclass."""
    if isinstance(value, np.ndarray | np.generic):
        data = base64.b64encode(zlib.compress(value.tobytes())).decode()
        return {"dtype": value.dtype.str, "shape": value.shape, "zlib_base64": data}
    return {field.name: getattr(value, field.name) for field in fields(value)}
