"""Every command, as a function. The command line only parses their arguments, and prints.

Each takes the options of `Keywords`, and raises `InputError` for bad input. One that trains or
measures raises `RunsFailed` if a part of its work has failed.
"""

import json
import math
import shlex
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import pandas as pd
from pydantic import PositiveInt

from bench.data.load import load
from bench.defaults import DEFAULT_OUT
from bench.errors import InputError, NotApplicable, RunsFailed, validated
from bench.nn.native import require_trainable
from bench.pipeline import TOOLS, Goal, Show, carry_out
from bench.plugins.checking.conformance import CheckReport, check_encoding
from bench.records.setup import Positive
from bench.records.store import Store
from bench.results.folder import open_folder, require_records
from bench.results.reader import Results
from bench.results.render.files import pages, shares_of, write_files
from bench.results.render.frames import data_frame
from bench.results.render.leaderboards import version_tables
from bench.results.render.table import escape_markdown
from bench.results.tracking.server import Ui, viewing
from bench.results.tracking.store import external_uri
from bench.runner.options import Options, Overrides, options_from, split_names
from bench.runner.request import encodings_for, load_code, settings_for
from bench.runner.screening import made_up_dims
from bench.serving.commands import refresh_counts, write_lists
from bench.serving.export import export_model
from bench.serving.model import Moment, Observed
from bench.terminal import say
from bench.tools.audit import audit_of, audit_picture, audit_table
from bench.tools.capacity import CAPACITY_COLUMNS, capacity_lines, capacity_table, measure_capacity
from bench.tools.kernels.measure import time_kernels
from bench.tools.kernels.show import KERNEL_COLUMNS, kernel_rows, kernel_tables
from bench.tools.listing import encodings_table, everything_on_offer, listing_text
from bench.tools.paper import write_for_paper
from bench.tools.probe import probe_folder, probe_picture, probe_table
from bench.tools.verify import VERIFY_COLUMNS, verify_entry, verify_table

Names = str | Sequence[str]
Source = str | Path | pd.DataFrame
Datasets = Source | Sequence[Source] | Mapping[str, Source]
"""A mapping gives each data set the name to show."""

_IMPORT_SECONDS = 5.0


class Keywords(TypedDict, total=False):
    """The command line's options, as docs/commands.md has them."""

    out: str | Path
    profile: str
    seeds: int | None
    trials: int | None
    jobs: int | None
    device: str
    scheduler: str | None
    plugins: str | Path | Sequence[str | Path]
    columns: str | Mapping[str, Names]
    query: str
    settings: Mapping[str, object] | None
    baseline: str
    rivals: Names | None
    config: str | Path
    all: bool
    against: str | Path
    dry_run: bool
    """For a command that sweeps: train nothing, and return the titles of the runs that are left."""
    show: Show
    """Is given each piece of text that the command would print."""


def run(
    datasets: Datasets = (), encodings: Names = (), tasks: Names = (), **keywords: Unpack[Keywords]
) -> pd.DataFrame:
    """Train and test. Returns the rows of `leaderboard.csv` that it touched."""
    dry_run = keywords.pop("dry_run", False)
    options, show = _parsed(keywords, datasets=datasets, encodings=encodings, tasks=tasks)
    return _swept(options, "run", show, dry_run)


def tune(
    datasets: Datasets = (), encodings: Names = (), tasks: Names = (), **keywords: Unpack[Keywords]
) -> pd.DataFrame:
    """Tune on validation data. Returns a row per search, with its winner's parameters."""
    dry_run = keywords.pop("dry_run", False)
    options, show = _parsed(keywords, datasets=datasets, encodings=encodings, tasks=tasks)
    return _swept(replace(options, study=None), "tune", show, dry_run)


def ablate(
    study: str | Path | Mapping[str, Any] | None = None,
    datasets: Datasets = (),
    encodings: Names = (),
    tasks: Names = (),
    **keywords: Unpack[Keywords],
) -> pd.DataFrame:
    """Run a study, by name, path or keys. Returns the rows of `ablations.csv` that it touched."""
    dry_run = keywords.pop("dry_run", False)
    choices = {"datasets": datasets, "encodings": encodings, "tasks": tasks}
    options, show = _parsed(keywords, study=study, **choices)
    if not options.study:
        raise InputError("Name a study, as in `ablate placebo`, or a recipe with --config.")
    return _swept(replace(options, all=False), "run", show, dry_run)


def advise(
    datasets: Datasets = (),
    encodings: Names = (),
    tasks: Names = (),
    *,
    minutes: float | None = None,
    **keywords: Unpack[Keywords],
) -> pd.DataFrame:
    """Choose an encoding. Returns a row per data set and task, with the keys of `advice.json`."""
    dry_run = keywords.pop("dry_run", False)
    options, show = _parsed(keywords, datasets=datasets, encodings=encodings, tasks=tasks)
    if not options.datasets:
        raise InputError("Name a data set or a file, as in `advise events.csv`.")
    return _swept(options, "advise", show, dry_run, validated(Positive | None, minutes, "minutes"))


def export(
    datasets: Datasets = (),
    encodings: Names = (),
    tasks: Names = (),
    *,
    to: str | Path,
    onnx: bool = False,
    **keywords: Unpack[Keywords],
) -> Path:
    """Measure one model, train it on the whole log, and return its new folder `to`."""
    options, show = _parsed(keywords, datasets=datasets, encodings=encodings, tasks=tasks)
    folder = Path(to).expanduser()
    show(export_model(options, folder, onnx))
    say(f"Load it with bench.load_model({str(to)!r}).")
    return folder


def refresh(model: str | Path, datasets: Datasets = (), **keywords: Unpack[Keywords]) -> Observed:
    """Bring an exported model's live counts up to a log's end. Returns what it has counted."""
    options, show = _parsed(keywords, datasets=datasets)
    load_code(options)
    observed, until = refresh_counts(Path(model).expanduser(), options)
    waiting = f" {observed.waiting:,} wait for their labels." if observed.waiting else ""
    show(
        f"Counted {observed.counted:,} events, with {observed.new_items:,} new items, and skipped "
        f"{observed.skipped:,} earlier ones.{waiting} The counts are complete up to {until}."
    )
    return observed


def recommend(
    model: str | Path,
    datasets: Datasets = (),
    *,
    to: str | Path,
    k: int = 10,
    at: Moment | None = None,
    **keywords: Unpack[Keywords],
) -> pd.DataFrame:
    """Write every user's list to a CSV or Parquet file. Returns the lists."""
    options, show = _parsed(keywords, datasets=datasets)
    load_code(options)
    lists = write_lists(Path(model).expanduser(), options, Path(to).expanduser(), k, at)
    show(f"Wrote the lists of {lists['user'].nunique():,} users to {to}.")
    return lists


def verify(
    folder: str | Path, encodings: Names = (), *, runs: int = 3, **keywords: Unpack[Keywords]
) -> pd.DataFrame:
    """Repeat a sample of an entry's runs. Returns a row for each, or raises `RunsFailed`."""
    options, show = _parsed(keywords, encodings=encodings)
    lines = verify_entry(Path(folder).expanduser(), options, validated(PositiveInt, runs, "runs"))
    show(verify_table(folder, lines).text())
    wrong = sum(line["outcome"] not in ("same", "within noise") for line in lines)
    failures = [f"Runs that do not hold: {wrong}."] if wrong else []
    return _unless_failed(data_frame(VERIFY_COLUMNS, lines), failures)


def probe(
    datasets: Names = (), encodings: Names = (), tasks: Names = (), **keywords: Unpack[Keywords]
) -> list[dict[str, Any]]:
    """Probe an output folder's trained encodings. Returns the numbers behind each picture."""
    options, show = _parsed(keywords, datasets=datasets, encodings=encodings, tasks=tasks)
    require_records(options.out)
    load_code(options)
    with open_folder(options.out, tools=TOOLS) as folder:
        findings = probe_folder(options, folder)
        folder.publish()
        for finding in findings:
            show(probe_table(finding.content).text())
            say(f"Picture, with its numbers beside it: {probe_picture(finding).path(options.out)}")
    return [finding.content for finding in findings]


def capacity(encodings: Names = (), **keywords: Unpack[Keywords]) -> pd.DataFrame:
    """Fit each encoding to the shapes of time. Returns their rows of `capacity.csv`."""
    options, show = _parsed(keywords, encodings=encodings)
    load_code(options)
    require_trainable("cpu")
    methods = encodings_for(options)
    with open_folder(options.out, tools=TOOLS) as folder:
        findings, failures = measure_capacity(methods, folder.store)
        folder.publish()
        show(capacity_table(findings).text())
    return _unless_failed(data_frame(CAPACITY_COLUMNS, capacity_lines(findings)), failures)


def kernels(
    encodings: Names = (),
    tasks: Names = (),
    *,
    only: Names = (),
    short: bool = False,
    rounds: int | None = None,
    **keywords: Unpack[Keywords],
) -> pd.DataFrame:
    """Time the rotation, attention and a step. Returns the new rows of `kernels.csv`."""
    options, show = _parsed(keywords, encodings=encodings, tasks=tasks)
    load_code(options)
    methods = encodings_for(options)
    with open_folder(options.out, tools=TOOLS) as folder:
        tables = split_names(only)
        finding = time_kernels(options, methods, folder.store, tables, short, rounds=rounds)
        folder.publish()
        rows = kernel_rows([finding])
        for table in kernel_tables(rows):
            show(table.text())
    _say_where(options.out)
    return _unless_failed(data_frame(KERNEL_COLUMNS, rows), finding.content["failures"])


def check(
    encodings: Names = (), *, markdown: bool = False, **keywords: Unpack[Keywords]
) -> list[CheckReport]:
    """Check encodings at the profile's size. Returns a report for each that applies there."""
    options, show = _parsed(keywords, encodings=encodings)
    if not options.encodings and not options.all:
        raise InputError("Name an encoding, as in `check NAME`, or pass --all.")
    load_code(options)
    require_trainable("cpu")
    dims, reports = made_up_dims(settings_for(options)), []
    for method in encodings_for(options):
        try:
            reports.append(check_encoding(method.name, dims=dims, **method.options))
        except NotApplicable as reason:
            show(f"{method.name}: not applicable at this size: {reason}")
            continue
        if not markdown:
            show(str(reports[-1]))
    if markdown:
        show(encodings_table(reports).grid(escape_markdown))
    return reports


def audit(source: Source, *, as_json: bool = False, **keywords: Unpack[Keywords]) -> dict[str, Any]:
    """The command `data`: read a data set, and return what its clock can show."""
    options, show = _parsed(keywords)
    load_code(options)
    overrides = Overrides.parse(options.settings)
    data = load(source, overrides.read_options(options.columns, options.query))
    facts = audit_of(data, settings_for(options).splits_of(data.log)[-1])
    show(json.dumps(facts) if as_json else audit_table(facts).text())
    if "out" in options.given or not as_json:
        say(f"Plots: {audit_picture(facts).saved(options.out)}")
    return facts


def on_offer(*, as_json: bool = False, **keywords: Unpack[Keywords]) -> dict[str, list[Any]]:
    """The command `list`: returns, by kind, all that can be asked for by name."""
    options, show = _parsed(keywords)
    load_code(options)
    listing = everything_on_offer()
    show(json.dumps(listing, indent=1, default=repr) if as_json else listing_text(listing))
    return listing


def report(
    others: Sequence[str | Path] = (),
    *,
    compare: Names = (),
    wait: bool = False,
    **keywords: Unpack[Keywords],
) -> pd.DataFrame:
    """Merge in other folders, and rebuild all from the records. Returns `leaderboard.csv`."""
    options, show = _parsed(keywords)
    versions = split_names(compare)
    if compare and len(versions) != 2:
        raise InputError("--compare takes two names, as in events.csv@2024-03-16,events.csv.")
    for path in others or (options.out,):
        require_records(Path(path))
    # Without a choice, the folder keeps the baseline of its last command.
    with open_folder(options.out, options.baseline, TOOLS) as folder:
        for path in others:
            say(f"Records taken from {path}: {folder.store.merge(Store(Path(path)))}.")
        if options.baseline:
            folder.require_row(options.baseline)
        tables = folder.tables()
        if versions:
            shown = list(version_tables(tables.leaderboards, *versions))
            write_files(pages("versions", shown), options.out)
        else:
            shown = [table for _, table in shares_of(tables)]
        # This is how another store than the folder's own is filled, so there it always waits.
        folder.tracker.backlog_seconds = math.inf if wait or external_uri() else _IMPORT_SECONDS
        folder.publish(everything=True)
        for table in shown:
            show(table.text())
    _say_where(options.out)
    failures = ["MLflow was not updated."] if folder.tracker.error else []
    return _unless_failed(Results(tables).leaderboard(), failures)


def paper(
    datasets: Names = (),
    encodings: Names = (),
    tasks: Names = (),
    *,
    to: str | Path,
    setup: str | None = None,
    headings: Names = (),
    figures: str = "pdf",
    **keywords: Unpack[Keywords],
) -> list[Path]:
    """Write the overall ranking, leaderboards and studies as LaTeX. Returns the files."""
    options, show = _parsed(keywords, datasets=datasets, encodings=encodings, tasks=tasks)
    form = validated(Literal["pdf", "svg"], figures, "figures")
    files = list(write_for_paper(options, setup, split_names(headings), form, Path(to)))
    show("\n".join(map(str, files)))
    return files


def ui(port: int = 5000, **keywords: Unpack[Keywords]) -> AbstractContextManager[Ui]:
    """MLflow's UI, which serves for as long as the `with` block lasts."""
    return viewing(_parsed(keywords)[0].out, port, TOOLS)


def _parsed(keywords: Mapping[str, Any], **choices: object) -> tuple[Options, Show]:
    """An empty choice is left to the configuration file, or else to the profile."""
    chosen = {k: v for k, v in choices.items() if not isinstance(v, Sequence) or v}
    given = {**keywords, **chosen}
    show = given.pop("show", None) or (lambda text: None)
    return options_from(given), show


def _swept(
    options: Options, goal: Goal, show: Show, dry_run: bool, minutes: float | None = None
) -> pd.DataFrame:
    rows, failures = carry_out(options, goal, show, dry_run, minutes)
    if not dry_run:
        _say_where(options.out)
    return _unless_failed(rows, failures)


def _unless_failed(rows: pd.DataFrame, failures: list[str]) -> pd.DataFrame:
    if failures:
        raise RunsFailed("\n".join(failures), rows)
    return rows


def _say_where(out: Path) -> None:
    option = "" if out.as_posix() == DEFAULT_OUT else f" --out {shlex.quote(str(out))}"
    say(f"The report is {out / 'report.html'}. For MLflow: python -m bench ui{option}")
