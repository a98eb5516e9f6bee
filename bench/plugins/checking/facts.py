"""What an encoding measurably does. None of these is a fault."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.nn.attention import Attention
from bench.nn.encoding import count_parameters
from bench.nn.tokens import Dims
from bench.plugins.checking.toy_model import MakeEncoding, Sample, ToyModel, differ


def measure_facts(make: MakeEncoding, dims: Dims) -> dict[str, bool | int]:
    toy, sample = ToyModel(make, dims), Sample.random(dims, min(12, dims.max_length))
    usual = toy.both_tasks(sample)
    other_times = Sample.random(dims, sample.x.shape[1], seed=1).times
    room = min(7, dims.max_length - sample.x.shape[1])

    def unchanged(changed: Sample) -> bool:
        return not differ(usual, toy.both_tasks(changed), 1e-4)

    return {
        "uses order": _uses_order(toy, sample),
        "uses time": not unchanged(replace(sample, times=other_times)),
        "uses features": not unchanged(replace(sample, features=-sample.features)),
        "invariant to shifting order": unchanged(replace(sample, start=room)),
        "invariant to shifting time": unchanged(replace(sample, times=sample.times + 10_000_019)),
        "keeps fused attention": _keeps_fused_attention(toy, sample),
        "compiles without a graph break": _compiles(toy, sample),
        "parameters": count_parameters(toy.encoding),
    }


def _uses_order(toy: ToyModel, sample: Sample) -> bool:
    """Whether one layer's last output notices that earlier events, at one time, changed places."""
    tied = sample.times[:, :1].expand_as(sample.times)
    sample = replace(sample, times=tied, fraction=0 * sample.fraction)
    length = sample.x.shape[1]
    order = [*reversed(range(length - 1)), length - 1]
    reordered = sample.with_events(lambda name: getattr(sample, name)[:, order])

    def last_output(each: Sample) -> Tensor:
        query, key = toy.tokens(each, ahead=False)
        x = toy.encoding.embed(each.x.clone(), query, key)
        attention = Attention(toy.encoding, query, key, strict=False)
        out: Tensor = toy.backbone.blocks[0](x, attention)
        return out[:, -1]

    return differ(last_output(sample), last_output(reordered))


def _keeps_fused_attention(toy: ToyModel, sample: Sample) -> bool:
    """Whether training runs with no mask, and with only the flash back end allowed."""
    if not Attention(toy.encoding, *toy.tokens(sample, True), strict=False).fused:
        return False
    with torch.enable_grad(), sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return _succeeds(lambda: torch.autograd.backward(toy.both_tasks(sample).sum()))


def _compiles(toy: ToyModel, sample: Sample) -> bool:
    torch.compiler.reset()
    compiled = torch.compile(toy.forward, fullgraph=True, backend="eager")
    logging.disable(logging.WARNING)
    try:
        return _succeeds(lambda: compiled(sample.x, *toy.tokens(sample, ahead=True)))
    finally:
        logging.disable(logging.NOTSET)


def _succeeds(action: Callable[[], object]) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            action()
    except Exception:
        return False
    return True
