"""Which encodings pass torch.export, a full graph and ONNX Runtime, on new times and lengths.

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
    """One causal attention layer, from its input and its timestamps."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoding = bench.create_encoding(name, DIMS)
        self.project = nn.Linear(DIMS.model, 3 * DIMS.model)
        for parameter in self.encoding.parameters():
            parameter.data += 0.02 * torch.randn_like(parameter) * parameter.requires_grad

    def forward(self, x: Tensor, times: Tensor) -> Tensor:
        tokens = bench.Tokens.from_times(times, DIMS, features=x[..., : DIMS.features])
        x = self.encoding.embed(x, tokens, tokens)
        q, k, v = self.project(x).unflatten(-1, (3, DIMS.heads, DIMS.head)).unbind(2)
        return bench.Attention(self.encoding, tokens, tokens, strict=False)(0, q, k, v, x)


def inputs(rows: int, length: int) -> tuple[Tensor, Tensor]:
    gaps = (10 ** (6 * torch.rand(rows, length))).long()
    return torch.randn(rows, length, DIMS.model), DIMS.time_origin + gaps.cumsum(1)


def exported(layer: nn.Module) -> torch.export.ExportedProgram:
    sizes = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    return torch.export.export(layer, inputs(2, 7), dynamic_shapes=(sizes, sizes))


def by_export(layer: nn.Module) -> Runner:
    return exported(layer).module()


def by_full_graph(layer: nn.Module) -> Runner:
    torch.compiler.reset()
    return torch.compile(layer, fullgraph=True, dynamic=True, backend="eager")


def by_onnx_runtime(layer: nn.Module) -> Runner:
    program = torch.onnx.export(exported(layer), dynamo=True, verbose=False)
    assert program
    return lambda *arguments: program(*arguments)[0]


ROUTES = {"torch.export": by_export, "fullgraph": by_full_graph, "ONNX Runtime": by_onnx_runtime}


@torch.no_grad()
def error_of(name: str, route: str) -> float:
    torch.manual_seed(0)
    layer = TimedAttention(name).eval()
    with warnings.catch_warnings(action="ignore"):
        run = ROUTES[route](layer)
        trials = inputs(3, 4), inputs(2, 33)
        return max(float((run(*trial) - layer(*trial)).abs().max()) for trial in trials)


def verdict(name: str, route: str) -> str:
    try:
        error = error_of(name, route)
    except Exception as fault:
        return f"fails ({type(fault).__name__})"
    return "passes" if error <= TOLERANCE else f"is off by {error:.0e}"


if __name__ == "__main__":
    for encoding in sys.argv[1:] or ENCODINGS.names():
        print(f"{encoding}:", "; ".join(f"{r} {verdict(encoding, r)}" for r in ROUTES), flush=True)
