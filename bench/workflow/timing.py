"""Taking kernel timings into an output folder."""

from collections.abc import Sequence
from dataclasses import asdict

import torch
from rich.progress import Progress

from bench.experiment.environment import describe_environment, devices_for
from bench.experiment.job import ClassSource
from bench.experiment.kernels.plan import plan
from bench.experiment.kernels.runner import Request, take_timings
from bench.experiment.records import Finding, RecordStore
from bench.experiment.spec import PROTOCOL_VERSION
from bench.storage import digest
from bench.terminal import console, say
from bench.workflow.selection import Selection


def time_kernels(
    selection: Selection,
    store: RecordStore,
    tables: Sequence[str],
    short: bool,
    reuse: bool,
    rounds: int | None = None,
) -> Finding:
    """With `reuse`, the same timings already taken on such a machine are not taken again."""
    settings = selection.settings
    device = devices_for(selection.request.device)[0]
    timings = plan(tables, list(selection.encodings), selection.tasks, settings.precision, short)
    environment = describe_environment(torch.device(device))
    sources = {
        name: (source, selection.options(name)) for name, source in selection.sources.items()
    }
    key = digest(
        PROTOCOL_VERSION, list(map(asdict, timings)), sources, environment, settings.threads
    )
    earlier = store.get(f"kernels-{key}")
    if reuse and isinstance(earlier, Finding) and not earlier.content["failures"]:
        return earlier

    request = Request(
        timings,
        {n: (ClassSource.of(c), selection.options(n)) for n, c in selection.encodings.items()},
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
    store.add(finding)
    return finding
