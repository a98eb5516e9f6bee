"""An attention layer and a whole step for each encoding, on generated events."""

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
from bench.nn.tokens import Dims
from bench.records.settings import Settings
from bench.runner.memory import peak_bytes
from bench.runner.origins import TASK_CLASSES
from bench.runner.training import Trainer, dims_for
from bench.tasks.batch import make_batch
from bench.tools.kernels.plan import Case, Timing

ITEMS = 1349
"""The catalogue of a small public log."""

MakeEncoding = Callable[[Dims], Encoding]


@cache
def _generated(rows: int, length: int) -> tuple[Split, Windows]:
    rng = np.random.default_rng(0)
    each = length + 3
    log = EventLog(
        offsets=np.arange(rows + 1) * each,
        user_bucket=np.zeros(rows, np.int16),
        item=rng.integers(ITEMS, size=rows * each),
        time=20_000 * DAY + np.sort(rng.integers(200 * DAY, size=(rows, each))).ravel(),
        labels=rng.integers(2, size=(rows * each, 3), dtype=np.uint8),
        category=rng.integers(1, 20, rows * each),
    )
    windows = Windows(log.offsets[:-1], np.full(rows, length), np.zeros(rows, np.int64))
    return Split.of(log, "leave-one-out"), windows


def attention_case(timing: Timing, make: MakeEncoding, device: torch.device) -> Case:
    """The encoding's hooks, the four projections, and causal attention."""
    rows, heads, length, head = timing.shape
    split, windows = _generated(rows, length)
    width = heads * head
    settings = replace(
        Settings.of_profile("paper"), d_model=width, heads=heads, layers=1, max_length=length
    )
    encoding = make(dims_for(split, settings)).to(device)
    project = nn.ModuleList(nn.Linear(width, width) for _ in range(4)).to(device)
    tokens = make_batch(split, windows, 0, False, device).key
    x, grad = (torch.randn(rows, length, width, device=device) for _ in range(2))
    leaves = [
        each
        for each in (x.requires_grad_(), *project.parameters(), *encoding.parameters())
        if each.requires_grad
    ]

    def layer(steps: int) -> Tensor:
        own = tokens if steps == length else tokens[:, :steps]
        with torch.autocast(device.type, torch.bfloat16, enabled=timing.dtype == "bfloat16"):
            state = encoding.embed(x if steps == length else x[:, :steps], own, own)
            q, k, v = (project[index](state) for index in range(3))
            out: Tensor = project[3](
                attend(Attention(encoding, own, own, False), 0, heads, q, k, v, state)
            )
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
    fused = Attention(encoding, tokens, tokens, False).fused
    peak = peak_bytes(run, device)
    return Case(run, {"fused_attention": fused, "peak_mb": peak and peak / 1e6})


def step_case(timing: Timing, make: MakeEncoding, device: torch.device) -> Case:
    """The `paper` profile's model: a training step with its optimiser, or inference."""
    rows, _, length, _ = timing.shape
    split, windows = _generated(rows, length)
    precision: Any = timing.dtype
    settings = replace(Settings.of_profile("paper"), precision=precision)
    trainer = Trainer(TASK_CLASSES[timing.task](split), make, settings, 0, device)
    batch = trainer.batch(windows)
    trainer.model.train(timing.backward)

    def run() -> Tensor:
        if timing.backward:
            return trainer.step(batch, rows * length)
        with torch.no_grad(), trainer.autocast():
            out: Tensor = trainer.model(batch)
        return out

    if not run().isfinite().all():
        raise AssertionError(f"{timing.implementation} is not finite")
    return Case(run, {"parameters": count_parameters(trainer.model)})
