"""How many runs fit into memory at once."""

from collections.abc import Iterator
from contextlib import suppress

import torch

from bench.data.windows import MOST_STEPS
from bench.errors import InputError
from bench.grouping import grouped
from bench.nn.torch_state import torch_state
from bench.plugins.deadline import SLOW, deadline
from bench.records.setup import Settings
from bench.sweep.plan import Plan, Run
from bench.sweep.request import Request
from bench.tasks.registry import task_class
from bench.terminal import say
from bench.training.environment import devices_for, memory_of
from bench.training.memory import step_need
from bench.training.trainer import Trainer

_GIB = 2**30
_HEADROOM = 1.5
"""For what a process holds besides a step's tensors."""


def jobs_that_fit(request: Request, planned: Plan) -> int:
    """At most the request's. Raises `InputError` if some run cannot fit even alone."""
    if request.scheduler:  # a cluster's memory is its own
        return request.jobs
    devices = devices_for(request.device)
    device, jobs = torch.device(devices[0]), request.jobs
    memory = memory_of(device)
    for run in _large_runs(planned, ample=memory * len(devices) / jobs):
        need, rows = 0.0, 0
        # A plug-in's fault is for its own run to report.
        with suppress(Exception, SystemExit), torch_state(1), deadline(SLOW, run.method.code.files):
            task = task_class(run.spec.task)(run.table.split)
            need, rows = step_need(Trainer.of(run.spec, task, device), memory)
        if need > memory:
            fewer = int(rows * memory / _HEADROOM / need)
            remedy = f"Try --set batch_size={fewer}, or a lower" if fewer else "Lower"
            raise InputError(
                f"{run.title} needs more than the {memory / _GIB:.1f} GiB that the "
                f"{device.type.upper()} has. {remedy} max_length or d_model."
            )
        jobs = min(jobs, len(devices) * max(1, int(memory / (_HEADROOM * need or 1))))
    if jobs < request.jobs:
        say(f"Memory has room for {jobs} run(s) at once, and not for {request.jobs}.")
    return jobs


def generous_bound(settings: Settings, items: int) -> float:
    """More bytes than any built-in encoding needs, from the sizes alone."""
    length, passes = settings.max_length, settings.layers + 1
    per_event = passes * (64 * settings.heads * length + 256 * settings.d_model)
    weights = settings.d_model * (items + 16 * passes * settings.d_model)
    return (settings.batch_size * length or max(MOST_STEPS, length)) * per_event + 20 * weights


def _large_runs(planned: Plan, ample: float) -> Iterator[Run]:
    """One of each encoding in each table, unless its sizes show that it needs less than `ample`."""
    for table, runs in grouped(planned.trainings_left, lambda run: run.table).items():
        settings = table.setup.settings
        if generous_bound(settings, table.split.items) >= ample:
            # Where the catalogue is what costs, it does so alike for every encoding.
            is_alike = generous_bound(settings, items=0) < ample / 4
            by_name = {run.method.name: run for run in (runs[:1] if is_alike else runs)}
            yield from by_name.values()
