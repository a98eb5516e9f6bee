"""The three kinds of record: results, the requests that asked for them, and other findings."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from bench.plugins.modules import Module
from bench.storage import digest
from bench.store.setup import SetUp
from bench.store.spec import RunSpec


@dataclass(frozen=True)
class RunRecord:
    """The result of a final run or a tuning trial. A trial has no test metrics."""

    spec: RunSpec
    status: Literal["finished", "failed", "not applicable"] = "finished"
    reason: str = ""
    traceback: str = ""
    metrics: dict[str, float | None] = field(default_factory=dict)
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
    influence: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Per metric and slice, the targets' influences summed per bucket of users."""
    encoding_state: Mapping[str, np.ndarray] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    """The encoding's options in effect, its defaults among them."""
    dims: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    created: float = field(default_factory=time.time)

    @property
    def id(self) -> str:
        return self.spec.run_id

    @property
    def is_settled(self) -> bool:
        """Whether running it again would be no use. A trial that diverged would do so again."""
        diverged_in_tuning = bool(self.spec.trial) and self.reason.startswith("Diverged")
        return self.status != "failed" or diverged_in_tuning

    @property
    def stalled(self) -> bool:
        return self.reason.startswith("Stalled")

    def failed(self, reason: str, details: str = "") -> "RunRecord":
        return replace(self, status="failed", reason=reason, traceback=details)


@dataclass(frozen=True)
class Source:
    """Where a table's events came from."""

    location: str = ""
    """A data set's name or a file's path; empty for a DataFrame."""
    columns: str = ""
    is_known: bool = True
    """False where record format 1 left only the name to go by."""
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
    former_name: str = ""
    """What record format 1 called the set-up."""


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
    former_codes: dict[str, str] = field(default_factory=dict)
    """Identities whose results are stored under the hash that record format 1 gave them."""
    requested: float = field(default_factory=time.time)
    """When it was last made. Of two versions of a table's row, the later is shown."""

    @cached_property
    def id(self) -> str:
        """The same request, made again, replaces its record."""
        tables = [(each.setup.id, each.arm, each.rows, each.searches) for each in self.listings]
        return "request-" + digest(tables, asdict(self.study) if self.study else None)


@dataclass(frozen=True)
class Finding:
    """A record of something other than training."""

    id: str
    kind: Literal["audit", "kernels", "probe", "capacity", "advice"]
    content: dict[str, Any]
    created: float = field(default_factory=time.time)


Record = RunRecord | RequestRecord | Finding
