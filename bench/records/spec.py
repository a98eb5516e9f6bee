"""All that decides a result, and the keys that are made from it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from bench.records.settings import Pairs, Settings
from bench.storage import digest

PROTOCOL_VERSION = 2
"""Goes up whenever a change to the harness changes results."""


@dataclass(frozen=True)
class Trial:
    search: str
    """The id of the search that it belongs to: one encoding's tuning on one data set and task."""
    number: int
    parameters: dict[str, Any] = field(default_factory=dict)
    """What was proposed, under the names of the search space; also in settings and options."""


@dataclass(frozen=True)
class RunSpec:
    """It holds no name that is only for display, so one result serves every table that needs it."""

    fingerprint: str
    task: str
    method: str
    """The name of an encoding or a rival."""
    code: str
    """The method's identity."""
    is_rival: bool = False
    seed: int = 0
    settings: Settings = field(default_factory=Settings)
    options: dict[str, Any] = field(default_factory=dict)
    backbone_code: str = ""
    metrics_code: str = ""
    device: str = "cpu"
    """Only its kind."""
    trial: Trial | None = None
    """None for a final run, which alone reads test data."""
    protocol: int = PROTOCOL_VERSION
    retired: Pairs = ()
    """Of an earlier protocol: its departures in settings that no longer exist."""

    @cached_property
    def variant(self) -> str:
        """Equal for runs that differ only in their seed or device, and so may be pooled."""
        pooled = replace(self, seed=0, device="", trial=None)
        return digest(vars(pooled) | {"settings": vars(self.settings)})

    @cached_property
    def run_id(self) -> str:
        """The key under which a new result is stored."""
        return digest(self.variant, self.seed, self.device, self.trial and self.trial.search)

    @cached_property
    def model_key(self) -> str:
        """Equal for runs that train the same model, however they then test it."""
        training = replace(self.settings, test_length=0, metrics="")
        variant = replace(self, settings=training, metrics_code="").variant
        return digest(variant, self.seed, self.trial is None)

    def search_id(self, fixed: tuple[str, ...]) -> str:
        """Of the search that starts from this run, and leaves the settings `fixed` as they are."""
        return digest(self.without_test_settings().variant, sorted(fixed))

    def without_test_settings(self) -> "RunSpec":
        """More metrics are nothing to a trial, which has no test."""
        return replace(self, settings=replace(self.settings, metrics=""), metrics_code="")

    @property
    def title(self) -> str:
        if self.is_rival:
            return self.method
        which = f"trial {self.trial.number}" if self.trial else f"seed {self.seed}"
        return f"{self.method} {which}"
