"""Devices, and the versions and hardware that a record states."""

import os
import platform
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import numpy as np
import torch

import bench
from bench.errors import InputError, describe
from bench.hardware import cores, cpu_name, memory
from bench.nn.fused import attention
from bench.nn.native import chosen_kernels, require_trainable
from bench.nn.rotation import backend_name
from bench.records.records import Environment
from bench.terminal import say

Result = TypeVar("Result")

KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
"""Stops glibc from handing each large tensor back to the system, to fault it in again."""


def process_environment(threads: int) -> dict[str, str]:
    """For a process that trains or times."""
    counts = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    return KEEP_MEMORY | dict(os.environ) | counts | {"OPENBLAS_NUM_THREADS": "1"}


def devices_for(choice: str) -> list[str]:
    """The devices that `--device` stands for here: `cuda` is every GPU that works."""
    devices = _devices_for(choice)
    require_trainable(devices[0])
    return devices


def _devices_for(choice: str) -> list[str]:
    gpus = tuple(f"cuda:{index}" for index in range(torch.cuda.device_count()))
    if choice == "auto":
        return list(_working(gpus)) or ["cpu"]
    available = ["cpu", *gpus, *["mps"] * torch.backends.mps.is_available()]
    asked = gpus if choice == "cuda" else (choice,) * (choice in available)
    if working := _working(asked):
        return list(working)
    others = ", ".join(device for device in available if device not in asked)
    raise InputError(
        f"The device {choice!r} is not available to this PyTorch ({torch.__version__}). "
        f"Choose from: auto, {others}."
    )


@cache
def _working(devices: tuple[str, ...]) -> tuple[str, ...]:
    """A driver also counts the cards that this PyTorch cannot use, so each must add two numbers."""
    working = []
    for device in devices:
        try:
            torch.ones(2, device=device).sum().item()
            working.append(device)
        except (RuntimeError, AssertionError) as error:
            say(f"{device} is left out, since it cannot compute ({describe(error)}).")
    return tuple(working)


def memory_of(device: torch.device) -> float:
    """In bytes."""
    if device.type == "cuda":
        return float(torch.cuda.get_device_properties(device).total_memory)
    return memory()


def repeatably(work: Callable[[], Result], device: torch.device) -> Result:
    """What `work` returns under CUDA's deterministic kernels, where its operations have them.

    Merely asking for warnings would leave attention's backward pass on its unrepeatable path.
    """
    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        return work()
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    try:
        torch.use_deterministic_algorithms(True)
        return work()
    except RuntimeError as error:
        if "deterministic implementation" not in str(error):
            raise
        say(f"This run may not repeat exactly: {str(error).partition(',')[0]}.")
        torch.use_deterministic_algorithms(True, warn_only=True)
        return work()
    finally:
        torch.use_deterministic_algorithms(False)


def kind_of(device: str) -> str:
    return device.partition(":")[0]


def synchronise(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def describe_environment(device: torch.device) -> Environment:
    """Return the versions, the hardware and the kernels that work on this device would have."""
    return {
        "clockwise": bench.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": f"{cpu_name()} ({torch.backends.cpu.get_cpu_capability()}, {cores()} cores)",
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "rotation": backend_name(device),
        "kernels": kernels_in_use(device),
    }


def kernels_in_use(device: torch.device) -> str:
    """Return which kernels compute attention on this device: `c`, `flex` or `torch`."""
    if chosen_kernels() == "flex":
        return "flex"
    return "c" if attention.KERNELS.can_take(torch.zeros((), device=device)) else "torch"
