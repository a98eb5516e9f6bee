"""Whether a plan's runs fit into memory, and how many at once, found by trying a training step."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.errors import InputError
from bench.grouping import grouped
from bench.nn.encoding import count_parameters
from bench.nn.torch_state import torch_state
from bench.plugins.deadline import SLOW, deadline
from bench.records.settings import Settings
from bench.runner.environment import devices_for, memory_of
from bench.runner.origins import TASK_CLASSES
from bench.runner.plan import Plan, Run
from bench.runner.request import Request
from bench.runner.training import Trainer, reseed
from bench.terminal import say

_GIB = 2**30
_HEADROOM = 1.5
"""For what a process holds besides a step's tensors."""


class _OverTheCap(Exception):
    pass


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
            task = TASK_CLASSES[run.spec.task](run.table.split)
            need, rows = step_need(Trainer.of(run.spec, task, device), memory)
        if need > memory:
            fewer = int(rows * memory / _HEADROOM / need)
            remedy = f"Try --set batch_size={fewer}, or a lower" if fewer else "Lower"
            raise InputError(
                f"{run.title} needs more than the {memory / _GIB:.1f} GiB that the "
                f"{device.type.upper()} has. {remedy} max_length, negatives or d_model."
            )
        jobs = min(jobs, len(devices) * max(1, int(memory / (_HEADROOM * need or 1))))
    if jobs < request.jobs:
        say(f"Memory has room for {jobs} run(s) at once, and not for {request.jobs}.")
    return jobs


def generous_bound(settings: Settings, items: int) -> float:
    """More bytes than any built-in encoding needs, from the sizes alone."""
    length, passes = settings.max_length, settings.layers + 1
    per_event = passes * (64 * settings.heads * length + 256 * settings.d_model)
    per_event += 24 * settings.negatives
    weights = settings.d_model * (items + 16 * passes * settings.d_model)
    return settings.batch_size * length * per_event + 20 * weights


def _large_runs(planned: Plan, ample: float) -> Iterator[Run]:
    """One of each encoding in each table, unless its sizes show that it needs less than `ample`."""
    for table, runs in grouped(planned.trainings_left, lambda run: run.table).items():
        settings = table.setup.settings
        if generous_bound(settings, table.split.items) >= ample:
            # Where the catalogue is what costs, it does so alike for every encoding.
            is_alike = generous_bound(replace(settings, negatives=0), items=0) < ample / 4
            by_name = {run.method.name: run for run in (runs[:1] if is_alike else runs)}
            yield from by_name.values()


def step_need(trainer: Trainer, cap: float) -> tuple[float, int]:
    """The bytes of a training step on the longest windows, and how many windows that step has.

    The batch doubles up to its real size, so a step that would pass the cap is never taken.
    """
    windows = trainer.windows(reseed(0, "memory"))
    longest = np.argsort(-windows.length)[: trainer.settings.batch_size]
    weights = 4 * 4 * count_parameters(trainer.model)  # with Adam's two moments, and their mean
    rows = peak = 0
    while rows < len(longest):
        earlier_rows, earlier_peak = rows, peak
        rows = min(len(longest), 2 * rows or 1)
        batch = trainer.batch(windows[longest[:rows]])
        try:
            with _keeping_at_most(cap):
                peak = peak_bytes(partial(trainer.step, batch, 1), trainer.device) or 0
        except (_OverTheCap, torch.OutOfMemoryError):
            return cap * (1 + len(longest) / rows), len(longest)
        per_row = (peak - earlier_peak) / (rows - earlier_rows) if earlier_rows else 0
        need = weights + peak + per_row * (len(longest) - rows)
        if need > cap:
            break
    return need, len(longest)


def _keeping_at_most(cap: float) -> AbstractContextManager[Any]:
    """Raises `_OverTheCap` once the forward pass has kept more bytes for the backward pass."""
    kept: dict[int, int] = {}

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        if sum(kept.values()) > cap:
            raise _OverTheCap
        return tensor.detach()

    return torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor)


def peak_bytes(run: Callable[[], object], device: torch.device) -> int | None:
    """The most that a call has allocated at once, beyond what was there; None if unknown."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return torch.cuda.max_memory_allocated(device) - before
    if device.type != "cpu":
        return None
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    assert profile.kineto_results
    events = (event for event in profile.kineto_results.events() if event.name() == "[memory]")
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return int(max(accumulate(changes), default=0))
