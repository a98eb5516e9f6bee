"""`check`, `data` and `list`."""

import json
from dataclasses import asdict
from typing import Any

import click

from bench.cli.options import shared_options, to_request
from bench.errors import NotApplicable
from bench.plugins import load_plugin
from bench.terminal import say

_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.command()
@click.argument("names", metavar="ENCODING...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Check every encoding.")
@click.option("--markdown", is_flag=True, help="Print one table of formulas, sources and facts.")
@shared_options("profile", "plugin", "set")
def check(names: tuple[str, ...], everything: bool, markdown: bool, **given: Any) -> int:
    """Prove an encoding sound, or name what is broken and how to mend it."""
    from bench.analysis.conformance import check_encoding
    from bench.report.encodings_table import encodings_table
    from bench.report.table import escape_markdown
    from bench.workflow.selection import Selection

    if not names and not everything:
        raise click.UsageError("Name an encoding, as in `check rope`, or pass --all.")
    selection = Selection(to_request(given | {"encodings": names}))
    reports = []
    for name in selection.encodings:
        try:
            reports.append(check_encoding(name, dims=selection.dims, **selection.options(name)))
        except NotApplicable as reason:
            click.echo(f"{name}: not applicable at this size: {reason}")
            continue
        if not markdown:
            click.echo(reports[-1])
    if markdown:
        click.echo(encodings_table(reports).grid(escape_markdown))
    return int(not all(reports))


@click.command()
@click.argument("source", metavar="NAME_OR_PATH")
@_json
@shared_options("out", "plugin", "columns", "set")
def data(source: str, as_json: bool, **given: Any) -> None:
    """Fetch or read a data set, and audit what its clock can show.

    The audit's plots go into the output folder, unless --json is given without --out.
    """
    from bench.data.load import load
    from bench.data.options import ReadOptions, parse_columns
    from bench.data.split import Split
    from bench.experiment.settings import Overrides
    from bench.report.audit_text import audit_table
    from bench.workflow.auditing import audit_of

    request = to_request(given)
    for plugin in request.plugins:
        load_plugin(plugin)
    overrides = Overrides.parse(request.settings)
    loaded = load(source, ReadOptions(parse_columns(request.columns), **overrides.reading))
    audit = audit_of(loaded, Split.of(loaded.log, overrides.settings.get("split", "time")))
    click.echo(json.dumps(audit) if as_json else audit_table(audit).text())
    if given["out"] or not as_json:
        from bench.report.files import save_plot
        from bench.report.plots import audit_plot

        say(f"Plots: {save_plot(request.out, audit_table(audit).title, audit_plot(audit))}")


@click.command("list")
@_json
@shared_options("plugin")
def list_everything(as_json: bool, **given: Any) -> None:
    """Show the encodings, data sets, tasks, studies and profiles."""
    from bench.data.dataset import DATASETS
    from bench.experiment.ablation import load_ablation, study_names
    from bench.experiment.settings import PROFILES
    from bench.model.registry import ENCODINGS, default_options, summary
    from bench.tasks.catalogue import TASKS

    for plugin in to_request(given).plugins:
        load_plugin(plugin)
    encodings = {name: ENCODINGS.get(name) for name in ENCODINGS.names()}
    listing: dict[str, list[dict[str, Any]]] = {
        "encodings": [
            {
                "name": name,
                "description": summary(cls),
                "paper": cls.paper,
                "options": default_options(cls),
            }
            for name, cls in encodings.items()
        ],
        "datasets": [
            {
                key: getattr(each, key)
                for key in ("name", "description", "licence", "citation", "synthetic")
            }
            for each in map(DATASETS.get, DATASETS.names())
        ],
        "tasks": [{"name": name, **asdict(task)} for name, task in TASKS.items()],
        "studies": [
            {"name": name, "description": load_ablation(name).description} for name in study_names()
        ],
        "profiles": [{"name": name, **asdict(profile)} for name, profile in PROFILES.items()],
    }
    if as_json:
        click.echo(json.dumps(listing, indent=1, default=repr))
        return
    for kind, entries in listing.items():
        width = max(len(entry["name"]) for entry in entries)
        click.echo(f"{kind} ({len(entries)})")
        for entry in entries:
            click.echo(f"  {entry['name']:{width}}  {entry['description']}")
        click.echo()
