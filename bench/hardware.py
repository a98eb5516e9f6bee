"""Facts about the computer's processor and memory. None of them holds a host name or a path."""

import math
import os
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def _cpu_info() -> dict[str, str]:
    """Return the fields that `/proc/cpuinfo` lists for the first core, if that file exists."""
    path = Path("/proc/cpuinfo")
    first_core = path.read_text().partition("\n\n")[0] if path.exists() else ""
    fields = (line.partition(":") for line in first_core.splitlines())
    return {key.strip(): value.strip() for key, _, value in fields}


def cpu_name() -> str:
    """Return the CPU's model name, or its architecture if the system gives no name."""
    return _cpu_info().get("model name") or platform.processor() or platform.machine()


def cpu_identity() -> str:
    """Return the CPU's model and instruction sets, or "" if the system does not list the sets."""
    features = _cpu_info().get("flags") or _cpu_info().get("Features")
    return f"{cpu_name()} {features}" if features else ""


def cores() -> int:
    """Return how many CPU cores this process may use, respecting a container's quota."""
    if hasattr(os, "sched_getaffinity"):
        count = len(os.sched_getaffinity(0))
    else:
        count = os.cpu_count() or 1
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(count, round(int(quota) / int(period))))
    except (OSError, ValueError):
        return count


def memory() -> float:
    """Return the total memory in bytes, capped at a container's limit, or infinity if unknown."""
    sizes = [math.inf]
    with suppress(AttributeError, OSError, ValueError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(sizes)
