"""Listing all that can be asked for by name, and making the docs' table of encodings."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from bench.data.dataset import DATASETS
from bench.defaults import PROFILES
from bench.plugins.checking.conformance import CheckReport, show_fact
from bench.plugins.encodings import ENCODINGS, default_options
from bench.plugins.registry import summary
from bench.records.setup import Settings
from bench.sweep.studies import study_from, study_names
from bench.tasks.backbones import BACKBONES
from bench.tasks.metric import METRICS
from bench.tasks.registry import TASKS
from bench.tasks.rival import RIVALS, rivals_for
from bench.views.numbers import assignments
from bench.views.table import Table

Facts = dict[str, Any]


def everything_on_offer() -> dict[str, list[Facts]]:
    """Return a list of entries for each kind of named thing, such as `encodings` or `datasets`.

    Each entry is a dictionary with a name, a description and other facts.
    """
    offered: dict[str, list[Facts]] = defaultdict(list)

    def offer(kind: str, name: str, **facts: Any) -> None:
        offered[kind].append({"name": name, **facts})

    for name, cls in ENCODINGS.items():
        options = default_options(cls)
        offer("encodings", name, description=summary(cls), paper=cls.paper, options=options)
    for name, dataset in DATASETS.items():
        offer(
            "datasets",
            name,
            description=dataset.description,
            licence=dataset.licence,
            citation=dataset.citation,
            synthetic=dataset.synthetic,
        )
    for name, backbone in BACKBONES.items():
        offer("backbones", name, description=summary(backbone))
    for name, metric in METRICS.items():
        offer(
            "metrics",
            name,
            description=summary(metric.function),
            task=metric.task,
            lower_is_better=metric.lower_is_better,
        )
    for name, rival in RIVALS.items():
        offer("rivals", name, description=summary(rival), task=rival.task)
    for name, task in TASKS.items():
        rivals = rivals_for(name)
        offer("tasks", name, description=task.description, metrics=task.metrics, baselines=rivals)
    for name in study_names():
        offer("studies", name, description=study_from(name).description)
    for name, profile in PROFILES.items():
        facts = asdict(profile)
        facts["settings"] = vars(Settings.of_profile(name))
        offer("profiles", name, **facts)
    return dict(offered)


def encodings_table(reports: list[CheckReport]) -> Table:
    """Return a table of each checked encoding's formula, source, options and measured facts."""
    facts = list(dict.fromkeys(name for report in reports for name in report.facts))
    rows = []
    for report in sorted(reports, key=lambda report: report.encoding):
        cls = ENCODINGS.get(report.encoding)
        options = assignments(default_options(cls), "g", ", ")
        measured = [show_fact(report.facts[fact]) if report else "broken" for fact in facts]
        rows.append([report.encoding, cls.formula, cls.paper, options, *measured])
    return Table("Encodings", ["encoding", "formula", "source", "options", *facts], rows)


def listing_text(listing: dict[str, list[Facts]]) -> str:
    """Return the text that `list` prints: each kind, followed by its names and descriptions."""
    lines = []
    for kind, entries in listing.items():
        width = max(len(entry["name"]) for entry in entries)
        lines.append(f"{kind} ({len(entries)})")
        lines += [f"  {entry['name']:{width}}  {entry['description']}" for entry in entries]
        lines.append("")
    return "\n".join(lines)
