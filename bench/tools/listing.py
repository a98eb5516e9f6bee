"""All that can be asked for by name, as plain data, and the table of encodings in the docs."""

from dataclasses import asdict
from typing import Any

from bench.data.dataset import DATASETS
from bench.defaults import PROFILES
from bench.plugins.checking.conformance import CheckReport, show_fact
from bench.plugins.encodings import ENCODINGS, default_options
from bench.plugins.registry import summary
from bench.records.settings import Settings
from bench.results.render.table import Table
from bench.runner.study_file import study_from, study_names
from bench.tasks.backbones import BACKBONES
from bench.tasks.metric import METRICS, TASKS
from bench.tasks.rival import RIVALS, rivals_for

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
    return {"description": study_from(name).description}


def _profile(name: str) -> Facts:
    return asdict(PROFILES[name]) | {"settings": asdict(Settings.of_profile(name))}


def encodings_table(reports: list[CheckReport]) -> Table:
    facts = list(dict.fromkeys(name for report in reports for name in report.facts))
    rows = []
    for report in sorted(reports, key=lambda report: report.encoding):
        cls = ENCODINGS.get(report.encoding)
        options = ", ".join(
            f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in default_options(cls).items()
        )
        measured = [show_fact(report.facts[fact]) if report else "broken" for fact in facts]
        rows.append([report.encoding, cls.formula, cls.paper, options, *measured])
    return Table("Encodings", ["encoding", "formula", "source", "options", *facts], rows)


def listing_text(listing: dict[str, list[Facts]]) -> str:
    lines = []
    for kind, entries in listing.items():
        width = max(len(entry["name"]) for entry in entries)
        lines.append(f"{kind} ({len(entries)})")
        lines += [f"  {entry['name']:{width}}  {entry['description']}" for entry in entries]
        lines.append("")
    return "\n".join(lines)
