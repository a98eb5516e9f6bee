"""One thing to time."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

import torch


@dataclass(frozen=True)
class Case:
    run: Callable[[], object]
    facts: dict[str, object]
    """Further columns of its row."""


def peak_megabytes(run: Callable[[], object], device: torch.device) -> float | None:
    """The most that a call has allocated at once, beyond what was there before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return (torch.cuda.max_memory_allocated(device) - before) / 1e6
    if device.type != "cpu":
        return None
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    assert profile.kineto_results
    events = (event for event in profile.kineto_results.events() if event.name() == "[memory]")
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return float(max(accumulate(changes), default=0) / 1e6)
