"""The records of training: the result of each run, and the requests that list those results."""

import base64
import time
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import PlainValidator

from bench.plugins.loading import Module
from bench.records.setup import RunSpec, SetUp
from bench.storage import digest
from bench.tasks.metric import as_loss, primary_metric


def _unpacked(stored: dict[str, Any]) -> np.ndarray:
    data = zlib.decompress(base64.b64decode(stored["zlib_base64"]))
    return np.frombuffer(data, stored["dtype"]).reshape(stored["shape"])


Array = Annotated[np.ndarray, PlainValidator(_unpacked)]


Environment = dict[str, Any]
"""The versions, the hardware and the kernels that a run or a timing had."""


class FailureKind(StrEnum):
    """The reason why a run failed."""

    DIVERGED = "diverged"
    """The loss or a score was not finite."""
    UNSOUND = "unsound"
    """The encoding or the backbone failed a check."""
    STALLED = "stalled"
    """A plug-in did not return within its deadline."""
    LOST = "lost"
    """The worker died, or the cluster gave no answer."""
    ERROR = "error"
    """Any other exception was raised."""


@dataclass(frozen=True)
class RunRecord:
    """The result of a final run or a tuning trial. A trial has no test metrics."""

    spec: RunSpec
    status: Literal["finished", "failed", "not applicable"] = "finished"
    failure: FailureKind | None = None
    reason: str = ""
    """The words that tell a user why the run failed, or why it is not applicable."""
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
    environment: Environment = field(default_factory=dict)
    seconds: float = 0.0
    created: float = field(default_factory=time.time)
    id: str = ""
    """A stored record keeps the one that it was stored under. A new one gets its spec's."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "id", self.id or self.spec.run_id)

    @property
    def is_settled(self) -> bool:
        """Whether the result is final, so that a repeated command does not try the run again.

        A failed run is tried again, unless it is a trial whose own settings made it fail.
        """
        if self.status != "failed":
            return True
        is_fault_of_settings = self.failure in (FailureKind.DIVERGED, FailureKind.UNSOUND)
        return is_fault_of_settings and self.spec.trial is not None

    def failed(self, kind: FailureKind, reason: str, traceback: str = "") -> "RunRecord":
        """Return a copy of this record that is marked as failed."""
        return replace(self, status="failed", failure=kind, reason=reason, traceback=traceback)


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
        if self.id:
            return
        tables = [(part.setup.id, part.arm, part.rows, part.searches) for part in self.listings]
        made = "request-" + digest(tables, asdict(self.study) if self.study else None)
        object.__setattr__(self, "id", made)
