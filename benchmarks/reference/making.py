"""Running the plan's commands into one folder, whose report is drawn once, at the end."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from bench.cli.main import commands
from bench.cli.options import to_request
from bench.cli.train import say_failures
from bench.errors import UnavailableError
from bench.experiment.ablation import load_ablation
from bench.experiment.records import RunRecord
from bench.plugins import load_plugin
from bench.terminal import say
from bench.workflow import studies
from bench.workflow.folder import OutputFolder, open_folder
from bench.workflow.request import Request
from bench.workflow.selection import Selection
from bench.workflow.sweep import make_executor, sweep
from benchmarks.reference.shrink import shrink

PLUGIN = Path(__file__).with_name("partial.py")


def parse(command: str, *more: str) -> tuple[str, str, Request]:
    """A command's name, its study if it has one, and what it asks for."""
    name, *arguments = shlex.split(command)
    given = commands.commands[name].make_context(name, [*arguments, *more]).params
    return name, given.get("study", ""), to_request(given)


def make(plan: Iterable[str], out: Path, options: Iterable[str]) -> bool:
    """Whether all went well. A command whose data cannot be had is named and passed over."""
    load_plugin(PLUGIN)
    options, whole = list(options), True
    with open_folder(out) as folder:
        for command in plan:
            say(f"python -m bench {command}")
            try:
                records = _do(*parse(command, *options), folder)
            except UnavailableError as error:
                say(f"Passed over: {error}")
                whole = False
                continue
            shrink(records, folder.store)
            whole &= not say_failures(records)
        folder.publish()
    return whole


def _do(name: str, study: str, request: Request, folder: OutputFolder) -> list[RunRecord]:
    if name == "probe":
        studies.probe_folder(request, folder)
        return []
    if name == "ablate":
        ablation = load_ablation(study)
        return studies.ablate(ablation, studies.arm_selections(ablation, request), folder)
    selection = Selection(request)
    return sweep(selection, make_executor(selection), folder, selection.trials, finals=True)
