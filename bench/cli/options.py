"""The options that commands share, from the command line and from `--config`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from bench.errors import InputError, unknown
from bench.experiment.ablation import flatten, read_toml
from bench.workflow.request import DEFAULT_OUT, Request, columns_text, split_names, split_sources

Function = TypeVar("Function", bound=Callable[..., Any])

_COUNT = click.IntRange(min=1)
_SHARED: dict[str, dict[str, Any]] = {
    "datasets": {"multiple": True, "metavar": "A,B", "help": "Names, or paths of your own files."},
    "encodings": {"multiple": True, "metavar": "X,Y", "help": "Default: all."},
    "tasks": {"multiple": True, "metavar": "T", "help": "engagement, next-item. Default: both."},
    "out": {"metavar": "DIR", "help": f"The output folder. Default: {DEFAULT_OUT}."},
    "profile": {"metavar": "NAME", "help": "quick (the default), standard or paper."},
    "seeds": {"type": _COUNT, "metavar": "N", "help": "Final runs per encoding."},
    "trials": {
        "type": click.IntRange(min=0),
        "metavar": "N",
        "help": "Tuning trials per encoding.",
    },
    "jobs": {"type": _COUNT, "metavar": "N", "help": "Runs at once. Default: one per core or GPU."},
    "device": {"metavar": "NAME", "help": "auto (the default), cpu, cuda, cuda:N or mps."},
    "scheduler": {"metavar": "ADDRESS", "help": "Run on this Dask cluster."},
    "baseline": {"metavar": "X", "help": "What differences are taken from. Default: rope."},
    "plugin": {"multiple": True, "metavar": "FILE", "help": "A file of encodings or data sets."},
    "columns": {
        "multiple": True,
        "metavar": "ROLE=NAME,...",
        "help": "user, item, time, label, category.",
    },
    "set": {
        "multiple": True,
        "metavar": "KEY=VALUE",
        "help": "As in epochs=5 or siren-rope.omega0=30.",
    },
    "config": {"metavar": "FILE.toml", "help": "These options, saved. The command line wins."},
}
EVERY_COMMAND = (
    "out",
    "profile",
    "seeds",
    "jobs",
    "device",
    "scheduler",
    "plugin",
    "columns",
    "set",
    "config",
)


def shared_options(*shown: str) -> Callable[[Function], Function]:
    """Adds these options. The rest of `EVERY_COMMAND` is accepted too, so that a script can pass
    one set of options to every command, but is left out of the help."""

    def decorate(function: Function) -> Function:
        for name in reversed([name for name in _SHARED if name in (*shown, *EVERY_COMMAND)]):
            hidden = name not in (*shown, "config")
            function = click.option(f"--{name}", hidden=hidden, **_SHARED[name])(function)
        return function

    return decorate


def to_request(given: dict[str, Any], everything: bool = False) -> Request:
    saved = _read_config(Path(given["config"])) if given.get("config") else {}
    values = saved | {name: value for name, value in given.items() if value not in (None, ())}
    settings = {}
    for pair in (*saved.get("set", ()), *given["set"]):
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, as in --set epochs=5; not {pair!r}.")
        settings[key.strip()] = value
    lists = {name: split_names(values.get(name, ())) for name in ("datasets", "encodings", "tasks")}
    for name in (name for name in lists if values.get(name) and not lists[name]):
        raise InputError(f"--{name} is empty. Give names, or leave it out for the profile's.")
    simple = ("profile", "seeds", "trials", "jobs", "device", "scheduler", "baseline")
    return Request(
        datasets=[("", source) for source in split_sources(values.get("datasets", ()))],
        encodings=lists["encodings"],
        tasks=lists["tasks"],
        out=Path(values.get("out", DEFAULT_OUT)).expanduser(),
        plugins=[*saved.get("plugin", ()), *given["plugin"]],
        columns=",".join(values.get("columns", ())),
        settings=settings,
        everything=everything or saved.get("all", False),
        **{name: values[name] for name in simple if name in values},
    )


def _read_config(path: Path) -> dict[str, Any]:
    """The file's options, in the forms that the command line gives them."""
    saved = read_toml(path)
    known = {name: spec for name, spec in _SHARED.items() if name != "config"} | {
        "all": {"type": bool}
    }
    options: dict[str, Any] = {}
    for key, value in saved.items():
        name = "plugin" if key == "plugins" else key
        if name not in known:
            raise unknown(f"key in {path} (settings go under [set]):", key, known)
        if isinstance(value, dict) and name in ("set", "columns"):
            value = (
                [f"{k}={v}" for k, v in flatten(value)] if name == "set" else columns_text(value)
            )
        kind = {None: str, bool: bool}.get(known[name].get("type"), int)
        many = known[name].get("multiple", False)
        values = value if many and isinstance(value, list) else [value]
        if any(type(each) is not kind for each in values):
            wanted = {str: "text in quotes", int: "a whole number", bool: "true or false"}[kind]
            raise InputError(f"In {path}, {key} is {value!r}, but must be {wanted}.")
        options[name] = values if many else value
    return options
