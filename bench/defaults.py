"""The suite's own choices, from the `suite` folder: profiles, the baseline, the core encodings."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from bench.errors import unknown
from bench.storage import checkout_folder

SUITE_FOLDER = Path(next(iter(checkout_folder("suite")), Path(__file__).with_name("suite")))
_SUITE = tomllib.loads((SUITE_FOLDER / "suite.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Profile:
    description: str
    datasets: list[str]
    settings: Mapping[str, Any]
    """Its departures from the defaults of `Settings`."""
    seeds: int
    trials: int
    tables: Mapping[str, list[str]] = field(default_factory=dict)
    """The data sets of each task, where not all are for both."""
    sealed: list[str] = field(default_factory=list)

    def leaves_out(self, dataset: str, task: str) -> bool:
        return bool(self.tables) and dataset in self.datasets and dataset not in self.tables[task]


def _profile(fields: dict[str, Any]) -> Profile:
    in_tables = chain.from_iterable(fields.get("tables", {}).values())
    return Profile(**{"datasets": list(dict.fromkeys(in_tables)), **fields})


PROFILES = {name: _profile(fields) for name, fields in _SUITE["profiles"].items()}
DEFAULT_PROFILE = next(iter(PROFILES))
DEFAULT_OUT = "results/local"
DEFAULT_BASELINE: str = _SUITE["baseline"]
CONTROL_ENCODING: str = _SUITE["control"]
CORE_ENCODINGS: tuple[str, ...] = tuple(_SUITE["core"])
PROBED_SCALAR: str = _SUITE["probe"]["scalar"]
PROBE_CONTROL_OPTION: str = _SUITE["probe"]["control_option"]


def profile_named(name: str) -> Profile:
    if name not in PROFILES:
        raise unknown("profile", name, PROFILES)
    return PROFILES[name]
