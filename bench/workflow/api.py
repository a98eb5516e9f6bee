"""The commands that train, from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bench.analysis.tables import Tables
from bench.defaults import DEFAULT_BASELINE, DEFAULT_OUT, DEFAULT_PROFILE
from bench.report import frames
from bench.report.advice import advice_line
from bench.workflow.advising import advise_on
from bench.workflow.execute import Failure, Outcome, execute, executor_for
from bench.workflow.folder import open_folder
from bench.workflow.options import Options, columns_text, split_names, split_sources
from bench.workflow.resolve import resolve
from bench.workflow.results import data_frame
from bench.workflow.study_file import load_study, parse_study

if TYPE_CHECKING:
    from bench.workflow.options import DataSource

    Datasets = DataSource | Sequence[DataSource] | Mapping[str, DataSource]


class RunsFailed(RuntimeError):
    """Some runs failed. The others are saved, and `leaderboard` holds them."""

    def __init__(self, message: str, leaderboard: pd.DataFrame) -> None:
        super().__init__(message)
        self.leaderboard = leaderboard


def run(
    datasets: "Datasets" = (),
    encodings: str | Sequence[str] = (),
    tasks: str | Sequence[str] = (),
    *,
    out: str | Path = DEFAULT_OUT,
    profile: str = DEFAULT_PROFILE,
    seeds: int | None = None,
    trials: int | None = None,
    jobs: int | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    plugins: str | Path | Sequence[str | Path] = (),
    columns: str | Mapping[str, str | Sequence[str]] = "",
    settings: Mapping[str, object] | None = None,
    baseline: str = DEFAULT_BASELINE,
    rivals: str | Sequence[str] | None = None,
    query: str = "",
) -> pd.DataFrame:
    """Do what `python -m bench run` does, and return the rows of `leaderboard.csv` that it touched.

    A data set is a name, a path or a DataFrame; a mapping gives each the name to show.
    `settings` takes the keys of `--set`. Raises `InputError` for bad input, and `RunsFailed`.
    """
    given = _options(
        datasets,
        encodings,
        tasks,
        out=out,
        profile=profile,
        seeds=seeds,
        trials=trials,
        jobs=jobs,
        device=device,
        scheduler=scheduler,
        plugins=plugins,
        columns=columns,
        settings=settings,
        baseline=baseline,
        rivals=rivals,
        query=query,
    )
    tables, outcome = _carry_out(given)
    lines = frames.leaderboard_lines(tables.leaderboards_of(outcome.plan.finals_record))
    return _unless_failed(outcome.failures, data_frame(frames.LEADERBOARD_COLUMNS, lines))


def tune(
    datasets: "Datasets" = (),
    encodings: str | Sequence[str] = (),
    tasks: str | Sequence[str] = (),
    **options: Any,
) -> pd.DataFrame:
    """Do what `python -m bench tune` does, with `run`'s options. Returns a row per search."""
    given = _options(datasets, encodings, tasks, **options)
    tables, outcome = _carry_out(given, only_tuning=True)
    lines = frames.tuning_lines(tables.tunings_of(outcome.plan.tuning_record))
    return _unless_failed(outcome.failures, data_frame(frames.TUNING_COLUMNS, lines))


def ablate(
    study: str | Path | Mapping[str, Any],
    datasets: "Datasets" = (),
    encodings: str | Sequence[str] = (),
    tasks: str | Sequence[str] = (),
    **options: Any,
) -> pd.DataFrame:
    """Do what `python -m bench ablate` does, with `run`'s options.

    A study is a name, a path, or a mapping with a study file's keys. Returns the rows of
    `ablations.csv` that it touched.
    """
    parsed = parse_study(study, "the study") if isinstance(study, Mapping) else load_study(study)
    given = replace(_options(datasets, encodings, tasks, **options), study=parsed)
    tables, outcome = _carry_out(given)
    lines = frames.ablation_lines(tables.ablations_of(outcome.plan.finals_record))
    return _unless_failed(outcome.failures, data_frame(frames.ABLATIONS_COLUMNS, lines))


def advise(
    datasets: "Datasets",
    encodings: str | Sequence[str] = (),
    tasks: str | Sequence[str] = (),
    *,
    minutes: float | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Do what `python -m bench advise` does, with `run`'s options.

    Returns a row per data set and task, with the keys of `advice.json`.
    """
    adviser = advise_on(_options(datasets, encodings, tasks, **options), minutes)
    return _unless_failed(adviser.failures, pd.DataFrame(list(map(advice_line, adviser.advice))))


def _options(
    datasets: "Datasets",
    encodings: str | Sequence[str],
    tasks: str | Sequence[str],
    out: str | Path = DEFAULT_OUT,
    plugins: str | Path | Sequence[str | Path] = (),
    columns: str | Mapping[str, str | Sequence[str]] = "",
    settings: Mapping[str, object] | None = None,
    rivals: str | Sequence[str] | None = None,
    **as_they_are: Any,
) -> Options:
    if isinstance(datasets, str):
        datasets = split_sources([datasets])
    elif isinstance(datasets, Path | pd.DataFrame):
        datasets = [datasets]
    named = datasets.items() if isinstance(datasets, Mapping) else (("", each) for each in datasets)
    return Options(
        datasets=list(named),
        encodings=split_names(encodings),
        rivals=None if rivals is None else split_names(rivals),
        tasks=split_names(tasks),
        out=Path(out).expanduser(),
        plugins=[plugins] if isinstance(plugins, str | Path) else plugins,
        columns=columns_text(columns),
        settings=settings or {},
        **as_they_are,
    )


def _carry_out(options: Options, only_tuning: bool = False) -> tuple[Tables, Outcome]:
    request = resolve(options, only_tuning)
    executor = executor_for(request)
    with open_folder(request.out, request.baseline) as folder:
        outcome = execute(request, executor, folder)
        return folder.publish(), outcome


def _unless_failed(failures: list[Failure], table: pd.DataFrame) -> pd.DataFrame:
    if failures:
        reasons = (f"{failure.title}: {failure.record.reason}" for failure in failures)
        raise RunsFailed("; ".join(reasons), table)
    return table
