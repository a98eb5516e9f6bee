"""A request, and the part of resolving it that needs no data: settings, encodings and rivals."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from bench.data.load import Data
from bench.data.split import Split
from bench.defaults import CONTROL_ENCODING, CORE_ENCODINGS, profile_named
from bench.errors import InputError, NotApplicable, describe, unknown
from bench.plugins.deadline import deadline
from bench.plugins.encodings import ENCODINGS
from bench.plugins.identity import Code, code_of
from bench.plugins.loading import Module, file_of, load_plugins
from bench.records.records import Source, Study
from bench.records.setup import Settings, SetUp
from bench.sweep.options import Options
from bench.tasks.registry import TASKS
from bench.tasks.rival import RIVALS, rivals_for
from bench.training.environment import devices_for
from bench.training.screening import made_up_dims


@dataclass(frozen=True)
class Method:
    """An encoding or a rival."""

    name: str
    code: Code
    is_rival: bool = False
    seeds: tuple[int, ...] = (0,)
    options: Mapping[str, Any] = field(default_factory=dict)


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
    control: Method
    """The encoding that adds only noise. `advise` sets each winner against it."""
    out: Path
    jobs: int
    device: str
    device_kind: str
    scheduler: str | None
    deadline: float = math.inf
    """On `time.monotonic`'s clock. Runs are then broken off, to go on from their checkpoints."""

    def table_for(self, setup: SetUp) -> TableRequest | None:
        """Return the requested table with this set-up, whatever its tuning budget, or None."""
        untuned = setup.with_budget(0)
        return next((t for t in self.tables if t.setup.with_budget(0) == untuned), None)

    @property
    def local_device(self) -> torch.device:
        """For what this process tries or times. A cluster's devices are its own."""
        return torch.device("cpu" if self.scheduler else devices_for(self.device)[0])


def tasks_for(options: Options) -> list[str]:
    for task in options.tasks:
        if task not in TASKS:
            raise unknown("task", task, TASKS)
    return list(dict.fromkeys(options.tasks or TASKS))


def load_code(options: Options) -> None:
    """Run the plug-in files. Encodings and rivals are rows of one table, so no two share a name."""
    load_plugins(options.plugins)
    for name in set(ENCODINGS.names()) & set(RIVALS.names()):
        files = [file_of(registry.origin(name).module) for registry in (ENCODINGS, RIVALS)]
        raise InputError(
            f"{name!r} is already registered as both an encoding ({files[0]}) and a rival "
            f"({files[1]}). Give yours another name."
        )


def encodings_for(options: Options) -> list[Method]:
    """Those that were chosen, or else all; the core encodings come first."""
    overrides = options.overrides
    chosen = dict.fromkeys(options.encodings or ENCODINGS.names())
    names = [name for name in dict.fromkeys([*CORE_ENCODINGS, *chosen]) if name in chosen]
    for name, given in overrides.options.items():
        _try_options(name, given, options.run_settings)
    return [_encoding(name, overrides.options.get(name, {}), options) for name in names]


def control_for(options: Options) -> Method:
    """Return the control encoding, with any options that `--set` gives it."""
    return _encoding(CONTROL_ENCODING, options.overrides.options.get(CONTROL_ENCODING, {}), options)


def rivals_in(options: Options, task: str) -> list[Method]:
    for name in options.rivals or ():
        RIVALS.get(name)
    names = [name for name in rivals_for(task) if options.rivals is None or name in options.rivals]
    return [Method(name, code_of(RIVALS, name), is_rival=True) for name in names]


def _encoding(name: str, given: dict[str, Any], options: Options) -> Method:
    seeds = options.seeds.get(name) if isinstance(options.seeds, Mapping) else options.seeds
    seeds = profile_named(options.profile).seeds if seeds is None else seeds
    numbers = tuple(range(seeds) if isinstance(seeds, int) else seeds)
    if not numbers:
        raise InputError(f"seeds is {seeds}, but must be 1 or more.")
    return Method(name, code_of(ENCODINGS, name), seeds=numbers, options=given)


def _try_options(name: str, given: dict[str, Any], settings: Settings) -> None:
    try:
        with deadline(files=code_of(ENCODINGS, name).files):
            ENCODINGS.get(name)(made_up_dims(settings), **given)
    except NotApplicable:
        pass
    except (Exception, SystemExit) as error:
        reason = f"{name} refuses {given} ({describe(error)})"
        raise InputError(f"{reason}. Correct the --set value.") from error
