"""The benchmark from Python."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from bench.report.leaderboard import LEADERBOARD_COLUMNS, leaderboard_rows
from bench.tasks.catalogue import DEFAULT_BASELINE
from bench.workflow.folder import open_folder
from bench.workflow.request import DEFAULT_OUT, Request, columns_text, split_names, split_sources
from bench.workflow.selection import Selection
from bench.workflow.sweep import boards_of, failures_in, make_executor, sweep

if TYPE_CHECKING:
    from bench.workflow.request import Source


class RunsFailed(RuntimeError):
    """Some runs failed. The others are saved, and `leaderboard` holds them."""

    def __init__(self, message: str, leaderboard: pd.DataFrame) -> None:
        super().__init__(message)
        self.leaderboard = leaderboard


def run(
    datasets: "Source | Sequence[Source] | Mapping[str, Source]" = (),
    encodings: str | Sequence[str] = (),
    tasks: str | Sequence[str] = (),
    *,
    out: str | Path = DEFAULT_OUT,
    profile: str = "quick",
    seeds: int | None = None,
    trials: int | None = None,
    jobs: int | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    plugins: str | Path | Sequence[str | Path] = (),
    columns: str | Mapping[str, str | Sequence[str]] = "",
    settings: Mapping[str, object] | None = None,
    baseline: str = DEFAULT_BASELINE,
) -> pd.DataFrame:
    """Do what `python -m bench run` does, and return the rows of `leaderboard.csv` that it touched.

    A data set is a name, a path or a DataFrame; a mapping gives each the name to show.
    `settings` takes the keys of `--set`. Raises `InputError` for bad input, and `RunsFailed`.
    """
    if isinstance(datasets, str):
        datasets = split_sources([datasets])
    elif isinstance(datasets, Path | pd.DataFrame):
        datasets = [datasets]
    named = datasets.items() if isinstance(datasets, Mapping) else (("", each) for each in datasets)
    request = Request(
        datasets=list(named),
        encodings=split_names(encodings),
        tasks=split_names(tasks),
        out=Path(out).expanduser(),
        profile=profile,
        seeds=seeds,
        trials=trials,
        jobs=jobs,
        device=device,
        scheduler=scheduler,
        plugins=[plugins] if isinstance(plugins, str | Path) else plugins,
        columns=columns_text(columns),
        settings=settings or {},
        baseline=baseline,
    )
    selection = Selection(request)
    executor = make_executor(selection)
    with open_folder(request.out, baseline) as folder:
        records = sweep(selection, executor, folder, selection.trials, finals=True)
        touched = boards_of(folder.publish(), records)
    rows = [row for board in touched for row in leaderboard_rows(board, board.metrics)]
    leaderboard = pd.DataFrame(rows, columns=list(LEADERBOARD_COLUMNS))
    if failures := failures_in(records):
        raise RunsFailed("; ".join(f"{r.spec.title}: {r.reason}" for r in failures), leaderboard)
    return leaderboard
