"""What identifies a run."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from bench.experiment.settings import Settings
from bench.storage import digest

PROTOCOL_VERSION = 1
"""Goes up whenever a change to the harness changes results."""


@dataclass(frozen=True)
class RunSpec:
    dataset: str
    fingerprint: str
    task: str
    setup: str
    encoding: str
    """Or the name of a trivial baseline."""
    seed: int = 0
    settings: Settings = field(default_factory=Settings)
    options: dict[str, Any] = field(default_factory=dict)
    source: str = ""
    """A hash of the encoding's source; empty for a trivial baseline."""
    origin: str = ""
    synthetic: bool = False
    trials: int = 0
    """The tuning budget that chose the settings of a final run."""
    study: str = ""
    """For a tuning trial, the study that it belongs to."""
    trial: int | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    """What tuning chose, under the names of the search space; also in settings and options."""
    protocol: int = PROTOCOL_VERSION

    @property
    def trivial(self) -> bool:
        return not self.source

    @cached_property
    def variant(self) -> str:
        """Equal for runs that differ in nothing but their seed, and so may be pooled."""
        decisive = (self.fingerprint, self.task, self.encoding, self.options, self.source)
        changed = {k: v for k, v in vars(self.settings).items() if v != getattr(Settings, k)}
        return digest(self.protocol, *decisive, changed)

    @cached_property
    def result_key(self) -> str:
        """A hash of all that decides the result."""
        return digest(self.variant, self.seed, self.trial is None)

    @cached_property
    def model_key(self) -> str:
        """Equal for runs that train the same model, on whatever window they then test it."""
        return replace(self, settings=replace(self.settings, test_length=0)).result_key

    @cached_property
    def run_id(self) -> str:
        """The result, and the table that it is shown in. One result can serve several tables."""
        shown = digest(self.dataset, self.setup, self.trials, self.study, self.trial)
        return f"{self.result_key}-{shown[:6]}"

    @property
    def title(self) -> str:
        which = f"seed {self.seed}" if self.trial is None else f"trial {self.trial}"
        return f"{self.dataset} {self.task} {self.encoding}" + ("" if self.trivial else f" {which}")


def distinct_name(
    name: str, origin: str, fingerprint: str, taken: set[tuple[str, str, str]]
) -> str:
    """The name, with a suffix if `taken` has it only for other sources with other events."""
    same = [o == origin or f == fingerprint for n, o, f in taken if n == name]
    return f"{name}~{origin[:4]}" if same and not any(same) else name
