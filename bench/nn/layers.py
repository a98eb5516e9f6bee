"""Layers that treat each event alone. `chain.c` runs many as one call and one node of a graph."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from bench.nn.native import LANES, Kernels, padded, threads_for

_DRAWS = 2**16


class Dropout(nn.Module):
    """Dropout that cuts each random word into four draws: on a CPU the generator is the cost."""

    def __init__(self, rate: float, scale: float = 1.0) -> None:
        super().__init__()
        self.rate = rate
        self.scale = scale

    @property
    def drops(self) -> bool:
        return self.training and self.rate > 0

    @property
    def least_draw(self) -> int:
        """An entry with a lower draw is dropped."""
        return round(self.rate * _DRAWS) - _DRAWS // 2

    @property
    def factor(self) -> float:
        """What multiplies the entries that are kept."""
        return self.scale / (0.5 - self.least_draw / _DRAWS) if self.drops else self.scale

    @staticmethod
    def draws(count: int, device: torch.device) -> Tensor:
        words = torch.empty((count + 3) // 4, dtype=torch.int64, device=device)
        return words.random_(-(2**63), None).view(torch.int16)[:count]

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """`residual + scale · dropout(x)`."""
        if not self.drops:
            return x * self.scale if residual is None else residual.add(x, alpha=self.scale)
        draws = self.draws(x.numel(), x.device).view(x.shape)
        mask = draws.to(torch.float32).ge_(self.least_draw).mul_(self.factor)
        return x * mask if residual is None else torch.addcmul(residual, x, mask)


class Sine(nn.Module):
    """sin(ω₀ · x), the activation of a SIREN."""

    def __init__(self, omega0: float = 1.0) -> None:
        super().__init__()
        self.omega0 = omega0

    def forward(self, x: Tensor) -> Tensor:
        return (self.omega0 * x).sin()


KERNELS = Kernels("chain.c")
_MOST_WEIGHTS = 1 << 17
"""The kernel keeps a layer's whole weight in the cache, so a larger one is left to PyTorch."""


class Step(NamedTuple):
    """An input, or a layer with the earlier steps that it is given."""

    what: Tensor | Callable[..., Tensor]
    sources: tuple[int, ...]


class Kind(IntEnum):
    INPUT = 0
    LINEAR = 1
    LINEAR_RELU = 2
    NORM = 3
    SCALED_SUM = 4
    SINE = 5


@dataclass(slots=True)
class Node:
    """A step as the kernel takes it."""

    kind: Kind
    width: int
    source: int = 0
    other: int = -1
    number: float = 0.0
    tensors: tuple[Tensor | None, Tensor | None] = (None, None)
    """A weight and a bias; or an input."""
    dropout: Dropout | None = None


def has_hooks(layer: nn.Module) -> bool:
    """Whether someone watches or replaces its calls, so that it must really be called."""
    hooks = (layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks)
    return any(hooks) or "forward" in vars(layer)


def by_kernel(steps: list[Step], results: Sequence[int]) -> list[Tensor] | None:
    """The results, or None if the kernel cannot take these steps."""
    inputs = [step.what for step in steps if isinstance(step.what, Tensor)]
    if not KERNELS.can_take(*inputs) or not all(x.dim() and x.numel() for x in inputs):
        return None
    if len({x.shape[:-1] for x in inputs}) > 1 or not (found := _nodes_of(steps, results)):
        return None
    nodes, wanted = found
    tensors = [tensor for node in nodes for tensor in node.tensors]
    if not KERNELS.can_take(*tensors):
        return None
    apply: Any = _RunChain.apply
    outs = apply(nodes, wanted, torch.is_grad_enabled(), *tensors)
    widths = (nodes[index].width for index in wanted)
    return [
        out[..., :width].contiguous() if width % LANES else out
        for out, width in zip(outs, widths, strict=True)
    ]


def _nodes_of(steps: list[Step], results: Sequence[int]) -> tuple[list[Node], list[int]] | None:
    """The nodes, and the results among them. A ReLU joins the linear layer before it."""
    uses = [*results, *(source for step in steps for source in step.sources)]
    nodes: list[Node] = []
    place: list[int] = []
    for what, sources in steps:
        if isinstance(what, nn.Module) and has_hooks(what):
            return None
        inputs = [place[source] for source in sources]
        if type(what) is nn.ReLU and nodes[inputs[0]].kind is Kind.LINEAR:
            if uses.count(sources[0]) > 1:
                return None
            nodes[inputs[0]].kind = Kind.LINEAR_RELU
            place.append(inputs[0])
        elif node := _node_of(what, inputs, [nodes[index].width for index in inputs]):
            place.append(len(nodes))
            nodes.append(node)
        else:
            return None
    wanted = [place[result] for result in results]
    is_new = all(nodes[index].kind for index in wanted) and len(set(wanted)) == len(wanted)
    return (nodes, wanted) if is_new else None


def _node_of(what: object, sources: list[int], widths: list[int]) -> Node | None:
    """C checks no bounds, so any shape that does not fit is left to PyTorch."""
    if isinstance(what, Tensor):
        return Node(Kind.INPUT, what.shape[-1], tensors=(what, None))
    source, other, width = sources[0], [*sources, -1][1], widths[0]
    if type(what) is nn.Linear:
        weight, bias = what.weight, what.bias
        fits = weight.shape[1:] == (width,) and 0 < weight.numel() <= _MOST_WEIGHTS
        fits &= bias is None or bias.shape == weight.shape[:1]
        return Node(Kind.LINEAR, weight.shape[0], source, tensors=(weight, bias)) if fits else None
    if width % LANES or width != widths[-1]:
        return None
    if type(what) is nn.LayerNorm:
        both = what.weight, what.bias
        fits = all(tensor is not None and tensor.shape == (width,) for tensor in both)
        return Node(Kind.NORM, width, source, number=what.eps, tensors=both) if fits else None
    if type(what) is Dropout:
        dropout = what if what.drops else None
        return Node(Kind.SCALED_SUM, width, source, other, what.factor, dropout=dropout)
    if type(what) is Sine and not isinstance(what.omega0, Tensor):
        return Node(Kind.SINE, width, source, number=what.omega0)
    return Node(Kind.SCALED_SUM, width, source, other, 1.0) if what is operator.add else None


def _read_by_backward(nodes: list[Node]) -> set[int]:
    sources = {node.source for node in nodes if node.kind not in (Kind.INPUT, Kind.SCALED_SUM)}
    return sources | {index for index, node in enumerate(nodes) if node.kind is Kind.LINEAR_RELU}


_Tensors = Sequence[Tensor | None]


def _call(
    nodes: list[Node],
    tensors: _Tensors,
    draws: _Tensors,
    values: _Tensors,
    grad_values: _Tensors = (),
    grad_tensors: _Tensors = (),
) -> None:
    """`tensors` has two entries for each node, and the others one. Gradients make it backward."""
    first = tensors[0]
    assert first is not None
    call = {"backward": bool(grad_values), "threads": threads_for(first)}
    grad_values = grad_values or [None] * len(nodes)
    grad_tensors = grad_tensors or [None] * len(tensors)

    def fields_of(index: int, node: Node) -> dict[str, Any]:
        weight, bias = tensors[2 * index : 2 * index + 2]
        grad_weight, grad_bias = grad_tensors[2 * index : 2 * index + 2]
        is_input = node.kind is Kind.INPUT  # which has its tensor in the place of a weight
        return {
            "kind": node.kind,
            "source": node.source,
            "other": node.other,
            "width": node.width,
            "stride": padded(node.width),
            "number": float(node.number),
            "weight": weight,
            "bias": bias,
            "draws": draws[index],
            "least_draw": node.dropout.least_draw if node.dropout else 0,
            "values": weight if is_input else values[index],
            "grad": grad_weight if is_input else grad_values[index],
            "grad_weight": None if is_input else grad_weight,
            "grad_bias": grad_bias,
        }

    rows, structs = first.shape[:-1].numel(), tuple(map(fields_of, range(len(nodes)), nodes))
    KERNELS.call("run_chain", **call, rows=rows, nodes=len(nodes), node=structs)


class _RunChain(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, nodes: list[Node], wanted: list[int], trains: bool, *given: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        tensors = [None if tensor is None else tensor.contiguous() for tensor in given]
        first = tensors[0]
        assert first is not None
        rows, read_later = first.shape[:-1], _read_by_backward(nodes) if trains else set()
        values = [
            first.new_empty(*rows, padded(node.width))
            if node.kind and (index in wanted or index in read_later)
            else None
            for index, node in enumerate(nodes)
        ]
        draws = [
            node.dropout.draws(rows.numel() * node.width, first.device) if node.dropout else None
            for node in nodes
        ]
        _call(nodes, tensors, draws, values)
        kept = [value if index in read_later else None for index, value in enumerate(values)]
        ctx.save_for_backward(*tensors, *kept)
        ctx.set_materialize_grads(False)
        ctx.nodes, ctx.wanted, ctx.draws = nodes, wanted, draws
        return tuple(values[index] for index in wanted)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        nodes, saved = ctx.nodes, ctx.saved_tensors
        tensors, values = saved[: 2 * len(nodes)], saved[2 * len(nodes) :]
        grad_values: list[Tensor | None] = [None] * len(nodes)
        for index, grad in zip(ctx.wanted, grads, strict=True):
            grad_values[index] = None if grad is None else grad.contiguous()
        grad_tensors: list[Tensor | None] = [None] * len(tensors)
        for index, tensor in enumerate(tensors):
            if tensor is not None and (ctx.needs_input_grad[3 + index] or nodes[index // 2].kind):
                grad_tensors[index] = torch.empty_like(tensor)
        _call(nodes, tensors, ctx.draws, values, grad_values, grad_tensors)
        return None, None, None, *grad_tensors


class Chain:
    """Notes each call, and gives a number that stands for its result. `run` then does them all.

    A layer that the kernel does not know is no fault: the chain is then left to PyTorch.
    """

    def __init__(self) -> None:
        self._steps: list[Step] = []

    def input(self, x: Tensor) -> int:
        return self._noted(Step(x, ()))

    def __call__(self, layer: Callable[..., Tensor], *sources: int) -> int:
        if type(layer) is not nn.Sequential or has_hooks(layer):
            return self._noted(Step(layer, sources))
        for part in layer:
            sources = (self(part, *sources),)
        return sources[0]

    def add(self, first: int, second: int) -> int:
        return self(operator.add, first, second)

    def run(self, *results: int) -> list[Tensor]:
        if (outputs := by_kernel(self._steps, results)) is not None:
            return outputs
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
