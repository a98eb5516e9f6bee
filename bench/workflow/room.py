"""Whether a plan's runs fit into memory, and how many of them at once."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch

from bench.errors import InputError
from bench.experiment.environment import devices_for, memory_of
from bench.experiment.memory import Need, generous_bound, least_need
from bench.experiment.training import TASK_CLASSES
from bench.grouping import grouped
from bench.model.registry import ENCODINGS
from bench.model.torch_state import torch_state
from bench.plugins.watchdog import watched
from bench.terminal import say
from bench.workflow.plan import Plan, Run
from bench.workflow.request import Request

_GIB = 2**30
_HEADROOM = 1.5
"""For what a step holds only briefly."""


def jobs_that_fit(request: Request, planned: Plan) -> int:
    """At most the request's. Raises `InputError` if some run cannot fit even alone."""
    if request.scheduler:  # a cluster's memory is its own
        return request.jobs
    devices = devices_for(request.device)
    device, jobs = torch.device(devices[0]), request.jobs
    memory = memory_of(device)
    for run, need in _large_needs(planned, device, memory * len(devices) / jobs):
        if need.total > memory:
            raise InputError(
                f"{run.title} needs at least {need.total / _GIB:.1f} GiB, and the "
                f"{device.type.upper()} has {memory / _GIB:.1f}. {_remedy(run, need, memory)}"
            )
        jobs = min(jobs, len(devices) * max(1, int(memory / (_HEADROOM * need.total))))
    if jobs < request.jobs:
        say(f"Memory has room for {jobs} run(s) at once, and not for {request.jobs}.")
    return jobs


def _large_needs(planned: Plan, device: torch.device, ample: float) -> Iterator[tuple[Run, Need]]:
    """Of each encoding in each table, unless its sizes show that it needs less than `ample`."""
    trials = [search.untuned for search in planned.searches if search.numbers_left]
    trained = [run for run in (*trials, *planned.finals_left) if not run.method.is_rival]
    for table, runs in grouped(trained, lambda run: run.table).items():
        settings = table.setup.settings
        if generous_bound(settings, table.split.items) < ample:
            continue
        if generous_bound(replace(settings, negatives=0), items=0) < ample / 4:
            runs = runs[:1]  # the catalogue is what costs, and alike for every encoding
        task = TASK_CLASSES[table.setup.task](table.split)
        for run, *_ in grouped(runs, lambda run: run.method.name).values():
            make = partial(ENCODINGS.get(run.spec.method), **run.spec.options)
            files = [file for code in (run.method.code, *table.other_code) for file in code.files]
            need = None
            # A plug-in's fault is for its own run to report.
            with suppress(Exception, SystemExit), torch_state(threads=1), watched(files):
                need = least_need(task, make, run.spec.settings, device)
            if need:
                yield run, need


def _remedy(run: Run, need: Need, memory: float) -> str:
    settings, room = run.spec.settings, memory / _HEADROOM - need.weights
    if room <= 0:
        return "Its weights alone are too many. Lower --set d_model, or raise --set min_events."
    share = room / (need.windows + need.negatives)
    if need.negatives > need.windows:
        fewer = max(1, int(share * settings.negatives))
        return f"Try --set negatives={fewer}, or a lower batch_size."
    if smaller := int(share * need.rows):
        return f"Try --set batch_size={smaller}, or a lower max_length."
    return "Lower --set max_length: even batch_size=1 would not fit."
