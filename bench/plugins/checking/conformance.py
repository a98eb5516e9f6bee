"""`check`: is an encoding or a backbone sound, and what does an encoding measurably do?"""

import inspect
import logging
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.errors import NotApplicable, describe
from bench.nn.attention import Attention
from bench.nn.backbone import Architecture, Backbone, attend
from bench.nn.encoding import HOOKS, Encoding, count_parameters
from bench.nn.native import build_kernels
from bench.nn.tokens import Dims, Tokens
from bench.nn.torch_state import torch_state
from bench.plugins.checking import hidden_rows
from bench.plugins.checking.properties import PREREQUISITES, QUICK, THOROUGH, Broken
from bench.plugins.checking.toy_model import (
    DIMS,
    MakeEncoding,
    ToyBatch,
    ToyModel,
    differ,
    in_pages,
    sees_own_page,
    shake,
    sized_as,
)
from bench.plugins.deadline import SLOW, deadline
from bench.plugins.encodings import ENCODINGS


@dataclass
class CheckReport:
    """True if nothing is broken, so `assert report, report` works in a test."""

    encoding: str
    passed: list[str] = field(default_factory=list)
    broken: dict[str, str] = field(default_factory=dict)
    """Each broken property, with how to mend it."""
    facts: dict[str, bool | int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return not self.broken

    def __str__(self) -> str:
        lines = [f"{self.encoding}: {'sound' if self else 'broken'}"]
        lines += [f"  ok      {name}" for name in self.passed]
        lines += [f"  BROKEN  {name}: {advice}" for name, advice in self.broken.items()]
        lines += [f"  warning {warning}" for warning in self.warnings]
        lines += [f"  fact    {name}: {show_fact(value)}" for name, value in self.facts.items()]
        return "\n".join(lines)


def show_fact(value: bool | int) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else f"{value:,}"


def check_encoding(
    encoding: str | type[Encoding], /, *, dims: Dims = DIMS, quick: bool = False, **options: Any
) -> CheckReport:
    """Check an encoding, by name or class. `quick` checks only shapes, values and leaks.

    Raises `NotApplicable` if the encoding declines `dims`.
    """
    cls = ENCODINGS.get(encoding) if isinstance(encoding, str) else encoding
    report = CheckReport(encoding if isinstance(encoding, str) else cls.__name__)
    report.warnings = _unused_class_warnings(cls)
    build_kernels()
    make = partial(cls, **options)
    files = files_of(cls)
    # On a busy machine, threads that wait for each other at every tiny step cost minutes.
    with torch_state(threads=1), torch.no_grad():
        for name, check in (PREREQUISITES | QUICK | ({} if quick else THOROUGH)).items():
            try:
                with deadline(files=files):
                    check(make, dims)
                report.passed.append(name)
            except NotApplicable:
                raise
            except Broken as fault:
                report.broken[name] = str(fault)
            except (Exception, SystemExit) as error:
                report.broken[name] = f"it raised {describe(error)}{_place(error, files)}."
            if name in PREREQUISITES and not report:
                break
        if report and not quick:
            with deadline(SLOW, files):
                _check_hidden_rows(report, make, dims)
                report.facts = measure_facts(make, dims)
    return report


def _check_hidden_rows(report: CheckReport, make: MakeEncoding, dims: Dims) -> None:
    """Add a warning for an encoding that reads hidden rows. It is sound, on a slower path."""
    if hidden_rows.read_by_encoding(make, replace(dims, layers=dims.layers + 1, pooling=True)):
        report.warnings.append(f"hidden rows: {hidden_rows.ADVICE}")
    else:
        report.passed.append("hidden rows")


def _unused_class_warnings(cls: type[Encoding]) -> list[str]:
    if any(getattr(cls, hook) is not getattr(Encoding, hook) for hook in HOOKS):
        return []
    warning = "it overrides no hook, so it tells the model nothing."
    for name, value in vars(cls).items():
        if inspect.isfunction(value) and (near := get_close_matches(name, HOOKS, n=1)):
            warning += f" Is `{name}` meant to be `{near[0]}`?"
    return [warning]


def files_of(cls: type[Encoding]) -> set[str]:
    """Where its hooks are written."""
    classes = [base for base in cls.__mro__ if base not in Encoding.__mro__]
    methods = (value for base in classes for value in vars(base).values())
    return {method.__code__.co_filename for method in methods if inspect.isfunction(method)}


def _place(error: BaseException, files: set[str]) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in files]
    return f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""


def measure_facts(make: MakeEncoding, dims: Dims) -> dict[str, bool | int]:
    toy, sample = ToyModel(make, dims), ToyBatch.random(dims, min(12, dims.max_length))
    usual = toy.both_tasks(sample)
    other_times = ToyBatch.random(dims, sample.x.shape[1], seed=1).times
    room = min(7, dims.max_length - sample.x.shape[1])

    def unchanged(changed: ToyBatch) -> bool:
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


def _uses_order(toy: ToyModel, sample: ToyBatch) -> bool:
    """Whether one layer's last output notices that earlier events, at one time, changed places."""
    tied = sample.times[:, :1].expand_as(sample.times)
    sample = replace(sample, times=tied, fraction=0 * sample.fraction)
    length = sample.x.shape[1]
    order = [*reversed(range(length - 1)), length - 1]
    reordered = sample.with_events(lambda name: getattr(sample, name)[:, order])

    def last_output(events: ToyBatch) -> Tensor:
        query, key = toy.tokens(events, ahead=False)
        x = toy.encoding.embed(events.x.clone(), query, key)
        attention = Attention(toy.encoding, query, key, strict=False)
        out: Tensor = toy.backbone.blocks[0](x, attention)
        return out[:, -1]

    return differ(last_output(sample), last_output(reordered))


def _keeps_fused_attention(toy: ToyModel, sample: ToyBatch) -> bool:
    """Whether training runs with no mask, and with only the flash back end allowed."""
    if not Attention(toy.encoding, *toy.tokens(sample, True), strict=False).fused:
        return False
    with torch.enable_grad(), sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return _succeeds(lambda: torch.autograd.backward(toy.both_tasks(sample).sum()))


def _compiles(toy: ToyModel, sample: ToyBatch) -> bool:
    def attended(x: Tensor, query: Tokens, key: Tokens) -> Tensor:
        x = toy.encoding.embed(x.clone(), query, key)
        attention = Attention(toy.encoding, query, key, strict=False)
        for layer in range(toy.dims.layers):
            x = attend(attention, layer, toy.dims.heads, x, x, x, x)
        return x

    torch.compiler.reset()
    compiled = torch.compile(attended, fullgraph=True, backend="eager")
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


_LENGTH, _KEPT = 8, 4


def backbone_fault(cls: type[Backbone], shape: Architecture) -> str:
    """The fault with its mend, or nothing."""
    length = min(_LENGTH, shape.max_length)
    kept = min(_KEPT, length)
    dims = sized_as(shape)
    sample, other = (ToyBatch.random(dims, length, seed) for seed in (0, 1))
    tokens, visible = in_pages(sample, dims)
    backbone = cls(shape)
    shake(backbone)

    def states(x: Tensor, actions: Tensor) -> Tensor:
        torch.manual_seed(0)  # the same dropout
        strict = shape.has_actions
        seen = visible if strict else None
        attention = Attention(Encoding(dims), tokens, tokens, strict, visible=seen)
        out: Tensor = backbone(x.clone(), attention, actions.clone() if shape.has_actions else None)
        return out

    actions = sample.x.flip(-1)
    usual = states(sample.x, actions)
    if usual.shape != sample.x.shape:
        return f"`forward` returns {list(usual.shape)}. Return the shape of x, [B, S, width]."
    if not usual.isfinite().all():
        return "`forward` returns NaN or infinity."
    later_changed = torch.cat([sample.x[:, :kept], other.x[:, kept:]], dim=1)
    if differ(usual[:, :kept], states(later_changed, actions)[:, :kept]):
        return "a state depends on later events. Let events meet only through `attention`."
    if shape.has_actions and sees_own_page(partial(states, sample.x), actions, visible):
        return "a state depends on labels of its own timestamp. Put `actions` into the values only."
    return ""
