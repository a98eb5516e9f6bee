"""Running the plan's commands into one folder, and shrinking its records."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import bench
from bench.cli.commands import commands, given_options
from bench.errors import RunsFailed, UnavailableError
from bench.sweep.options import Options, options_from
from bench.terminal import say
from bench.views.publisher import publishing
from benchmarks.reference.shrink import shrink


def arguments_of(command: str, *more: str) -> tuple[str, dict[str, Any]]:
    """Return a command line's command, and the keywords for that command's function."""
    name, *words = shlex.split(command)
    return name, given_options(commands.commands[name].make_context(name, [*words, *more]))


def parse(command: str, *more: str) -> Options:
    """Return a command line's options. Flags that are off, such as `--dry-run`, are left out."""
    _, keywords = arguments_of(command, *more)
    return options_from({key: value for key, value in keywords.items() if value is not False})


def make(plan: Iterable[str], out: Path, more: Sequence[str]) -> bool:
    """Run the commands into `out`, pack its records, and return whether every command succeeded.

    The commands that train also get the options in `more`. A command whose data cannot be had is
    named and passed over.
    """
    whole = True
    for command in plan:
        say(f"python -m bench {command}")
        trains = not command.startswith("probe")
        name, keywords = arguments_of(command, *(more if trains else ()), "--out", str(out))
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
