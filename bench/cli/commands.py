"""The commands. Each hands its arguments to the function of the same job in `bench.api`."""

import os
import sys
import webbrowser
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from functools import partial
from typing import Any, TypeVar

import click

import bench
from bench.defaults import DEFAULT_BASELINE, DEFAULT_OUT

Function = TypeVar("Function", bound=Callable[..., Any])

_SHARED = {  # each option's metavar and help
    "datasets": ("A,B", "Names, or your own files, folders or globs."),
    "encodings": ("X,Y", "Default: all."),
    "rivals": ("X,Y", "Default: all. Or none."),
    "tasks": ("T", "engagement, next-item. Default: both."),
    "out": ("DIR", f"The output folder. Default: {DEFAULT_OUT}."),
    "profile": ("NAME", "quick (the default), suite, standard or paper."),
    "seeds": ("N", "Final runs per encoding."),
    "trials": ("N", "Tuning trials per encoding."),
    "jobs": ("N", "Runs at once. Default: one per core or GPU."),
    "device": ("NAME", "auto (the default), cpu, cuda, cuda:N or mps."),
    "scheduler": ("ADDRESS", "Run on this Dask cluster."),
    "baseline": ("X", f"What differences are taken from. Default: {DEFAULT_BASELINE}."),
    "plugin": ("FILE", "A file of encodings or other plug-ins."),
    "columns": ("ROLE=NAME,...", "user, item, time, label, category, feature, view."),
    "query": ("SQL", "A DuckDB SELECT over the input, which it sees as `events`."),
    "set": ("KEY=VALUE", "As in epochs=5 or ENCODING.OPTION=30."),
    "config": ("FILE.toml", "These options, saved, or a recipe. The command line wins."),
}
_COUNT_TYPES = {"seeds": click.IntRange(1), "trials": click.IntRange(0), "jobs": click.IntRange(1)}
_REPEATABLE = ("datasets", "encodings", "rivals", "tasks", "plugin", "columns", "set")
_READING = ("plugin", "columns", "query", "set")
_RUNNING = ("out", "profile", "seeds", "jobs", "device", "scheduler")
_EVERY_COMMAND = (*_RUNNING, *_READING, "config")
_GRID = ("datasets", "encodings", "rivals", "tasks", "baseline", *_EVERY_COMMAND)
_dry_run = click.option("--dry-run", is_flag=True, help="List the runs and estimate the time.")
_predictions = click.option(
    "--predictions/--no-predictions", default=None, help="Store the test predictions. Default: yes."
)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def shared_options(*shown: str) -> Callable[[Function], Function]:
    """Return a decorator that adds the named options, and `--config`, to a click command.

    The command also accepts the other options of `_EVERY_COMMAND`, so that a script can pass one
    set of options to every command. Those are hidden from the help.
    """

    def decorate(function: Function) -> Function:
        for name, (metavar, text) in reversed(_SHARED.items()):
            if name in shown or name in _EVERY_COMMAND:
                add_option = click.option(
                    f"--{name}",
                    help=text,
                    type=_COUNT_TYPES.get(name),
                    multiple=name in _REPEATABLE,
                    metavar=metavar,
                    hidden=name not in shown and name != "config",
                )
                function = add_option(function)
        return function

    return decorate


def given_options(ctx: click.Context) -> dict[str, Any]:
    """Return the options of a parsed command line, without those that it left out."""
    given = {name: value for name, value in ctx.params.items() if value not in (None, ())}
    if not given.get("all"):  # without --all, the configuration file decides
        given.pop("all", None)
    return given


class _Command(click.Command):
    """A command that is called with only the options that were given, and with `show`.

    `show` prints the results on stdout. All other output, such as a plug-in's, goes to stderr.
    """

    def invoke(self, ctx: click.Context) -> Any:
        ctx.params = given_options(ctx) | {"show": partial(click.echo, file=sys.stdout)}
        with redirect_stdout(sys.stderr):
            return super().invoke(ctx)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(version=bench.__version__, prog_name="Clockwise")
def commands() -> None:
    """Clockwise compares positional and temporal encodings in sequence recommenders.

    Start with `python -m bench run --all`, then `python -m bench ui`.
    """


commands.command_class = _Command


@commands.command()
@click.option("--all", is_flag=True, help="The whole profile, with advice and the kernel table.")
@click.option("--against", metavar="DIR", help="Add the encodings to a copy of its tables.")
@_dry_run
@_predictions
@shared_options(*_GRID, "trials")
def run(**given: Any) -> None:
    """Train and test encodings, and write the leaderboards.

    A list that is left out is the profile's. Finished runs are skipped, and the winners of an
    earlier `tune` into the same folder are used.
    """
    bench.run(**given)


@commands.command()
@click.argument("data", nargs=-1)
@click.option("--minutes", type=float, metavar="N", help="Stop then; the same command goes on.")
@_dry_run
@_predictions
@shared_options(*_GRID, "trials")
def advise(data: tuple[str, ...] = (), datasets: tuple[str, ...] = (), **given: Any) -> None:
    """Say which encoding to use on DATA, what it gains, whether that is time, and what it costs.

    It screens the core encodings on validation data, and confirms the leader on test data with
    --seeds fresh seeds (3 by default).
    """
    bench.advise((*data, *datasets), **given)


@commands.command()
@click.option("--to", required=True, metavar="DIR", help="A new folder.")
@click.option("--onnx", is_flag=True, help="Add model.onnx.")
@click.option("--replace", is_flag=True, help="Swap it in for the model in --to, in one step.")
@shared_options("datasets", "encodings", "tasks", "rivals", "out", "profile", "device", *_READING)
def export(**given: Any) -> None:
    """Measure one model, train it on the whole log, and write a folder that stands alone.

    It uses the winner of an earlier `tune` into --out, if there is one.
    """
    bench.export(**given)


_counts = click.option(
    "--counts", metavar="FILE", help="The live counts. Default: $BENCH_COUNTS, or those in MODEL."
)


@commands.command()
@click.argument("model")
@_counts
@shared_options("datasets", *_READING)
def refresh(**given: Any) -> None:
    """Add a log's events to an exported MODEL's live counts, each only once, with no training."""
    bench.refresh(**given)


@commands.command()
@click.argument("model")
@click.option("--to", required=True, metavar="FILE", help="A .csv or .parquet file.")
@click.option("--k", type=click.IntRange(1), metavar="N", help="Items per user. Default: 10.")
@click.option("--at", metavar="TIME", help="Default: a second after the log's last event.")
@click.option("--exclude", metavar="A,B", help="Item ids that no list may hold.")
@click.option(
    "--exclude-seen/--no-exclude-seen",
    default=None,
    help="Leave out each user's earlier items. Default: the model's own rule.",
)
@_counts
@shared_options("datasets", *_READING)
def recommend(**given: Any) -> None:
    """Write the list that an exported MODEL gives each user of a log."""
    if "exclude" in given:
        given["exclude"] = given["exclude"].split(",")
    bench.recommend(**given)


@commands.command()
@click.option("--all", is_flag=True, help="The whole profile.")
@_dry_run
@shared_options(*_GRID, "trials")
def tune(**given: Any) -> None:
    """Tune each encoding on validation data, with equal budgets."""
    bench.tune(**given)


@commands.command()
@click.argument("study", required=False)
@_dry_run
@_predictions
@shared_options(*_GRID)
def ablate(**given: Any) -> None:
    """Run an ablation: one that `list` names, your own TOML file, or a recipe's."""
    bench.ablate(**given)


@commands.command()
@click.argument("encoding", metavar="A")
@click.argument("reference", metavar="B")
@click.option("--setup", metavar="NAME", help="Default: the set-up of the overall ranking.")
@shared_options("datasets", "tasks", "out")
def compare(**given: Any) -> None:
    """Say whether the encoding or rival A is better than B: over all logs, and then on each."""
    bench.compare(**given)


@commands.command()
@click.argument("folder")
@click.option("--runs", type=click.IntRange(1), metavar="N", help="How many. Default: 3.")
@click.option("--against", metavar="DIR", help="The published folder. Default: the reference.")
@shared_options("encodings", "device", "plugin")
def verify(**given: Any) -> None:
    """Check the entry in FOLDER, by training a random sample of its runs again."""
    bench.verify(**given)


@commands.command()
@shared_options("datasets", "encodings", "tasks", "out", "plugin")
def probe(**given: Any) -> None:
    """Show what trained encodings have learned about time.

    Without --encodings, it probes the runs in the output folder that have a gate λ.
    """
    bench.probe(**given)


@commands.command()
@shared_options("encodings", "out", "plugin", "set")
def capacity(**given: Any) -> None:
    """Show which shapes of time each encoding's attention score can take."""
    bench.capacity(**given)


@commands.command()
@click.option("--only", multiple=True, metavar="TABLE", help="rotation, attention or step.")
@click.option("--short", is_flag=True, help="The few quick timings that `run --all` takes.")
@click.option("--rounds", type=click.IntRange(1), metavar="N", help="Time each at least N times.")
@shared_options("encodings", "tasks", "out", "device", "plugin", "set")
def kernels(**given: Any) -> None:
    """Time the rotation, an attention layer and a whole step.

    `--set precision=bfloat16` and `--set threads=N` apply.
    """
    bench.kernels(**given)


@commands.command()
@click.argument("encodings", metavar="ENCODING...", nargs=-1)
@click.option("--all", is_flag=True, help="Check every encoding.")
@click.option("--markdown", is_flag=True, help="Print one table of formulas, sources and facts.")
@shared_options("profile", "plugin", "set")
def check(**given: Any) -> int:
    """Prove an encoding sound, or name what is broken and how to mend it."""
    reports = bench.check(**given)
    return 0 if all(reports) else 1  # a report is true if its encoding passed


@commands.command()
@click.argument("source", metavar="NAME_OR_PATH")
@_json
@shared_options("out", *_READING)
def data(**given: Any) -> None:
    """Fetch or read a data set, and audit what its clock can show.

    The audit's plots go into the output folder, unless --json is given without --out.
    """
    bench.audit(**given)


@commands.command("list")
@_json
@shared_options("plugin")
def list_everything(**given: Any) -> None:
    """Show the encodings, data sets, backbones, metrics, rivals, tasks, studies and profiles."""
    bench.on_offer(**given)


@commands.command()
@click.argument("others", metavar="[FOLDER]...", nargs=-1)
@click.option("--compare", metavar="A,B", help="Show two versions of a data set side by side.")
@click.option("--wait", is_flag=True, help="Wait until MLflow has every result.")
@click.option("--pack", is_flag=True, help="Move the records into a few compressed files.")
@shared_options("out", "baseline")
def report(**given: Any) -> None:
    """Rebuild every table, plot and recipe from the records, and bring MLflow up to date.

    The records of any FOLDERs, perhaps from other machines, are first merged into --out.
    """
    bench.report(**given)


@commands.command()
@click.option("--to", required=True, metavar="DIR", help="Where the files go.")
@click.option("--setup", metavar="NAME", help="Only the tables of this set-up.")
@click.option("--show", "headings", multiple=True, metavar="A,B", help="Columns, by heading.")
@click.option("--figures", metavar="FORM", help="pdf (the default) or svg.")
@shared_options("datasets", "encodings", "tasks", "out", "baseline", "plugin")
def paper(**given: Any) -> None:
    """Write a paper's main table, protocol and BibTeX, and every table and figure behind them.

    The output folder is only read. --encodings chooses the rows, rivals among them.
    """
    bench.paper(**given)


@commands.command()
@click.option("--port", type=click.IntRange(1, 65535), metavar="N", help="Default: 5000.")
@shared_options("out")
def ui(**given: Any) -> int:
    """Serve MLflow's UI on loopback, with links to the rankings and the leaderboards."""
    has_screen = (
        sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    )
    with bench.ui(**given) as served:
        if len(served.few_links) < len(served.links):
            given["show"](
                "For the other tables, open an experiment. Its description links to them."
            )
        for title, link in served.few_links:
            given["show"](f"{title}\n  {link}")
        if served.links and sys.stderr.isatty() and has_screen:
            _, first_link = served.links[0]
            webbrowser.open(first_link)
        with suppress(KeyboardInterrupt):
            return served.stay()
    return 0
