"""The options that commands share, and their help."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from bench.defaults import DEFAULT_BASELINE, DEFAULT_OUT

Function = TypeVar("Function", bound=Callable[..., Any])

_COUNT = click.IntRange(min=1)
_SHARED: dict[str, dict[str, Any]] = {
    "datasets": {
        "multiple": True,
        "metavar": "A,B",
        "help": "Names, or your own files, folders or globs.",
    },
    "encodings": {"multiple": True, "metavar": "X,Y", "help": "Default: all."},
    "rivals": {"multiple": True, "metavar": "X,Y", "help": "Default: all. Or none."},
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
    "baseline": {
        "metavar": "X",
        "help": f"What differences are taken from. Default: {DEFAULT_BASELINE}.",
    },
    "plugin": {
        "multiple": True,
        "metavar": "FILE",
        "help": "A file of encodings or other plug-ins.",
    },
    "columns": {
        "multiple": True,
        "metavar": "ROLE=NAME,...",
        "help": "user, item, time, label, category, feature, view.",
    },
    "query": {
        "metavar": "SQL",
        "help": "A DuckDB SELECT over the input, which it sees as `events`.",
    },
    "set": {
        "multiple": True,
        "metavar": "KEY=VALUE",
        "help": "As in epochs=5 or ENCODING.OPTION=30.",
    },
    "config": {
        "metavar": "FILE.toml",
        "help": "These options, saved, or a recipe. The command line wins.",
    },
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
    "query",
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
