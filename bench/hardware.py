"""Facts about this machine, without its name or any path."""

import math
import os
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def _cpu_info() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    first_core = path.read_text().partition("\n\n")[0] if path.exists() else ""
    fields = (line.partition(":") for line in first_core.splitlines())
    return {key.strip(): value.strip() for key, _, value in fields}


def cpu_name() -> str:
    return _cpu_info().get("model name") or platform.processor() or platform.machine()


def cpu_identity() -> str:
    """The CPU's model and instruction sets; empty where the system does not list them."""
    features = _cpu_info().get("flags") or _cpu_info().get("Features")
    return f"{cpu_name()} {features}" if features else ""


def cores() -> int:
    """The cores that this process may use, within a container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(count or 1, round(int(quota) / int(period))))
    except (OSError, ValueError):
        return count or 1


def memory() -> float:
    """In bytes, within a container's limit; infinite where the system does not say."""
    sizes = [math.inf]
    with suppress(AttributeError, OSError, ValueError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(sizes)
