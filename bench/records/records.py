"""The three kinds of record (results, requests for them, and other findings), and their JSON."""

import base64
import json
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_args

import numpy as np
from pydantic import PlainValidator, TypeAdapter, ValidationError

from bench.plugins.loading import Module
from bench.records.setup import RunSpec, Settings, SetUp, without_retired
from bench.storage import digest
from bench.tasks.metric import TASKS, as_loss, primary_metric


def _unpacked(stored: dict[str, Any]) -> np.ndarray:
    data = zlib.decompress(base64.b64decode(stored["zlib_base64"]))
    return np.frombuffer(data, stored["dtype"]).reshape(stored["shape"])


Array = Annotated[np.ndarray, PlainValidator(_unpacked)]


@dataclass(frozen=True)
class RunRecord:
    """The result of a final run or a tuning trial. A trial has no test metrics."""

    spec: RunSpec
    status: Literal["finished", "failed", "not applicable"] = "finished"
    reason: str = ""
    traceback: str = ""
    metrics: dict[str, int | float | None] = field(default_factory=dict)
    """Test metrics and costs; None where undefined."""
    lower_is_better: dict[str, bool] = field(default_factory=dict)
    """For each of those that can get a verdict."""
    validation: float | None = None
    """The primary metric at the best epoch."""
    curves: dict[str, list[float | None]] = field(default_factory=dict)
    best_epoch: int = 0
    undertrained: bool = False
    """It met the epoch limit while still improving."""
    is_control: bool = False
    """Its encoding knows nothing that the baseline does not, so a winner should be ahead of it."""
    clockless: str = ""
    """For a rival that reads the clock, the same one without."""
    slices: dict[str, float] = field(default_factory=dict)
    slice_targets: dict[str, int] = field(default_factory=dict)
    influence: Mapping[str, Array] = field(default_factory=dict)
    """Per metric and slice, the targets' influences summed per bucket of users."""
    encoding_state: Mapping[str, Array] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    """The encoding's options in effect, its defaults among them."""
    dims: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    created: float = field(default_factory=time.time)
    id: str = ""
    """A stored record keeps the one that it was stored under. A new one gets its spec's."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "id", self.id or self.spec.run_id)

    @property
    def is_settled(self) -> bool:
        """Whether running it again would be no use, as for a trial with settings that fail."""
        is_own_fault = self.reason.startswith(("Diverged", "Unsound"))
        return self.status != "failed" or (bool(self.spec.trial) and is_own_fault)

    @property
    def stalled(self) -> bool:
        return self.reason.startswith("Stalled")

    def failed(self, reason: str, details: str = "") -> "RunRecord":
        return replace(self, status="failed", reason=reason, traceback=details)


def best_trial(trials: Sequence[RunRecord]) -> RunRecord | None:
    """The best on validation data; of equals, the earliest. None if all have failed."""

    def loss(trial: RunRecord) -> float:
        return as_loss(trial.validation or 0.0, primary_metric(trial.spec.task).lower_is_better)

    return min((trial for trial in trials if trial.validation is not None), key=loss, default=None)


def parameters_of(trial: RunRecord | None) -> dict[str, Any]:
    return trial.spec.trial.parameters if trial and trial.spec.trial else {}


@dataclass(frozen=True)
class Source:
    """Where a table's events came from."""

    location: str = ""
    """A data set's name or a file's path; empty for a DataFrame."""
    columns: str = ""
    query: str = ""


@dataclass(frozen=True)
class Listing:
    """What one request put into one table."""

    setup: SetUp
    source: Source = Source()
    rows: dict[str, list[str]] = field(default_factory=dict)
    """For each encoding and rival, the ids of its runs. Some may not have ended."""
    rivals: tuple[str, ...] = ()
    searches: dict[str, str] = field(default_factory=dict)
    """In place of `rows`, for a table of tuning: each encoding's search."""
    arm: str = ""
    modules: dict[str, list[str]] = field(default_factory=dict)
    """For each row that is a user's plug-in, which of the request's modules it needs."""


@dataclass(frozen=True)
class Study:
    """What an ablation says about itself. Its arms are the listings of its request."""

    name: str
    description: str = ""
    encodings: list[str] = field(default_factory=list)
    """In the order to show them."""
    published: dict[str, Any] = field(default_factory=dict)
    """`labels`, and per metric and encoding a published value for each of them."""


@dataclass(frozen=True)
class RequestRecord:
    """Which results belong to which tables, and all that a recipe needs to repeat them."""

    listings: list[Listing]
    study: Study | None = None
    plugins: list[Module] = field(default_factory=list)
    requested: float = field(default_factory=time.time)
    """When it was last made. Of two versions of a table's row, the later is shown."""
    id: str = ""
    """As a run's. The same request, made again, replaces its record."""

    def __post_init__(self) -> None:
        tables = [(part.setup.id, part.arm, part.rows, part.searches) for part in self.listings]
        made = "request-" + digest(tables, asdict(self.study) if self.study else None)
        object.__setattr__(self, "id", self.id or made)


@dataclass(frozen=True)
class Finding:
    """A record of something other than training."""

    id: str
    kind: Literal["audit", "kernels", "probe", "capacity", "advice", "cost"]
    content: dict[str, Any]
    created: float = field(default_factory=time.time)


Record = RunRecord | RequestRecord | Finding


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
    body = {"format_version": FORMAT_VERSION} | body
    return json.dumps(body, allow_nan=False, default=_plain) + "\n"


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


def _plain(value: Any) -> Body:
    """What JSON has in place of an array or a dataclass."""
    if isinstance(value, np.ndarray | np.generic):
        data = base64.b64encode(zlib.compress(value.tobytes())).decode()
        return {"dtype": value.dtype.str, "shape": value.shape, "zlib_base64": data}
    return {field.name: getattr(value, field.name) for field in fields(value)}
