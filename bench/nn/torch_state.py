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


class SeparateRandomness:
    """Gives an encoding's hooks a stream of random numbers of their own in training.

    Drawing from the backbone's would shift its dropout, which is paired across encodings.
    """

    def __init__(self, encoding: Encoding, device: torch.device) -> None:
        self._encoding, self._device = encoding, device
        self._waiting: Tensor | None = None
        """The stream's state, while the backbone's stream is in use."""
        for name in filter(encoding.overrides, (*HOOKS, "relations")):
            setattr(encoding, name, partial(self._call, getattr(encoding, name)))
        if isinstance(encoding, DeclaredBias):
            vars(encoding)["bias_form"] = partial(self._call, encoding.bias_form)

    def start(self) -> None:
        """The generator's present state becomes the encoding's stream."""
        self._waiting = self._swap(None)

    def _call(self, hook: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if self._waiting is None or not self._encoding.training:
            return hook(*arguments, **keywords)
        of_backbone, self._waiting = self._swap(self._waiting), None
        try:
            return hook(*arguments, **keywords)
        finally:
            self._waiting = self._swap(of_backbone)

    def _swap(self, state: Tensor | None) -> Tensor:
        """The generator's state before it was given this one."""
        on_cpu = self._device.type == "cpu"
        generator = torch.random if on_cpu else torch.get_device_module(self._device)
        place = () if on_cpu else (self._device,)
        before: Tensor = generator.get_rng_state(*place)
        if state is not None:
            generator.set_rng_state(state, *place)
        return before
