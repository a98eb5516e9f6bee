"""`probe`, `capacity` and `kernels`."""

from typing import Any

import click

from bench.cli.options import shared_options, to_options
from bench.cli.output import Command, show
from bench.cli.train import say_where
from bench.plugins.loading import load_plugins
from bench.terminal import say
from bench.workflow.options import split_names


@click.command(cls=Command)
@shared_options("datasets", "encodings", "tasks", "out", "plugin")
def probe(**given: Any) -> None:
    """Show what trained encodings have learned about time.

    Without --encodings, it probes the runs in the output folder that have a gate λ.
    """
    from bench.report.pictures import probe_picture
    from bench.report.probe_table import probe_table
    from bench.workflow.folder import open_folder, require_records
    from bench.workflow.probing import probe_folder

    options = to_options(given)
    require_records(options.out)
    load_plugins(options.plugins, options.plugin_texts)
    with open_folder(options.out) as folder:
        findings = probe_folder(options, folder)
        folder.publish()
        for finding in findings:
            show(probe_table(finding.content).text())
            say(f"Picture, with its numbers beside it: {probe_picture(finding).path(options.out)}")


@click.command(cls=Command)
@shared_options("encodings", "out", "plugin", "set")
def capacity(**given: Any) -> int:
    """Show which shapes of time each encoding's attention score can take."""
    from bench.report.capacity_table import capacity_table
    from bench.workflow.capacity import measure_capacity
    from bench.workflow.folder import open_folder
    from bench.workflow.methods import encodings_for
    from bench.workflow.overrides import Overrides

    options = to_options(given)
    load_plugins(options.plugins, options.plugin_texts)
    encodings = encodings_for(options, Overrides.parse(options.settings))
    with open_folder(options.out) as folder:
        findings, failed = measure_capacity(encodings, folder.store)
        folder.publish()
    show(capacity_table(findings).text())
    return int(failed)


@click.command(cls=Command)
@click.option("--only", multiple=True, metavar="TABLE", help="rotation, attention or step.")
@click.option("--short", is_flag=True, help="The few quick timings that `run --all` takes.")
@click.option(
    "--rounds", type=click.IntRange(min=1), metavar="N", help="Time each at least N times."
)
@shared_options("encodings", "tasks", "out", "device", "plugin", "set")
def kernels(only: tuple[str, ...], short: bool, rounds: int | None, **given: Any) -> int:
    """Time the rotation, an attention layer and a whole step.

    `--set precision=bfloat16` and `--set threads=N` apply.
    """
    from bench.report.kernel_tables import kernel_rows, kernel_tables
    from bench.workflow.folder import open_folder
    from bench.workflow.methods import encodings_for
    from bench.workflow.overrides import Overrides
    from bench.workflow.timing import time_kernels

    options = to_options(given)
    load_plugins(options.plugins, options.plugin_texts)
    encodings = encodings_for(options, Overrides.parse(options.settings))
    with open_folder(options.out) as folder:
        finding = time_kernels(options, encodings, folder, split_names(only), short, rounds=rounds)
        folder.publish()
        for table in kernel_tables(kernel_rows([finding])):
            show(table.text())
    say_where(options.out)
    return int(bool(finding.content["failures"]))
