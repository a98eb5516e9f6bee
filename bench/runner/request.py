"""A request: the user's options, resolved into data versions, code and settings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.data.load import Data
from bench.data.split import Split
from bench.nn.encoding import SearchSpace
from bench.plugins.identity import Code
from bench.plugins.modules import Module
from bench.records.records import Source, Study
from bench.records.setup import SetUp


@dataclass(frozen=True)
class Method:
    """An encoding or a rival."""

    name: str
    code: Code
    is_rival: bool = False
    seeds: tuple[int, ...] = (0,)
    options: Mapping[str, Any] = field(default_factory=dict)
    default_options: Mapping[str, Any] = field(default_factory=dict)
    search_space: SearchSpace = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class TableRequest:
    """One task on one data set, in one arm."""

    setup: SetUp
    """Before tuning."""
    source: Source
    data: Data
    split: Split
    """Of a rolling split, the last origin."""
    encodings: tuple[Method, ...]
    rivals: tuple[Method, ...]
    other_code: tuple[Code, ...]
    """Of the backbone and the metrics."""
    arm: str = ""


@dataclass(frozen=True)
class Request:
    tables: tuple[TableRequest, ...]
    trials: int
    """Each encoding is tuned until it has this many."""
    trial_limit: int | None
    """A winner is chosen among this many; None for all that the folder has."""
    has_finals: bool
    study: Study | None
    plugins: tuple[Module, ...]
    skipped: Mapping[str, str]
    """A data set, or a data set and task, with the reason."""
    baseline: str
    out: Path
    jobs: int
    device: str
    device_kind: str
    scheduler: str | None
    deadline: float = math.inf
    """On `time.monotonic`'s clock. Runs are then broken off, to go on from their checkpoints."""
