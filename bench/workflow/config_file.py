"""`--config`: options saved as TOML, by a user or as a table's recipe."""

from pathlib import Path
from typing import Any

from bench.errors import InputError, unknown
from bench.plugins.modules import Module
from bench.workflow.options import (
    Expectations,
    Options,
    columns_text,
    split_names,
    split_sources,
)
from bench.workflow.study_file import parse_study
from bench.workflow.toml_files import flatten, read_toml

_TEXTS = ("out", "profile", "device", "scheduler", "baseline", "fingerprint", "query")
_COUNTS = ("seeds", "trials", "jobs")
_LISTS = ("datasets", "encodings", "rivals", "tasks", "plugin", "plugins", "columns", "set")
_KINDS = dict.fromkeys(_TEXTS + _LISTS, str) | dict.fromkeys(_COUNTS, int) | {"all": bool}
_ALSO_TABLES = ("datasets", "seeds", "columns", "set")
_OF_RECIPES = {"study": dict, "code": dict, "sources": list}
_WANTED = {str: "text in quotes", int: "a whole number", bool: "true or false"}


def read_config(path: Path) -> Options:
    return options_from(read_toml(path), path)


def options_from(saved: dict[str, Any], path: Path) -> Options:
    for key, value in saved.items():
        _check(path, key, value)
    simple = ("profile", "device", "scheduler", "baseline", "query", *_COUNTS)
    return Options(
        datasets=_datasets(saved.get("datasets", [])),
        encodings=split_names(saved.get("encodings", [])),
        rivals=split_names(saved["rivals"]) if "rivals" in saved else None,
        tasks=split_names(saved.get("tasks", [])),
        out=Path(saved.get("out", Options.out)).expanduser(),
        plugins=_listed(saved.get("plugins", saved.get("plugin", []))),
        plugin_texts=_sources(path, saved.get("sources", [])),
        columns=_columns(saved.get("columns", "")),
        settings=_settings(saved.get("set", {})),
        everything=saved.get("all", False),
        study=parse_study(saved["study"], f"[study] of {path}") if "study" in saved else None,
        expected=Expectations(saved.get("fingerprint", ""), saved.get("code", {})),
        **{key: saved[key] for key in simple if key in saved},
    )


def parse_settings(pairs: list[str]) -> dict[str, object]:
    settings: dict[str, object] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, as in --set epochs=5; not {pair!r}.")
        settings[key.strip()] = value
    return settings


def _check(path: Path, key: str, value: object) -> None:
    if key in _OF_RECIPES:
        if not isinstance(value, _OF_RECIPES[key]):
            raise InputError(f"In {path}, {key} is not as a recipe has it. Make the recipe again.")
        return
    if key not in _KINDS:
        raise unknown(f"key in {path} (settings go under [set]):", key, _KINDS)
    if isinstance(value, dict) and key in _ALSO_TABLES:
        values = [] if key in ("set", "columns") else list(value.values())
        values = [each for own in values for each in (_listed(own) if key == "seeds" else [own])]
    else:
        values = _listed(value) if key in _LISTS else [value]
    if any(type(each) is not _KINDS[key] for each in values):
        raise InputError(f"In {path}, {key} is {value!r}, but must be {_WANTED[_KINDS[key]]}.")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _datasets(value: Any) -> list[tuple[str, str]]:
    if isinstance(value, dict):
        return list(value.items())
    return [("", source) for source in split_sources(_listed(value))]


def _columns(value: Any) -> str:
    return columns_text(value) if isinstance(value, dict) else ",".join(_listed(value))


def _settings(value: Any) -> dict[str, object]:
    return dict(flatten(value)) if isinstance(value, dict) else parse_settings(_listed(value))


def _sources(path: Path, tables: list[Any]) -> list[Module]:
    try:
        return [Module(**table) for table in tables]
    except TypeError as error:
        raise InputError(f"In {path}, each of [[sources]] needs a name, file and text.") from error
