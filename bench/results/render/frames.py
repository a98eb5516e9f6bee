"""Tables as rows for programs: what the CSV files and the API's DataFrames hold."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from bench.records.settings import RETIRED
from bench.records.setup import SetUp
from bench.results.ablation import Ablation
from bench.results.leaderboard import Cell, Leaderboard, headrooms
from bench.results.naming import TableName
from bench.results.statistics import Estimate
from bench.results.tuning import Tuning

Line = dict[str, Any]

_PLACE = ("dataset", "task", "setup")
_SETUP = ("profile", "backbone", "tied_labels", "protocol")
RUNS_COLUMNS = ("run_id", *_PLACE, "encoding", "seed", "metric", "value", *_SETUP)
_STATISTICS = (
    *_PLACE,
    *("encoding", "metric", "seeds", "mean", "ci_low", "ci_high"),
    *("delta", "delta_low", "delta_high", "p_value", "verdict"),
    *("trials", "undertrained", "synthetic"),
)
LEADERBOARD_COLUMNS = (*_STATISTICS, *_SETUP)
SLICES_COLUMNS = (*_STATISTICS, "slice", "targets", *_SETUP)
ABLATIONS_COLUMNS = ("study", "arm", *LEADERBOARD_COLUMNS)
TUNING_COLUMNS = (
    *_PLACE,
    *("encoding", "metric", "trials", "failed", "defaults", "best", "parameters"),
    *_SETUP,
)

HEADROOM_COLUMNS = (
    *_PLACE,
    *("rival", "metric", "without_clock", "with_clock"),
    *("delta", "delta_low", "delta_high", "p_value", "verdict"),
    *_SETUP,
)

_UNDEFINED = Estimate(math.nan)


def place_of(name: TableName, setup: SetUp) -> Line:
    return {
        "dataset": name.dataset,
        "task": name.task,
        "setup": name.setup,
        "synthetic": name.synthetic,
        "profile": setup.profile,
        "backbone": setup.settings.backbone,
        "tied_labels": dict(setup.retired).get("tied_labels", RETIRED["tied_labels"]),
        "protocol": setup.protocol,
    }


def run_lines(boards: Iterable[Leaderboard]) -> Iterator[Line]:
    for board in boards:
        place = place_of(board.name, board.setup)
        for record in sorted(board.finished, key=lambda record: record.spec.method):
            run = place | {"run_id": record.id, "encoding": record.spec.method}
            for metric, value in record.metrics.items():
                yield run | {"seed": record.spec.seed, "metric": metric, "value": value}


def leaderboard_lines(boards: Iterable[Leaderboard]) -> Iterator[Line]:
    for board in boards:
        for metric in board.metrics:
            yield from _column_lines(board, metric)


def slice_lines(boards: Iterable[Leaderboard]) -> Iterator[Line]:
    for board in boards:
        for name, targets in board.slices.items():
            about = {"metric": board.primary.name, "slice": name, "targets": targets}
            yield from (line | about for line in _column_lines(board, name) if line["seeds"])


def headroom_lines(boards: Iterable[Leaderboard]) -> Iterator[Line]:
    for board in boards:
        for headroom in headrooms(board):
            yield place_of(board.name, board.setup) | {
                "rival": headroom.reference.method,
                "metric": headroom.metric,
                "without_clock": headroom.reference_mean,
                "with_clock": headroom.row.mean(headroom.metric),
                "delta": headroom.delta.mean,
                "delta_low": headroom.delta.interval[0],
                "delta_high": headroom.delta.interval[1],
                "p_value": headroom.p_value,
                "verdict": headroom.verdict,
            }


def ablation_lines(ablations: Iterable[Ablation]) -> Iterator[Line]:
    for ablation in ablations:
        for arm, board in ablation.arms.items():
            about = {"study": ablation.name, "arm": arm}
            yield from (line | about for line in leaderboard_lines([board]))


def tuning_lines(tunings: Iterable[Tuning]) -> Iterator[Line]:
    for tuning in tunings:
        for encoding, search in tuning.searches.items():
            yield place_of(tuning.name, tuning.setup) | {
                "encoding": encoding,
                "metric": tuning.metric.name,
                "trials": len(search.trials),
                "failed": sum(trial.status == "failed" for trial in search.trials),
                "defaults": search.trials[0].validation,
                "best": search.best.validation if search.best else None,
                "parameters": search.winning_parameters,
            }


def _column_lines(board: Leaderboard, metric: str) -> Iterator[Line]:
    place = place_of(board.name, board.setup)
    for row in board.rows:
        if not row.finished:
            continue
        cell = board.column(metric).get(row.method, Cell(0, _UNDEFINED))
        delta = cell.delta or _UNDEFINED
        low, high = cell.value.interval
        delta_low, delta_high = delta.interval
        yield place | {
            "encoding": row.method,
            "metric": metric,
            "seeds": cell.seeds,
            "mean": cell.value.mean,
            "ci_low": low,
            "ci_high": high,
            "delta": delta.mean,
            "delta_low": delta_low,
            "delta_high": delta_high,
            "p_value": cell.p_value,
            "verdict": cell.verdict,
            "trials": 0 if row.is_rival else board.setup.trials,
            "undertrained": row.undertrained,
        }


def data_frame(columns: Sequence[str], lines: Iterable[Line]) -> pd.DataFrame:
    return pd.DataFrame(list(lines), columns=list(columns))
