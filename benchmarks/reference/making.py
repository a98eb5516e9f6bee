"""Running the plan's commands into one folder, and shrinking its records."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import bench
from bench.cli.commands import commands
from bench.errors import RunsFailed, UnavailableError
from bench.sweep.options import Options, options_from
from bench.terminal import say
from bench.views.publisher import publishing
from benchmarks.reference.shrink import shrink


def arguments_of(command: str, *more: str) -> tuple[str, dict[str, Any]]:
    """Return a command line's command, and the keywords for that command's function."""
    name, *words = shlex.split(command)
    parsed = commands.commands[name].make_context(name, [*words, *more]).params
    return name, {key: value for key, value in parsed.items() if value or type(value) is int}


def parse(command: str, *more: str) -> Options:
    return options_from(arguments_of(command, *more)[1])


def make(plan: Iterable[str], out: Path, more: Iterable[str]) -> bool:
    """Run the commands into `out`, pack its records, and return whether every command succeeded.

    A command whose data cannot be had is named and passed over.
    """
    more, whole = [*more, "--out", str(out)], True
    for command in plan:
        say(f"python -m bench {command}")
        name, keywords = arguments_of(command, *more)
        try:
            getattr(bench, name)(**keywords)
        except (UnavailableError, RunsFailed) as error:
            say(f"{'Failed' if isinstance(error, RunsFailed) else 'Passed over'}: {error}")
            whole = False
    with publishing(out) as publisher:
        shrink(publisher.tables())
        publisher.folder.store.pack()
        publisher.publish()
    return whole
