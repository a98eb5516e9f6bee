"""A chain of layers by `chain.c`: one call, and one node of the graph, in place of dozens."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from bench.nn.layers import Dropout, Sine
from bench.nn.native import LANES, Kernels, padded, threads_for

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


def run(steps: list[Step], results: Sequence[int]) -> list[Tensor] | None:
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
        own = [place[source] for source in sources]
        if type(what) is nn.ReLU and nodes[own[0]].kind is Kind.LINEAR:
            if uses.count(sources[0]) > 1:
                return None
            nodes[own[0]].kind = Kind.LINEAR_RELU
            place.append(own[0])
        elif node := _node_of(what, own, [nodes[index].width for index in own]):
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
        fits = all(each is not None and each.shape == (width,) for each in both)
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


class Call(NamedTuple):
    """The kernel's struct of this name. The nodes follow it."""

    backward: bool
    threads: int
    rows: int
    nodes: int


class NodeFields(NamedTuple):
    """The kernel's struct `Node`."""

    kind: Kind
    source: int
    other: int
    width: int
    stride: int
    number: float
    weight: Tensor | None
    bias: Tensor | None
    draws: Tensor | None
    least_draw: int
    values: Tensor | None
    grad: Tensor | None
    grad_weight: Tensor | None
    grad_bias: Tensor | None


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
    call = Call(bool(grad_values), threads_for(first), first.shape[:-1].numel(), len(nodes))
    grad_values = grad_values or [None] * len(nodes)
    grad_tensors = grad_tensors or [None] * len(tensors)

    def fields_of(index: int, node: Node) -> NodeFields:
        weight, bias = tensors[2 * index : 2 * index + 2]
        grad_weight, grad_bias = grad_tensors[2 * index : 2 * index + 2]
        is_input = node.kind is Kind.INPUT  # which has its tensor in the place of a weight
        return NodeFields(
            kind=node.kind,
            source=node.source,
            other=node.other,
            width=node.width,
            stride=padded(node.width),
            number=float(node.number),
            weight=weight,
            bias=bias,
            draws=draws[index],
            least_draw=node.dropout.least_draw if node.dropout else 0,
            values=weight if is_input else values[index],
            grad=grad_weight if is_input else grad_values[index],
            grad_weight=None if is_input else grad_weight,
            grad_bias=grad_bias,
        )

    KERNELS.call("run_chain", call, *map(fields_of, range(len(nodes)), nodes))


class _RunChain(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, nodes: list[Node], wanted: list[int], trains: bool, *given: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        tensors = [None if each is None else each.contiguous() for each in given]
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
        kept = [each if index in read_later else None for index, each in enumerate(values)]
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
        grad_tensors = [
            torch.empty_like(tensor)
            if tensor is not None and (is_needed or nodes[index // 2].kind)
            else None
            for index, (tensor, is_needed) in enumerate(
                zip(tensors, ctx.needs_input_grad[3:], strict=True)
            )
        ]
        _call(nodes, tensors, ctx.draws, values, grad_values, grad_tensors)
        return None, None, None, *grad_tensors
