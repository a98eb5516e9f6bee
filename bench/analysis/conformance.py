"""`check`: is an encoding sound, and what does it do?"""

import traceback
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from bench.analysis.facts import measure_facts
from bench.analysis.properties import PREREQUISITES, QUICK, THOROUGH, Broken
from bench.analysis.specimen import DIMS
from bench.errors import NotApplicable, describe
from bench.experiment.job import torch_state
from bench.model.encoding import Encoding
from bench.model.registry import ENCODINGS, lineage
from bench.model.tokens import Dims
from bench.plugins import file_of


@dataclass
class CheckReport:
    """True if nothing is broken, so `assert report, report` works in a test."""

    encoding: str
    passed: list[str] = field(default_factory=list)
    broken: dict[str, str] = field(default_factory=dict)
    """Each broken property, with how to mend it."""
    facts: dict[str, bool | int] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return not self.broken

    def __str__(self) -> str:
        lines = [f"{self.encoding}: {'sound' if self else 'broken'}"]
        lines += [f"  ok      {name}" for name in self.passed]
        lines += [f"  BROKEN  {name}: {advice}" for name, advice in self.broken.items()]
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
    make = partial(cls, **options)
    # On a busy machine, threads that wait for each other at every tiny step cost minutes.
    with torch_state(threads=1), torch.no_grad():
        for name, check in (PREREQUISITES | QUICK | ({} if quick else THOROUGH)).items():
            try:
                check(make, dims)
                report.passed.append(name)
            except NotApplicable:
                raise
            except Broken as fault:
                report.broken[name] = str(fault)
            except Exception as error:
                report.broken[name] = f"it raised {describe(error)}{_place(error, cls)}."
            if name in PREREQUISITES and not report:
                break
        if report and not quick:
            report.facts = measure_facts(make, dims)
    return report


def _place(error: Exception, cls: type[Encoding]) -> str:
    files = {file_of(each.__module__) for each in lineage(cls)}
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files
    ]
    return f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
