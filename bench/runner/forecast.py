"""The time and the memory that a plan's runs will take, found by trying a few training steps."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.data.windows import MOST_STEPS, shuffled_batches
from bench.errors import InputError
from bench.grouping import grouped
from bench.nn.encoding import Encoding, count_parameters
from bench.nn.torch_state import torch_state
from bench.plugins.deadline import SLOW, deadline
from bench.records.setup import SEARCHED, RunSpec, Settings
from bench.records.store import Store
from bench.runner.environment import devices_for, memory_of, synchronise
from bench.runner.job import TASK_CLASSES
from bench.runner.plan import Plan, Run, adapted, plan
from bench.runner.request import Request
from bench.runner.training import Trainer, reseed
from bench.terminal import duration, say

_USUAL_STEPS, _USUAL_EPOCHS = 350, 2
"""A run lasts about so many steps and epochs together, and then its patience."""
_WITH_SCORING, _RIVAL_PASSES = 1.3, 3
"""Validation and the test beside training; a rival's time, in epochs over the whole log."""
_AROUND_A_RUN, _AROUND_A_COMMAND = 0.5, 10.0
"""Seconds, for the checks; for the workers' start and the report."""
_SLOW_STEP = 0.4
"""Seconds."""


def runs_left(requests: list[Request], store: Store) -> tuple[list[str], str]:
    """The titles of the runs that are left, and a sentence on how long they would all take."""
    titles: list[str] = []
    asked, seconds, jobs = 0, 0.0, 1
    for request in requests:
        request = adapted(request, store)
        planned = plan(request, store)
        request = replace(request, jobs=jobs_that_fit(request, planned))
        for notice in planned.notices:
            say(notice)
        titles += [title for search in planned.searches for title in search.titles]
        titles += [run.title for run in planned.finals_left]
        asked += request.trials * len(planned.searches) + len(planned.finals)
        seconds += _seconds_left(request, planned, store)
        jobs = max(jobs, request.jobs)
    return titles, (
        f"{len(titles)} runs to do, {asked - len(titles)} already finished. "
        f"About {duration(seconds)} with {jobs} job(s) on this machine."
    )


def _seconds_left(request: Request, planned: Plan, store: Store) -> float:
    device, total = request.local_device, 0.0
    for runs in grouped(planned.runs_left, lambda run: run.table).values():
        trainings = [run.spec for run in runs if not run.spec.is_rival]
        rivals = len(runs) - len(trainings)
        known = _like_runs_took(trainings[0], store) if trainings else 0.0
        of_training, of_rival = _timed(runs[0], device) if rivals or not known else (known, 0.0)
        total += len(trainings) * (known or of_training) + rivals * of_rival
    return total and _AROUND_A_COMMAND + total / min(request.jobs, len(planned.runs_left))


def _like_runs_took(spec: RunSpec, store: Store) -> float:
    def is_like(other: RunSpec) -> bool:
        work = attrgetter("fingerprint", "task", "device")
        changed = other.settings.departures(spec.settings)
        return work(other) == work(spec) and changed.keys() <= set(SEARCHED)

    like = [record.seconds for record in store.results() if record.curves and is_like(record.spec)]
    return sum(like) / len(like) if like else 0.0


def _timed(run: Run, device: torch.device) -> tuple[float, float]:
    """The seconds of a training and of a rival in this run's table, from a few steps here."""
    table, settings = run.table, run.table.setup.settings
    with torch_state(settings.threads):
        trainer = Trainer(TASK_CLASSES[run.spec.task](table.split), Encoding, settings, 0, device)
        windows = trainer.windows(reseed(0, "estimate"))
        epoch = _seconds_per_target(trainer) * windows.targets
    epoch *= settings.origins if settings.split == "rolling" else 1
    steps = len(shuffled_batches(windows, settings.batch_size, reseed(0, "estimate")))
    usual = _USUAL_STEPS / steps + _USUAL_EPOCHS + settings.patience
    epochs = min(settings.epochs, usual if settings.patience else math.inf)
    return _AROUND_A_RUN + _WITH_SCORING * epochs * epoch, _AROUND_A_RUN + _RIVAL_PASSES * epoch


def _seconds_per_target(trainer: Trainer) -> float:
    """Batches grow from one window, and stop short of their full size once a step is slow."""
    rng = reseed(0, "estimate")
    windows, full_size = trainer.windows(rng), trainer.settings.batch_size
    full_size = full_size or max(1, int(windows.steps_per_batch / windows.length.mean()))

    def timed(rows: np.ndarray) -> tuple[float, int]:
        started = time.perf_counter()
        targets = windows[rows].targets
        trainer.step(trainer.batches(windows[rows]), targets)
        synchronise(trainer.device)
        return time.perf_counter() - started, targets

    size = 1
    timed(windows.length.argsort()[:1])  # warms up
    while size < full_size and timed(rng.integers(len(windows), size=size))[0] < _SLOW_STEP:
        size = min(2 * size, full_size)
    seconds, targets = 0.0, 0
    for rows in shuffled_batches(windows, size, rng)[:10]:
        taken, count = timed(rows)
        seconds, targets = seconds + taken, targets + count
        if seconds > 3 * _SLOW_STEP:
            break
    return seconds / targets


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


def step_need(trainer: Trainer, cap: float) -> tuple[float, int]:
    """The bytes of a training step on the longest windows, and how many windows that step has.

    The batch doubles up to its real size, so a step that would pass the cap is never taken.
    """
    windows = trainer.windows(reseed(0, "memory"))
    size = trainer.settings.batch_size or max(1, windows.steps_per_batch // windows.length.max())
    longest = np.argsort(-windows.length)[:size]
    weights = 4 * 4 * count_parameters(trainer.model)  # with Adam's two moments, and their mean
    rows = peak = 0

    def step(chosen: np.ndarray) -> None:
        trainer.step(trainer.batches(windows[chosen]), 1)

    while rows < len(longest):
        earlier_rows, earlier_peak = rows, peak
        rows = min(len(longest), 2 * rows or 1)
        try:
            with _keeping_at_most(cap):
                peak = peak_bytes(partial(step, longest[:rows]), trainer.device) or 0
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
