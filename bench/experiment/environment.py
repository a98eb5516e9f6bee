"""Devices, and the versions and hardware that a record states."""

import os
import platform
from typing import Any

import numpy as np
import torch

import bench
from bench.errors import InputError
from bench.hardware import cores, cpu_name
from bench.model.rotation.operator import backend_name

KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
"""Stops glibc from handing each large tensor back to the system, to fault it in again."""


def process_environment(threads: int) -> dict[str, str]:
    """For a process that trains or times."""
    counts = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    return KEEP_MEMORY | dict(os.environ) | counts | {"OPENBLAS_NUM_THREADS": "1"}


def devices_for(choice: str) -> list[str]:
    """The devices that `--device` stands for here: `cuda` is every GPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", *gpus, *["mps"] * torch.backends.mps.is_available()]
    if choice in ("auto", "cuda") and gpus:
        return gpus
    if choice == "auto":
        return ["cpu"]
    if choice not in available:
        raise InputError(
            f"The device {choice!r} is not available to this PyTorch ({torch.__version__}). "
            f"Choose from: auto, {', '.join(available)}."
        )
    return [choice]


def kind_of(device: str) -> str:
    return device.partition(":")[0]


def synchronise(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def describe_environment(device: torch.device) -> dict[str, Any]:
    return {
        "clockwise": bench.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": f"{cpu_name()} ({torch.backends.cpu.get_cpu_capability()}, {cores()} cores)",
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "rotation": backend_name(device),
    }
