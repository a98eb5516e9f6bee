"""Records as JSON."""

import base64
import json
import zlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

from bench.plugins.modules import Module
from bench.store.records import Finding, Listing, Record, RequestRecord, RunRecord, Source, Study
from bench.store.settings import Settings
from bench.store.setup import DataVersion, MetricInfo, SetUp
from bench.store.spec import RunSpec, Trial
from bench.tasks.catalogue import TASKS

FORMAT_VERSION = 2

Body = dict[str, Any]
Built = TypeVar("Built")

_ARRAYS = ("influence", "encoding_state")
_FINDINGS = ("audit", "kernels", "probe", "capacity", "advice")


class NotUnderstood(Exception):
    """A whole record that has something which this version of Clockwise does not know."""


def to_json(record: Record) -> str:
    body = _plain(record)
    if isinstance(record, RunRecord):
        body = {"kind": "trial" if record.spec.trial else "run", "run_id": record.id, **body}
    elif isinstance(record, RequestRecord):
        body = {"kind": "request", **body}
    return json.dumps({"format_version": FORMAT_VERSION, **body}, allow_nan=False) + "\n"


def from_json(text: str) -> Record:
    return from_body(json.loads(text))


def from_body(body: Body) -> Record:
    body = {key: value for key, value in body.items() if key not in ("format_version", "run_id")}
    if body["kind"] in _FINDINGS:
        return build(Finding, body)
    kind = body.pop("kind")
    if kind == "request":
        return _request(body)
    if kind not in ("run", "trial"):
        raise NotUnderstood(f"the kind {kind!r}")
    arrays = {name: unpack_all(body[name]) for name in _ARRAYS}
    return build(RunRecord, body | arrays | {"spec": _spec(body["spec"])})


def build(cls: type[Built], values: Body) -> Built:
    for key in values.keys() - _field_names(cls):
        raise NotUnderstood(f"the {'setting' if cls is Settings else 'field'} {key!r}")
    if "task" in values and values["task"] not in TASKS:
        raise NotUnderstood(f"the task {values['task']!r}")
    return cls(**values)


def _field_names(cls: Any) -> set[str]:
    return {each.name for each in fields(cls)}


def _spec(body: Body) -> RunSpec:
    trial = build(Trial, body["trial"]) if body["trial"] else None
    return build(RunSpec, body | {"settings": build(Settings, body["settings"]), "trial": trial})


def _request(body: Body) -> RequestRecord:
    parts = {
        "listings": [_listing(each) for each in body["listings"]],
        "study": build(Study, body["study"]) if body["study"] else None,
        "plugins": [build(Module, each) for each in body["plugins"]],
    }
    return build(RequestRecord, body | parts)


def _listing(body: Body) -> Listing:
    parts = {
        "setup": _setup(body["setup"]),
        "source": build(Source, body["source"]),
        "rivals": tuple(body["rivals"]),
    }
    return build(Listing, body | parts)


def _setup(body: Body) -> SetUp:
    parts = {
        "data": build(DataVersion, body["data"]),
        "settings": build(Settings, body["settings"]),
        "reading": tuple(map(tuple, body["reading"])),
        "options": tuple(map(tuple, body["options"])),
        "fixed": tuple(body["fixed"]),
        "more_metrics": tuple(build(MetricInfo, each) for each in body["more_metrics"]),
    }
    return build(SetUp, body | parts)


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, float):
        data = base64.b64encode(zlib.compress(value.tobytes())).decode()
        return {"dtype": value.dtype.str, "shape": value.shape, "zlib_base64": data}
    return value


def unpack_all(packed: Body) -> dict[str, np.ndarray]:
    return {name: _unpack(array) for name, array in packed.items()}


def _unpack(array: Body) -> np.ndarray:
    data = zlib.decompress(base64.b64decode(array["zlib_base64"]))
    return np.frombuffer(data, array["dtype"]).reshape(array["shape"])
