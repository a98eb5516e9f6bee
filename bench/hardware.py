"""Facts about this machine, without its name or any path."""

import os
import platform
from functools import cache
from pathlib import Path


@cache
def _cpu_info() -> dict[str, str]:
    try:
        first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    except OSError:
        return {}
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
