"""PyTorch's process-wide state, on which results depend."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def torch_state(threads: int) -> Iterator[None]:
    """Set it, and put it back for a caller in the same process, whatever a plug-in has done."""
    threads_before, dtype_before = torch.get_num_threads(), torch.get_default_dtype()
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # tiny probabilities would take the CPU's slow path
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads_before)
        torch.set_default_dtype(dtype_before)
