"""The `check` command: it tests encodings and backbones, and measures what an encoding does."""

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
from bench.nn.torch_state import seed_cpu, torch_state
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
from bench.process import leaving_no_trace
from bench.values import plain


@dataclass
class CheckReport:
    """The result of checking one encoding.

    A report is true if no property is broken, so `assert report, report` works in a test.
    """

    encoding: str
    passed: list[str] = field(default_factory=list)
    broken: dict[str, str] = field(default_factory=dict)
    """The name of each broken property, with the fault and how to fix it."""
    facts: dict[str, bool | int] = field(default_factory=dict)
    """What the encoding was measured to do, such as whether it uses time."""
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
    """Return a fact as text: "yes" or "no" for a boolean, or a count with thousands separators."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}"


@leaving_no_trace()
def check_encoding(
    encoding: str | type[Encoding], /, *, dims: Dims = DIMS, quick: bool = False, **options: Any
) -> CheckReport:
    """Check an encoding, given by name or as a class, and return a report of what is broken.

    `quick` checks only shapes, values, leaks and the search space. `options` are passed to the
    encoding. Raise `NotApplicable` if the encoding declines `dims`.
    """
    cls = ENCODINGS.get(encoding) if isinstance(encoding, str) else encoding
    report = CheckReport(encoding if isinstance(encoding, str) else cls.__name__)
    report.warnings = _warnings_if_no_hook(cls)
    build_kernels()
    make = partial(cls, **plain(options))
    files = files_of(cls)
    checks = PREREQUISITES | QUICK
    if not quick:
        checks |= THOROUGH
    # On a busy machine, threads that wait for each other at every tiny step cost minutes.
    with torch_state(threads=1), torch.no_grad():
        for name, check in checks.items():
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
            if name in PREREQUISITES and report.broken:
                break
        if not report.broken and not quick:
            with deadline(SLOW, files):
                _check_hidden_rows(report, make, dims)
                report.facts = measure_facts(make, dims)
    return report


def _check_hidden_rows(report: CheckReport, make: MakeEncoding, dims: Dims) -> None:
    """Add a warning to the report if the encoding reads events that attention hides.

    Such an encoding is still sound, but it runs on a slower path.
    """
    if hidden_rows.read_by_encoding(make, replace(dims, layers=dims.layers + 1, pooling=True)):
        report.warnings.append(f"hidden rows: {hidden_rows.ADVICE}")
    else:
        report.passed.append("hidden rows")


def _warnings_if_no_hook(cls: type[Encoding]) -> list[str]:
    """Return a warning if the class overrides no hook, with any names that seem misspelt."""
    if any(getattr(cls, hook) is not getattr(Encoding, hook) for hook in HOOKS):
        return []
    warning = "it overrides no hook, so it tells the model nothing."
    for name, value in vars(cls).items():
        near = get_close_matches(name, HOOKS, n=1)
        if inspect.isfunction(value) and near:
            warning += f" Is `{name}` meant to be `{near[0]}`?"
    return [warning]


def files_of(cls: type[Encoding]) -> set[str]:
    """Return the files that define an encoding's methods, except those of `Encoding` itself."""
    classes = [base for base in cls.__mro__ if base not in Encoding.__mro__]
    methods = (value for base in classes for value in vars(base).values())
    return {method.__code__.co_filename for method in methods if inspect.isfunction(method)}


def _place(error: BaseException, files: set[str]) -> str:
    """Return " (file, line n)" for the error's innermost frame in `files`, or "" if it has none."""
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if frame.filename in files]
    if not frames:
        return ""
    return f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"


def measure_facts(make: MakeEncoding, dims: Dims) -> dict[str, bool | int]:
    """Return measured facts about an encoding by name, such as whether it uses order or time."""
    toy = ToyModel(make, dims)
    sample = ToyBatch.random(dims, min(12, dims.max_length))
    usual = toy.both_tasks(sample)
    other_times = ToyBatch.random(dims, sample.x.shape[1], seed=1).times
    shift = min(7, dims.max_length - sample.x.shape[1])

    def unchanged(changed: ToyBatch) -> bool:
        return not differ(usual, toy.both_tasks(changed), 1e-4)

    return {
        "uses order": _uses_order(toy, sample),
        "uses time": not unchanged(replace(sample, times=other_times)),
        "uses features": not unchanged(replace(sample, features=-sample.features)),
        "invariant to shifting order": unchanged(replace(sample, start=shift)),
        "invariant to shifting time": unchanged(replace(sample, times=sample.times + 10_000_019)),
        "keeps fused attention": _keeps_fused_attention(toy, sample),
        "compiles without a graph break": _compiles(toy, sample),
        "parameters": count_parameters(toy.encoding),
    }


def _uses_order(toy: ToyModel, sample: ToyBatch) -> bool:
    """Return whether reordering earlier events with equal times changes one layer's last output."""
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
    """Return whether the model can train with no mask and with only the flash attention kernel."""
    if not Attention(toy.encoding, *toy.tokens(sample, ahead=True), strict=False).fused:
        return False
    with torch.enable_grad(), sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return _succeeds(lambda: torch.autograd.backward(toy.both_tasks(sample).sum()))


def _compiles(toy: ToyModel, sample: ToyBatch) -> bool:
    """Return whether attention with the toy model's encoding compiles without a graph break."""

    def attended(x: Tensor, query: Tokens, key: Tokens) -> Tensor:
        x = toy.encoding.embed(x.clone(), query, key)
        attention = Attention(toy.encoding, query, key, strict=False)
        for layer in range(toy.dims.layers):
            x = attend(attention, layer, toy.dims.heads, x, x, x, x)
        return x

    torch.compiler.reset()
    compiled = torch.compile(attended, fullgraph=True, backend="eager")
    disabled_before = logging.root.manager.disable
    logging.disable(max(disabled_before, logging.WARNING))
    try:
        return _succeeds(lambda: compiled(sample.x, *toy.tokens(sample, ahead=True)))
    finally:
        logging.disable(disabled_before)


def _succeeds(action: Callable[[], object]) -> bool:
    """Run `action` with warnings silenced, and return whether it raised no exception."""
    try:
        with warnings.catch_warnings(action="ignore"):
            action()
    except Exception:
        return False
    return True


_LENGTH = 8
"""The length of the windows on which a backbone is checked."""
_KEPT = 4
"""The number of events that are kept when the later ones are replaced."""


def backbone_fault(cls: type[Backbone], shape: Architecture) -> str:
    """Check a backbone, and return its first fault with how to fix it, or "" if it is sound.

    The output must have the right shape and be finite. It must not depend on later events, or on
    labels of the same timestamp.
    """
    length = min(_LENGTH, shape.max_length)
    kept = min(_KEPT, length)
    dims = sized_as(shape)
    sample = ToyBatch.random(dims, length, seed=0)
    other = ToyBatch.random(dims, length, seed=1)
    tokens, visible = in_pages(sample, dims)
    backbone = cls(shape)
    shake(backbone)

    def states(x: Tensor, actions: Tensor) -> Tensor:
        seed_cpu(0)  # the same dropout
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
