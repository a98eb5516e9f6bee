"""`ablate` and `probe`."""

from typing import Any

import click

from bench.cli.options import EVERY_COMMAND, shared_options, to_request
from bench.cli.train import say_failures, say_where
from bench.terminal import say


@click.command()
@click.argument("study")
@shared_options("datasets", "encodings", "tasks", "baseline", *EVERY_COMMAND)
def ablate(study: str, **given: Any) -> int:
    """Run an ablation: one that `list` names, or your own TOML file."""
    from bench.experiment.ablation import load_ablation
    from bench.report.ablation_tables import ablation_tables
    from bench.workflow import studies
    from bench.workflow.folder import open_folder

    request, ablation = to_request(given), load_ablation(study)
    arms = studies.arm_selections(ablation, request)
    with open_folder(request.out, request.baseline) as folder:
        records = studies.ablate(ablation, arms, folder)
        ids = {record.run_id for record in records}
        for result in folder.publish().ablations:
            if result.study["name"] == ablation.name and result.first.records[0].run_id in ids:
                click.echo("\n".join(table.text() for table in ablation_tables(result)))
        failed = say_failures(records)
    say_where(request)
    return int(failed)


@click.command()
@shared_options("datasets", "encodings", "tasks", "out", "plugin")
def probe(**given: Any) -> None:
    """Show what trained encodings have learned about time.

    Without --encodings, it probes the SIREN-RoPE runs in the output folder.
    """
    from bench.plugins import load_plugin
    from bench.report.files import plot_path
    from bench.report.probe_exhibit import probe_table
    from bench.workflow.folder import open_folder, require_records
    from bench.workflow.studies import probe_folder

    request = to_request(given)
    require_records(request.out)
    for plugin in request.plugins:
        load_plugin(plugin)
    with open_folder(request.out) as folder:
        probes = probe_folder(request, folder)
        folder.publish()
        for each in probes:
            click.echo(probe_table(each).text())
            say(f"Picture, with its numbers beside it: {plot_path(request.out, each['title'])}")
