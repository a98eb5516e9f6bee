"""Tables as rows for programs: what the CSV files and the API's DataFrames hold."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from bench.records.setup import SetUp
from bench.results.leaderboard import Cell, Leaderboard, TableName, headrooms
from bench.results.overall import Overall
from bench.results.statistics import Estimate
from bench.results.studies import Ablation, Tuning

Line = dict[str, Any]

_PLACE = ("dataset", "task", "setup")
_SETUP = ("profile", "backbone", "tied_labels", "protocol")
RUNS_COLUMNS = ("run_id", *_PLACE, "encoding", "seed", "metric", "value", *_SETUP)
_VALUE = ("encoding", "metric", "seeds", "mean", "ci_low", "ci_high")
_DIFFERENCE = ("delta", "delta_low", "delta_high", "p_value", "verdict")
_STATISTICS = (*_PLACE, *_VALUE, *_DIFFERENCE, "trials", "undertrained", "synthetic")
LEADERBOARD_COLUMNS = (*_STATISTICS, *_SETUP)
SLICES_COLUMNS = (*_STATISTICS, "slice", "targets", *_SETUP)
ABLATIONS_COLUMNS = ("study", "arm", *LEADERBOARD_COLUMNS)
_SEARCH = ("encoding", "metric", "trials", "failed", "defaults", "best", "parameters")
TUNING_COLUMNS = (*_PLACE, *_SEARCH, *_SETUP)
_HEADROOM = ("rival", "metric", "without_clock", "with_clock")
HEADROOM_COLUMNS = (*_PLACE, *_HEADROOM, *_DIFFERENCE, *_SETUP)
_GAIN = ("gain", "gain_low", "gain_high")
_STANDING = ("task", "encoding", "tables", *_GAIN, "win_rate", "training_cost")
OVERALL_COLUMNS = (*_STANDING, "kind", "p_value", "verdict", "setup", "synthetic", *_SETUP)

_UNDEFINED = Estimate(math.nan)


def place_of(name: TableName, setup: SetUp) -> Line:
    return {
        "dataset": name.dataset,
        "task": name.task,
        "setup": name.setup,
        "synthetic": name.synthetic,
        "profile": setup.profile,
        "backbone": setup.settings.backbone,
        "tied_labels": dict(setup.retired).get("tied_labels", "hidden"),
        "protocol": setup.protocol,
    }


def with_interval(name: str, estimate: Estimate) -> Line:
    low, high = estimate.interval
    return {name: estimate.mean, f"{name}_low": low, f"{name}_high": high}


def overall_lines(rankings: Iterable[Overall]) -> Iterator[Line]:
    for ranking in rankings:
        for entry in ranking.standings:
            low, high = entry.interval
            about = {"encoding": entry.method, "tables": len(entry.on_tables)}
            place = place_of(ranking.first.name, ranking.first.setup)
            yield vars(entry) | place | about | {"gain_low": low, "gain_high": high}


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
                **with_interval("delta", headroom.delta),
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
        low, high = cell.value.interval
        yield place | {
            "encoding": row.method,
            "metric": metric,
            "seeds": cell.seeds,
            "mean": cell.value.mean,
            "ci_low": low,
            "ci_high": high,
            **with_interval("delta", cell.delta or _UNDEFINED),
            "p_value": cell.p_value,
            "verdict": cell.verdict,
            "trials": 0 if row.is_rival else board.setup.trials,
            "undertrained": row.undertrained,
        }


def data_frame(columns: Sequence[str], lines: Iterable[Line]) -> pd.DataFrame:
    return pd.DataFrame(list(lines), columns=list(columns))
