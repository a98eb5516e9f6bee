"""The cases that are timed: rotations, an attention layer and a whole step.

Each case is checked for correctness before it is timed.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bench.clock import DAY
from bench.data.events import EventLog
from bench.data.split import Split
from bench.data.windows import Windows
from bench.nn.attention import Attention
from bench.nn.backbone import attend
from bench.nn.encoding import Encoding, count_parameters
from bench.nn.rotation import backend_name, rotate
from bench.nn.tokens import Dims
from bench.records.setup import Settings
from bench.tasks.engagement.task import Engagement
from bench.tasks.registry import task_class
from bench.tools.kernels.measure import Case, Timing
from bench.training.environment import kernels_in_use
from bench.training.memory import peak_bytes
from bench.training.trainer import Trainer, dims_for

Rotate = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def rotate_half(q: Tensor, k: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    """Return `q` and `k` rotated by the usual expression, which pairs dimension i with i + D/2."""
    doubled = torch.cat([angles, angles], dim=-1)
    cos, sin = doubled.cos().to(q.dtype), doubled.sin().to(q.dtype)

    def turn(x: Tensor) -> Tensor:
        first, second = x.chunk(2, dim=-1)
        return x * cos + torch.cat([-second, first], dim=-1) * sin

    return turn(q), turn(k)


def rotate_complex(q: Tensor, k: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    """Return `q` and `k` rotated by complex multiplication, which pairs adjacent dimensions."""
    turns = torch.complex(angles.cos(), angles.sin())

    def turn(x: Tensor) -> Tensor:
        pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)

    return turn(q), turn(k)


def rotation_case(timing: Timing, device: torch.device) -> Case:
    """Return a case that rotates random queries and keys with the timing's implementation.

    Raise `AssertionError` if the outputs or the gradients disagree with the float64 formula.
    """
    rows, heads, length, width = timing.shape
    learned = timing.benchmark == "rotation-learned"
    dtype = getattr(torch, timing.dtype)
    q, k, *grads = (torch.randn(rows, length, heads, width).to(device, dtype) for _ in range(4))
    angles = 3 * torch.randn(rows if learned else 1, length, 1, width // 2, device=device)
    facts: dict[str, object] = {"bytes": _bytes_moved(q, angles, timing.backward, learned)}
    if timing.implementation == "copy":
        return Case(_copy_only(q, k, angles, grads, timing.backward, learned), facts)

    functions: dict[str, Rotate] = {"complex": rotate_complex, "fused": rotate}
    function = functions.get(timing.implementation, rotate_half)
    if timing.implementation == "compiled":
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False)
    if timing.implementation == "fused":
        facts["backend"] = backend_name(device, dtype)
    leaves = [q, k, angles] if learned else [q, k]
    for tensor in leaves:
        tensor.requires_grad_(timing.backward)

    def run() -> tuple[Tensor, ...]:
        outputs = function(q, k, angles)
        if not timing.backward:
            return outputs
        return (*outputs, *torch.autograd.grad(outputs, leaves, grads))

    interleaved = timing.implementation in ("complex", "fused")
    tolerance = 1e-4 if dtype == torch.float32 else 0.05
    results = run()
    expected = _rotate_in_float64(q, k, angles, grads, interleaved)
    for found, wanted in zip(results, expected, strict=False):
        # This form of the comparison also fails for NaN.
        if not (found.cpu() - wanted).abs().max() <= tolerance * wanted.abs().max():
            raise AssertionError(f"{timing.implementation} disagrees with the float64 formula")
    return Case(run, facts)


def _bytes_moved(q: Tensor, angles: Tensor, backward: bool, learned: bool) -> int:
    """Return the bytes that a rotation of `q`, and of a `k` of equal size, must read and write."""
    q_and_k = 2 * q.nbytes
    # The forward pass reads and writes q, k and the angles.
    moved = 2 * (q_and_k + angles.nbytes)
    if backward:
        # The backward pass reads a gradient and writes one. For learned angles, it also reads the
        # output.
        moved += 2 * (q_and_k + angles.nbytes)
        if learned:
            moved += q_and_k
    return moved


def _copy_only(
    q: Tensor, k: Tensor, angles: Tensor, grads: list[Tensor], backward: bool, learned: bool
) -> Callable[[], object]:
    """Return a function that moves as many bytes as a rotation does, as a bound on its speed."""

    def run() -> list[Tensor]:
        outputs = [q.clone(), k.clone(), angles.clone()]
        if backward:
            outputs += [g + outputs[i] if learned else g.clone() for i, g in enumerate(grads)]
            outputs.append(angles.clone())
        return outputs

    return run


def _rotate_in_float64(
    q: Tensor, k: Tensor, angles: Tensor, grads: list[Tensor], interleaved: bool
) -> tuple[Tensor, ...]:
    """Return the rotated `q` and `k`, and the gradients of `q`, `k` and `angles`, in float64.

    `grads` are the outputs' gradients. If `interleaved`, adjacent dimensions are paired, and
    otherwise dimension i is paired with i + D/2.
    """
    leaves = [tensor.detach().cpu().double().requires_grad_() for tensor in (q, k, angles)]
    cos, sin = leaves[2].cos(), leaves[2].sin()
    half = angles.shape[-1]
    first = slice(0, None, 2) if interleaved else slice(half)
    second = slice(1, None, 2) if interleaved else slice(half, None)
    outputs = []
    for x in leaves[:2]:
        out = torch.empty_like(x)
        out[..., first] = x[..., first] * cos - x[..., second] * sin
        out[..., second] = x[..., first] * sin + x[..., second] * cos
        outputs.append(out)
    return (*outputs, *torch.autograd.grad(outputs, leaves, [g.cpu().double() for g in grads]))


ITEMS = 1349
"""The number of items in the generated log, which is that of a small public log."""

MakeEncoding = Callable[[Dims], Encoding]


@cache
def _generated_windows(rows: int, length: int) -> tuple[Split, Windows]:
    """Return the split of a random log of `rows` users, and a window of `length` for each user."""
    rng = np.random.default_rng(0)
    per_user = length + 3
    log = EventLog(
        offsets=np.arange(rows + 1) * per_user,
        user_bucket=np.zeros(rows, np.int16),
        item=rng.integers(ITEMS, size=rows * per_user),
        time=20_000 * DAY + rng.integers(1, 8 * DAY, (rows, per_user)).cumsum(axis=1).ravel(),
        labels=rng.integers(2, size=(rows * per_user, 3), dtype=np.uint8),
        category=rng.integers(1, 20, rows * per_user),
    )
    starts = log.offsets[:-1]
    windows = Windows(starts, np.full(rows, length), starts, starts + length)
    return Split.of(log, "leave-one-out"), windows


def attention_case(timing: Timing, make: MakeEncoding, device: torch.device) -> Case:
    """Return a case that runs an encoding's hooks, the four projections and causal attention.

    Raise `AssertionError` if the layer's output is not finite, or if it depends on later events.
    """
    rows, heads, length, head = timing.shape
    split, windows = _generated_windows(rows, length)
    width = heads * head
    paper = Settings.of_profile("paper")
    settings = replace(paper, d_model=width, heads=heads, layers=1, max_length=length)
    encoding = make(dims_for(split, settings)).to(device)
    project = nn.ModuleList(nn.Linear(width, width) for _ in range(4)).to(device)
    tokens = Engagement(split).batch(windows, device).key
    x, grad = (torch.randn(rows, length, width, device=device) for _ in range(2))
    inputs = (x.requires_grad_(), *project.parameters(), *encoding.parameters())
    leaves = [tensor for tensor in inputs if tensor.requires_grad]

    def layer(steps: int) -> Tensor:
        seen = tokens if steps == length else tokens[:, :steps]
        with torch.autocast(device.type, torch.bfloat16, enabled=timing.dtype == "bfloat16"):
            state = encoding.embed(x if steps == length else x[:, :steps], seen, seen)
            q, k, v = (project[index](state) for index in range(3))
            mixed = attend(Attention(encoding, seen, seen, strict=False), 0, heads, q, k, v, state)
            out: Tensor = project[3](mixed)
        return out

    def run() -> None:
        with torch.set_grad_enabled(timing.backward):
            out = layer(length)
        if timing.backward:
            torch.autograd.grad(out, leaves, grad.to(out.dtype), allow_unused=True)

    encoding.eval()  # in training it may be random, and then no two passes agree
    with torch.no_grad():
        tolerance = 1e-3 if timing.dtype == "float32" else 0.1
        if not (layer(length)[:, :10] - layer(10)).abs().max() <= tolerance:
            raise AssertionError(f"{timing.implementation} is not finite and causal")
    encoding.train(timing.backward)
    attention = Attention(encoding, tokens, tokens, strict=False)
    # PyTorch's own fused attention takes no declared bias, so that needs one of our kernels.
    kernels = kernels_in_use(device)
    has_kernel = kernels == "flex" or (kernels == "c" and timing.dtype == "float32")
    fused = attention.fused and (has_kernel or not attention.is_declared)
    peak = peak_bytes(run, device)
    peak_mb = None if peak is None else peak / 1e6
    return Case(run, {"fused_attention": fused, "peak_mb": peak_mb})


def step_case(timing: Timing, make: MakeEncoding, device: torch.device) -> Case:
    """Return a case that runs one step of the `paper` profile's model with this encoding.

    With `timing.backward` it is a training step with the optimiser, and otherwise it is inference.
    Raise `AssertionError` if the result is not finite.
    """
    rows, _, length, _ = timing.shape
    split, windows = _generated_windows(rows, length)
    precision: Any = timing.dtype
    settings = replace(Settings.of_profile("paper"), precision=precision)
    trainer = Trainer(task_class(timing.task)(split), make, settings, 0, device)
    trainer.model.train(timing.backward)
    ahead = trainer.task.steps_ahead
    first = windows.start + ahead
    end = windows.end_target + ahead
    batch = trainer.batch(replace(windows, first_target=first, end_target=end))

    def run() -> Tensor:
        if timing.backward:
            return trainer.step([batch], rows * length)
        with torch.no_grad(), trainer.autocast():
            out: Tensor = trainer.model(batch)
        return out

    if not run().isfinite().all():
        raise AssertionError(f"{timing.implementation} is not finite")
    return Case(run, {"parameters": count_parameters(trainer.model)})
