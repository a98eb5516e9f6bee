"""The part of resolving that needs no data: settings, and the code of encodings and rivals."""

from collections.abc import Mapping
from typing import Any

from bench.defaults import CORE_ENCODINGS, profile_named
from bench.errors import InputError, NotApplicable, describe, unknown
from bench.plugins.deadline import deadline
from bench.plugins.encodings import ENCODINGS, default_options
from bench.plugins.identity import code_of
from bench.plugins.loading import load_plugins
from bench.plugins.modules import file_of
from bench.records.settings import Settings
from bench.runner.options import Options
from bench.runner.overrides import Overrides
from bench.runner.request import Method
from bench.runner.screening import made_up_dims
from bench.tasks.metric import TASKS
from bench.tasks.rival import RIVALS, rivals_for


def settings_for(options: Options) -> Settings:
    changes = Overrides.parse(options.settings).settings
    return Settings(**{**profile_named(options.profile).settings, **changes})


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
    overrides = Overrides.parse(options.settings)
    chosen = dict.fromkeys(options.encodings or ENCODINGS.names())
    names = [name for name in dict.fromkeys([*CORE_ENCODINGS, *chosen]) if name in chosen]
    for name, given in overrides.options.items():
        _try_options(name, given, settings_for(options))
    return [_encoding(name, overrides.options.get(name, {}), options) for name in names]


def rivals_in(options: Options, task: str) -> list[Method]:
    for name in options.rivals or ():
        RIVALS.get(name)
    names = [name for name in rivals_for(task) if options.rivals is None or name in options.rivals]
    return [Method(name, code_of(RIVALS, name), is_rival=True) for name in names]


def _encoding(name: str, given: dict[str, Any], options: Options) -> Method:
    cls = ENCODINGS.get(name)
    seeds = options.seeds.get(name) if isinstance(options.seeds, Mapping) else options.seeds
    seeds = profile_named(options.profile).seeds if seeds is None else seeds
    numbers = tuple(range(seeds) if isinstance(seeds, int) else seeds)
    if not numbers:
        raise InputError(f"seeds is {seeds}, but must be 1 or more.")
    return Method(
        name=name,
        code=code_of(ENCODINGS, name),
        seeds=numbers,
        options=given,
        default_options=default_options(cls),
        search_space=cls.search_space,
    )


def _try_options(name: str, given: dict[str, Any], settings: Settings) -> None:
    try:
        with deadline(files=code_of(ENCODINGS, name).files):
            ENCODINGS.get(name)(made_up_dims(settings), **given)
    except NotApplicable:
        pass
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{name} refuses {given} ({describe(error)}). Correct the --set value."
        ) from error
