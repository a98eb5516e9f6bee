"""PyTorch's process-wide state, on which results depend: threads, precision and randomness."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench.nn.encoding import HOOKS, DeclaredBias, Encoding


@contextmanager
def torch_state(threads: int) -> Iterator[None]:
    """Run a block on `threads` threads, with gradients on and denormal numbers flushed to zero.

    Afterwards the flushing, the thread count, the default dtype, the gradient mode and the CPU's
    random state are restored, even if a plug-in has changed them.
    """
    threads_before = torch.get_num_threads()
    dtype_before = torch.get_default_dtype()
    flushed_before = bool(torch.tensor(1e-30, dtype=torch.float32) * 1e-10 == 0)
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # tiny probabilities would take the CPU's slow path
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(flushed_before)
        torch.set_num_threads(threads_before)
        torch.set_default_dtype(dtype_before)


def seed_cpu(seed: int) -> None:
    """Seed the CPU's random generator alone.

    `torch.manual_seed` would also reseed every GPU, and takes a hundred times as long.
    """
    torch.default_generator.manual_seed(seed)


class SeparateRandomness:
    """A wrapper that gives an encoding's hooks their own stream of random numbers in training.

    If the hooks drew from the backbone's stream, they would change its dropout masks, which are
    meant to be the same for every encoding.
    """

    def __init__(self, encoding: Encoding, device: torch.device) -> None:
        self._encoding = encoding
        self._device = device
        self._own_state: Tensor | None = None
        """The state of the encoding's stream. It is None before `start`, and during a hook."""
        for name in (*HOOKS, "relations"):
            if encoding.overrides(name):
                setattr(encoding, name, partial(self._call, getattr(encoding, name)))
        if isinstance(encoding, DeclaredBias):
            vars(encoding)["bias_form"] = partial(self._call, encoding.bias_form)

    def start(self) -> None:
        """Start the encoding's stream from the present state of the device's random generator."""
        self._own_state = self._get_state()

    def _call(self, hook: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Call a hook and return its result. In training it draws from the encoding's stream."""
        if self._own_state is None or not self._encoding.training:
            return hook(*arguments, **keywords)
        backbone_state = self._swap_state(self._own_state)
        self._own_state = None  # so that a hook that calls another hook does not swap again
        try:
            return hook(*arguments, **keywords)
        finally:
            self._own_state = self._swap_state(backbone_state)

    def _get_state(self) -> Tensor:
        if self._device.type == "cpu":
            return torch.get_rng_state()
        state: Tensor = torch.get_device_module(self._device).get_rng_state(self._device)
        return state

    def _swap_state(self, state: Tensor) -> Tensor:
        """Set the state of the device's random generator, and return the previous state."""
        before = self._get_state()
        if self._device.type == "cpu":
            torch.set_rng_state(state)
        else:
            torch.get_device_module(self._device).set_rng_state(state, self._device)
        return before
