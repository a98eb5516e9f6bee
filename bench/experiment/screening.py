"""The quick checks that come before training, so that a leak never tops a leaderboard."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch

from bench.checking import backbones, properties
from bench.checking.conformance import TERMINATION, check_encoding
from bench.checking.toy_model import DIMS
from bench.errors import NotApplicable
from bench.experiment.training import architecture, dims_for
from bench.model.backbone import BACKBONES
from bench.model.tokens import Dims
from bench.plugins.modules import source_of
from bench.plugins.watchdog import Stalled
from bench.storage import cache_folder, digest, write_text
from bench.store.settings import Settings
from bench.store.spec import RunSpec
from bench.tasks.task import Task


def made_up_dims(settings: Settings) -> Dims:
    """The model's shape with a made-up span, for trying an encoding without data."""
    return replace(
        DIMS,
        model=settings.d_model,
        heads=settings.heads,
        head=0,
        layers=settings.layers,
        max_length=settings.max_length,
    )


def screen(spec: RunSpec, task: Task, options: dict[str, Any]) -> str:
    """The fault of the run's encoding or backbone, or nothing."""
    try:
        fault = _encoding_fault(spec, made_up_dims(spec.settings), options)
    except NotApplicable:  # one that declines the made-up data meets the real
        fault = _encoding_fault(spec, dims_for(task.split, spec.settings), options)
    return fault or _backbone_fault(spec, task)


def _encoding_fault(spec: RunSpec, dims: Dims, options: dict[str, Any]) -> str:
    def first_fault() -> str:
        report = check_encoding(spec.method, dims=dims, quick=True, **options)
        if TERMINATION in report.broken:
            raise Stalled(report.broken[TERMINATION])
        faults = (
            f"it fails the check of {name}: {advice}" for name, advice in report.broken.items()
        )
        return next(faults, "")

    key = digest(spec.code, options, asdict(dims), source_of(properties.__name__))
    return _unless_passed_before(key, first_fault)


def _backbone_fault(spec: RunSpec, task: Task) -> str:
    name = spec.settings.backbone
    shape = replace(architecture(spec.settings), dropout=0.1, has_actions=not task.ahead)
    key = digest(name, spec.backbone_code, asdict(shape), source_of(backbones.__name__))
    with torch.no_grad():
        fault = _unless_passed_before(
            key, partial(backbones.backbone_fault, BACKBONES.get(name), shape)
        )
    return fault and f"the backbone {name} fails its check: {fault}"


def _unless_passed_before(key: str, find_fault: Callable[[], str]) -> str:
    passed = cache_folder() / "checked" / key
    if passed.exists():
        return ""
    fault = find_fault()
    if not fault:
        write_text(passed, "")
    return fault
