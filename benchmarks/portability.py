"""Check which encodings work under torch.export, full-graph compilation and ONNX Runtime.

Each is tried on other timestamps and lengths than it was exported with.

python -m benchmarks.portability [ENCODING ...]
"""

import sys
import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

import bench
from bench.plugins.encodings import ENCODINGS

DIMS = bench.Dims(32, 2, categories=3, features=2, time_origin=1_700_000_000)
TOLERANCE = 1e-4

Runner = Callable[..., Tensor]


class TimedAttention(nn.Module):
    """One causal attention layer with the named encoding. It takes inputs and their timestamps."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoding = bench.create_encoding(name, DIMS)
        self.project = nn.Linear(DIMS.model, 3 * DIMS.model)
        for parameter in self.encoding.parameters():
            # Noise stands in for training, so that a term that starts at zero is tested too.
            noise = 0.02 * torch.randn_like(parameter)
            if parameter.requires_grad:
                parameter.data += noise

    def forward(self, x: Tensor, times: Tensor) -> Tensor:
        tokens = bench.Tokens.from_times(times, DIMS, features=x[..., : DIMS.features])
        x = self.encoding.embed(x, tokens, tokens)
        q, k, v = self.project(x).unflatten(-1, (3, DIMS.heads, DIMS.head)).unbind(2)
        return bench.Attention(self.encoding, tokens, tokens, strict=False)(0, q, k, v, x)


def inputs(rows: int, length: int) -> tuple[Tensor, Tensor]:
    """Return random inputs `[rows, length, model]` and increasing timestamps `[rows, length]`."""
    gaps = (10 ** (6 * torch.rand(rows, length))).long()
    return torch.randn(rows, length, DIMS.model), DIMS.time_origin + gaps.cumsum(1)


def exported(layer: nn.Module) -> torch.export.ExportedProgram:
    """Return the layer as a `torch.export` program that takes any batch size and length."""
    sizes = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    return torch.export.export(layer, inputs(2, 7), dynamic_shapes=(sizes, sizes))


def by_export(layer: nn.Module) -> Runner:
    """Return a function that runs the layer's `torch.export` program."""
    return exported(layer).module()


def by_full_graph(layer: nn.Module) -> Runner:
    """Return a function that runs the layer after compiling it as one graph, without breaks."""
    torch.compiler.reset()
    return torch.compile(layer, fullgraph=True, dynamic=True, backend="eager")


def by_onnx_runtime(layer: nn.Module) -> Runner:
    """Return a function that runs the layer in ONNX Runtime."""
    program = torch.onnx.export(exported(layer), dynamo=True, verbose=False)
    assert program
    return lambda *arguments: program(*arguments)[0]


ROUTES = {"torch.export": by_export, "fullgraph": by_full_graph, "ONNX Runtime": by_onnx_runtime}


@torch.no_grad()
def error_of(name: str, route: str) -> float:
    """Return the largest absolute error of an encoding's layer when it runs by one of `ROUTES`.

    The reference is the same layer in eager PyTorch.
    """
    torch.manual_seed(0)
    layer = TimedAttention(name).eval()
    with warnings.catch_warnings(action="ignore"):
        run = ROUTES[route](layer)
        trials = inputs(3, 4), inputs(2, 33)
        return max(float((run(*trial) - layer(*trial)).abs().max()) for trial in trials)


def verdict(name: str, route: str) -> str:
    """Return words that say whether an encoding passes by one of `ROUTES`, or how it fails."""
    try:
        error = error_of(name, route)
    except Exception as fault:
        return f"fails ({type(fault).__name__})"
    return "passes" if error <= TOLERANCE else f"is off by {error:.0e}"


if __name__ == "__main__":
    encodings = sys.argv[1:] if len(sys.argv) > 1 else ENCODINGS.names()
    for encoding in encodings:
        outcomes = [f"{route} {verdict(encoding, route)}" for route in ROUTES]
        print(f"{encoding}:", "; ".join(outcomes), flush=True)
