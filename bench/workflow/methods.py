"""The part of resolving that needs no data: settings, and the code of encodings and rivals."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bench.defaults import CORE_ENCODINGS, profile_named
from bench.errors import InputError, NotApplicable, describe, unknown
from bench.experiment.screening import made_up_dims
from bench.model.registry import ENCODINGS, default_options
from bench.plugins.identity import Code, code_of
from bench.plugins.watchdog import watched
from bench.store.former_code import former_code, is_corrected, released_codes
from bench.store.settings import Settings
from bench.tasks.catalogue import TASKS
from bench.tasks.rival import RIVALS, rivals_for
from bench.workflow.options import Options
from bench.workflow.overrides import Overrides
from bench.workflow.request import Method


def settings_for(options: Options, overrides: Overrides) -> Settings:
    profile_named(options.profile)
    return replace(Settings.of_profile(options.profile), **overrides.settings)


def tasks_for(options: Options) -> list[str]:
    for task in options.tasks:
        if task not in TASKS:
            raise unknown("task", task, TASKS)
    return list(dict.fromkeys(options.tasks or TASKS))


def stored_code(code: Code) -> str:
    return released_codes().get(code.identity, code.identity)


def encodings_for(options: Options, overrides: Overrides) -> list[Method]:
    """The core encodings first."""
    chosen = dict.fromkeys(options.encodings or ENCODINGS.names())
    names = [name for name in dict.fromkeys([*CORE_ENCODINGS, *chosen]) if name in chosen]
    for name, given in overrides.options.items():
        _try_options(name, given, settings_for(options, overrides))
    return [_encoding(name, overrides.options.get(name, {}), options) for name in names]


def rivals_in(options: Options, task: str) -> list[Method]:
    for name in options.rivals or ():
        RIVALS.get(name)
    names = [name for name in rivals_for(task) if options.rivals is None or name in options.rivals]
    codes = {name: code_of(RIVALS, name) for name in names}
    return [Method(name, code, stored_code(code), is_rival=True) for name, code in codes.items()]


def _encoding(name: str, given: dict[str, Any], options: Options) -> Method:
    cls = ENCODINGS.get(name)
    code = code_of(ENCODINGS, name, given.values())
    seeds = options.seeds.get(name) if isinstance(options.seeds, Mapping) else options.seeds
    seeds = profile_named(options.profile).seeds if seeds is None else seeds
    numbers = tuple(range(seeds) if isinstance(seeds, int) else seeds)
    if not numbers or min(numbers) < 0:
        raise InputError(f"seeds is {seeds}, but must be 1 or more.")
    return Method(
        name=name,
        code=code,
        stored_code=code.identity if is_corrected(name, given) else stored_code(code),
        former_code="" if code.identity in released_codes() else former_code(cls),
        seeds=numbers,
        options=given,
        default_options=default_options(cls),
        search_space=cls.search_space,
    )


def _try_options(name: str, given: dict[str, Any], settings: Settings) -> None:
    try:
        with watched(code_of(ENCODINGS, name, given.values()).files):
            ENCODINGS.get(name)(made_up_dims(settings), **given)
    except NotApplicable:
        pass
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{name} refuses {given} ({describe(error)}). Correct the --set value."
        ) from error
