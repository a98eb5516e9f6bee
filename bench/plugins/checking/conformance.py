"""`check`: is an encoding sound, and what does it do?"""

import inspect
import traceback
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import torch

from bench.errors import NotApplicable, describe
from bench.nn.encoding import HOOKS, Encoding
from bench.nn.native import build_kernels
from bench.nn.tokens import Dims
from bench.nn.torch_state import torch_state
from bench.plugins.checking.facts import measure_facts
from bench.plugins.checking.properties import PREREQUISITES, QUICK, THOROUGH, Broken
from bench.plugins.checking.toy_model import DIMS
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
                report.facts = measure_facts(make, dims)
    return report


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
    own = [each for each in cls.__mro__ if each not in Encoding.__mro__]
    methods = (value for each in own for value in vars(each).values())
    return {method.__code__.co_filename for method in methods if inspect.isfunction(method)}


def _place(error: BaseException, files: set[str]) -> str:
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files
    ]
    return f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
