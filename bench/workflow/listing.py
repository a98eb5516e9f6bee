"""`list`: all that can be asked for by name, as plain data."""

from dataclasses import asdict
from typing import Any

from bench.data.dataset import DATASETS
from bench.defaults import PROFILES
from bench.model.backbone import BACKBONES
from bench.model.registry import ENCODINGS, default_options
from bench.plugins.registry import summary
from bench.store.settings import Settings
from bench.tasks.catalogue import TASKS
from bench.tasks.metrics import METRICS
from bench.tasks.rival import RIVALS, rivals_for
from bench.workflow.study_file import load_study, study_names

Facts = dict[str, Any]


def everything_on_offer() -> dict[str, list[Facts]]:
    kinds = {
        "encodings": (ENCODINGS.names(), _encoding),
        "datasets": (DATASETS.names(), _dataset),
        "backbones": (BACKBONES.names(), _backbone),
        "metrics": (METRICS.names(), _metric),
        "rivals": (RIVALS.names(), _rival),
        "tasks": (list(TASKS), _task),
        "studies": (study_names(), _study),
        "profiles": (list(PROFILES), _profile),
    }
    return {
        kind: [{"name": name, **facts_of(name)} for name in names]
        for kind, (names, facts_of) in kinds.items()
    }


def _encoding(name: str) -> Facts:
    cls = ENCODINGS.get(name)
    return {"description": summary(cls), "paper": cls.paper, "options": default_options(cls)}


def _dataset(name: str) -> Facts:
    keys = ("description", "licence", "citation", "synthetic")
    return {key: getattr(DATASETS.get(name), key) for key in keys}


def _backbone(name: str) -> Facts:
    return {"description": summary(BACKBONES.get(name))}


def _metric(name: str) -> Facts:
    metric = METRICS.get(name)
    return {
        "description": summary(metric.function),
        "task": metric.task,
        "lower_is_better": metric.lower_is_better,
    }


def _rival(name: str) -> Facts:
    return {"description": summary(RIVALS.get(name)), "task": RIVALS.get(name).task}


def _task(name: str) -> Facts:
    return asdict(TASKS[name]) | {"baselines": rivals_for(name)}


def _study(name: str) -> Facts:
    return {"description": load_study(name).description}


def _profile(name: str) -> Facts:
    return asdict(PROFILES[name]) | {"settings": asdict(Settings.of_profile(name))}
