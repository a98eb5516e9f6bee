"""Running the plan's commands into one folder, whose report is drawn once, at the end."""

import shlex
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from bench.cli.main import commands
from bench.cli.options import to_options
from bench.cli.train import say_failures
from bench.errors import UnavailableError
from bench.terminal import say
from bench.workflow.execute import execute, executor_for
from bench.workflow.folder import open_folder
from bench.workflow.options import Options
from bench.workflow.probing import probe_folder
from bench.workflow.resolve import resolve
from bench.workflow.study_file import load_study
from benchmarks.reference.shrink import shrink

PLUGIN = Path(__file__).with_name("partial.py")


def parse(command: str, *more: str) -> Options:
    name, *arguments = shlex.split(command)
    given = commands.commands[name].make_context(name, [*arguments, *more]).params
    study = load_study(given["study"]) if name == "ablate" else None
    return replace(to_options(given), study=study, plugins=[PLUGIN])


def make(plan: Iterable[str], out: Path, more: Iterable[str]) -> bool:
    """Whether all went well. A command whose data cannot be had is named and passed over."""
    more, whole = list(more), True
    with open_folder(out) as folder:
        for command in plan:
            say(f"python -m bench {command}")
            options = parse(command, *more)
            if command.startswith("probe"):
                probe_folder(options, folder)
                continue
            try:
                request = resolve(options)
            except UnavailableError as error:
                say(f"Passed over: {error}")
                whole = False
                continue
            outcome = execute(request, executor_for(request), folder)
            say_failures(outcome.failures)
            whole &= not outcome.failures
        shrink(folder.tables())
        folder.publish()
    return whole
