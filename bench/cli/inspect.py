"""`check`, `data` and `list`."""

import json
from typing import Any

import click

from bench.cli.options import shared_options, to_options
from bench.cli.output import Command, show
from bench.errors import NotApplicable
from bench.plugins.loading import load_plugins
from bench.terminal import say

_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.command(cls=Command)
@click.argument("names", metavar="ENCODING...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Check every encoding.")
@click.option("--markdown", is_flag=True, help="Print one table of formulas, sources and facts.")
@shared_options("profile", "plugin", "set")
def check(names: tuple[str, ...], everything: bool, markdown: bool, **given: Any) -> int:
    """Prove an encoding sound, or name what is broken and how to mend it."""
    from bench.checking.conformance import check_encoding
    from bench.experiment.screening import made_up_dims
    from bench.report.encodings_table import encodings_table
    from bench.report.table import escape_markdown
    from bench.workflow.methods import encodings_for, settings_for
    from bench.workflow.overrides import Overrides

    if not names and not everything:
        raise click.UsageError("Name an encoding, as in `check NAME`, or pass --all.")
    options = to_options(given | {"encodings": names})
    load_plugins(options.plugins, options.plugin_texts)
    overrides = Overrides.parse(options.settings)
    dims = made_up_dims(settings_for(options, overrides))
    reports = []
    for method in encodings_for(options, overrides):
        try:
            reports.append(check_encoding(method.name, dims=dims, **method.options))
        except NotApplicable as reason:
            show(f"{method.name}: not applicable at this size: {reason}")
            continue
        if not markdown:
            show(reports[-1])
    if markdown:
        show(encodings_table(reports).grid(escape_markdown))
    return int(not all(reports))


@click.command(cls=Command)
@click.argument("source", metavar="NAME_OR_PATH")
@_json
@shared_options("out", "plugin", "columns", "query", "set")
def data(source: str, as_json: bool, **given: Any) -> None:
    """Fetch or read a data set, and audit what its clock can show.

    The audit's plots go into the output folder, unless --json is given without --out.
    """
    from bench.data.load import load
    from bench.report.audit_text import audit_table
    from bench.store.settings import Settings
    from bench.workflow.auditing import audit_of
    from bench.workflow.overrides import Overrides

    options = to_options(given)
    load_plugins(options.plugins, options.plugin_texts)
    overrides = Overrides.parse(options.settings)
    loaded = load(source, overrides.read_options(options.columns, options.query))
    audit = audit_of(loaded, Settings(**overrides.settings).splits_of(loaded.log)[-1])
    show(json.dumps(audit) if as_json else audit_table(audit).text())
    if given["out"] or not as_json:
        from bench.report.pictures import audit_picture

        say(f"Plots: {audit_picture(audit).saved(options.out)}")


@click.command("list", cls=Command)
@_json
@shared_options("plugin")
def list_everything(as_json: bool, **given: Any) -> None:
    """Show the encodings, data sets, backbones, metrics, rivals, tasks, studies and profiles."""
    from bench.workflow.listing import everything_on_offer

    options = to_options(given)
    load_plugins(options.plugins, options.plugin_texts)
    listing = everything_on_offer()
    if as_json:
        show(json.dumps(listing, indent=1, default=repr))
        return
    for kind, entries in listing.items():
        width = max(len(entry["name"]) for entry in entries)
        show(f"{kind} ({len(entries)})")
        for entry in entries:
            show(f"  {entry['name']:{width}}  {entry['description']}")
        show()
