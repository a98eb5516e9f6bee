"""Layers that treat each event alone, run together as one kernel where that can be done."""

import operator
from collections.abc import Callable, Iterable

from torch import Tensor, nn

from bench.nn.fused import chain as fused
from bench.nn.fused.chain import Step


class Chain:
    """Notes each call, and gives a number that stands for its result. `run` then does them all.

    A layer that the kernel does not know is no fault: the chain is then left to PyTorch.
    """

    def __init__(self) -> None:
        self._steps: list[Step] = []

    def input(self, x: Tensor) -> int:
        return self._noted(Step(x, ()))

    def __call__(self, layer: Callable[..., Tensor], *sources: int) -> int:
        if type(layer) is not nn.Sequential or fused.has_hooks(layer):
            return self._noted(Step(layer, sources))
        for part in layer:
            sources = (self(part, *sources),)
        return sources[0]

    def add(self, first: int, second: int) -> int:
        return self(operator.add, first, second)

    def run(self, *results: int) -> list[Tensor]:
        if (by_kernel := fused.run(self._steps, results)) is not None:
            return by_kernel
        values: list[Tensor] = []
        for what, sources in self._steps:
            values.append(what if isinstance(what, Tensor) else what(*(values[i] for i in sources)))
        return [values[result] for result in results]

    def _noted(self, step: Step) -> int:
        self._steps.append(step)
        return len(self._steps) - 1


def run_layers(layers: Iterable[Callable[[Tensor], Tensor]], x: Tensor) -> Tensor:
    """`x` through each layer in turn.

    On a CPU, `nn.Linear`, `nn.LayerNorm`, `nn.ReLU` and `Sine` run as one kernel, which has first
    derivatives only.
    """
    chain = Chain()
    last = chain.input(x)
    for layer in layers:
        last = chain(layer, last)
    return chain.run(last)[0]
