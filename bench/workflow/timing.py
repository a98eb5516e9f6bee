"""Taking kernel timings into an output folder."""

from collections.abc import Sequence
from dataclasses import asdict

import torch
from rich.progress import Progress

from bench.experiment.environment import describe_environment, devices_for
from bench.experiment.kernels.plan import TABLES, plan
from bench.experiment.kernels.runner import TimingRequest, take_timings
from bench.storage import digest
from bench.store.records import Finding
from bench.store.spec import PROTOCOL_VERSION
from bench.terminal import console, say
from bench.workflow.folder import OutputFolder
from bench.workflow.methods import settings_for, tasks_for
from bench.workflow.options import Options
from bench.workflow.overrides import Overrides
from bench.workflow.request import Method


def time_kernels(
    options: Options,
    encodings: Sequence[Method],
    folder: OutputFolder,
    tables: Sequence[str] = (),
    short: bool = False,
    reuse: bool = False,
    rounds: int | None = None,
) -> Finding:
    """With `reuse`, the same timings already taken on such a machine are not taken again."""
    settings = settings_for(options, Overrides.parse(options.settings))
    device = devices_for(options.device)[0]
    names = [method.name for method in encodings]
    timings = plan(tables or TABLES, names, tasks_for(options), settings.precision, short)
    environment = describe_environment(torch.device(device))
    codes = {method.name: (method.stored_code, method.options) for method in encodings}
    key = digest(PROTOCOL_VERSION, list(map(asdict, timings)), codes, environment, settings.threads)
    earlier = folder.store.finding(f"kernels-{key}")
    if reuse and earlier and not earlier.content["failures"]:
        return earlier

    request = TimingRequest(
        timings,
        {method.name: (method.code, dict(method.options)) for method in encodings},
        device,
        settings.threads,
        rounds=rounds or (3 if short else 5),
        seconds=0.05 if short else 0.7,
    )
    say(f"Timing {len(timings)} kernels. Keep the machine quiet meanwhile.")
    with Progress(console=console(), transient=True, disable=not console().is_terminal) as bar:
        task = bar.add_task("kernels", total=len(timings))
        results = take_timings(request, lambda: bar.advance(task))
    for word, reasons in (("Not timed", results.skipped), ("Failed", results.failures)):
        for reason in reasons:
            say(f"{word}: {reason}")
    finding = Finding(f"kernels-{key}", "kernels", {"environment": environment, **vars(results)})
    folder.add_timings(finding)
    return finding
