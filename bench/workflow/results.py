"""An output folder's results, from Python. Nothing here trains or writes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from bench.analysis.comparison import Comparison, compare, judge
from bench.analysis.pairs import Found, Selector, may_be_judged, pairs_of, selector_for
from bench.analysis.tables import Tables
from bench.errors import InputError, unknown
from bench.report import frames
from bench.workflow.folder import OutputFolder, require_records

COMPARISON_COLUMNS = (
    *("dataset", "task", "setup", "study", "arm", "encoding"),
    *("reference_dataset", "reference_setup", "reference_arm", "reference"),
    *("metric", "seeds", "mean", "reference_mean", "delta", "delta_low", "delta_high"),
    *("change", "change_low", "change_high", "p_value", "verdict"),
)


def data_frame(columns: Sequence[str], lines: Iterable[frames.Line]) -> pd.DataFrame:
    return pd.DataFrame(list(lines), columns=list(columns))


class Results:
    """The results that a folder held when `open_results` read it."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def leaderboard(self) -> pd.DataFrame:
        """Like `leaderboard.csv`."""
        lines = frames.leaderboard_lines(self._tables.leaderboards)
        return data_frame(frames.LEADERBOARD_COLUMNS, lines)

    def runs(self) -> pd.DataFrame:
        """Like `runs.csv`."""
        return data_frame(frames.RUNS_COLUMNS, frames.run_lines(self._tables.leaderboards))

    def ablations(self) -> pd.DataFrame:
        """Like `ablations.csv`."""
        return data_frame(frames.ABLATIONS_COLUMNS, frames.ablation_lines(self._tables.ablations))

    def headroom(self) -> pd.DataFrame:
        """Like `headroom.csv`."""
        return data_frame(frames.HEADROOM_COLUMNS, frames.headroom_lines(self._tables.leaderboards))

    def tuning(self) -> pd.DataFrame:
        """A row per search, with its winner's parameters."""
        return data_frame(frames.TUNING_COLUMNS, frames.tuning_lines(self._tables.tunings))

    def compare(
        self,
        row: str | Mapping[str, str],
        reference: str | Mapping[str, str],
        *,
        metric: str = "",
        dataset: str = "",
        task: str = "",
        setup: str = "",
        study: str = "",
        arm: str = "",
        encoding: str = "",
    ) -> pd.DataFrame:
        """One row or arm minus another, paired by seed and user, wherever the folder has both.

        Each is a name, or a mapping with any of the keys from `dataset` to `encoding`, which as
        arguments apply to both. Holm's correction is over the lines returned. Rows of different
        set-ups get an interval but no verdict, unless they are one encoding in a study's arms.
        """
        shared = Selector(encoding, dataset, task, setup, study, arm)
        first, second = (selector_for(self._tables, words, shared) for words in (row, reference))
        pairs = pairs_of(self._tables, first, second)
        known = {name for a, _ in pairs for name in (*a.board.metrics, *a.board.slices)}
        if metric and metric not in known:
            raise unknown("metric", metric, sorted(known))
        made = {(a, b): compare(a.row, b.row, metric or a.board.primary.name) for a, b in pairs}
        judged = judge({pair: found for pair, found in made.items() if may_be_judged(*pair)})
        lines = [
            _line(*pair, judged.get(pair, found), is_judged=pair in judged)
            for pair, found in made.items()
            if found
        ]
        if not lines:
            raise InputError("The two rows share no seed with that metric. Run the same seeds.")
        return data_frame(COMPARISON_COLUMNS, lines)


def open_results(folder: str | Path, *, baseline: str | None = None) -> Results:
    """Read an output folder, also a published one. `baseline` replaces the folder's own."""
    path = Path(folder).expanduser()
    require_records(path)
    opened = OutputFolder(path, baseline)
    if baseline:
        opened.require_row(baseline)
    return Results(opened.tables())


def _line(own: Found, other: Found, found: Comparison, is_judged: bool) -> frames.Line:
    shared_seeds = own.row.by_seed(found.metric).keys() & other.row.by_seed(found.metric).keys()
    has_rival = own.row.is_rival or other.row.is_rival
    seeds = max(len(own.row.finished), len(other.row.finished)) if has_rival else len(shared_seeds)
    return {
        **frames.place_of(own.board.name, own.board.setup),
        "study": own.study,
        "arm": own.arm,
        "encoding": own.row.method,
        "reference_dataset": other.board.name.dataset,
        "reference_setup": other.board.name.setup_column,
        "reference_arm": other.arm,
        "reference": other.row.method,
        "metric": found.metric,
        "seeds": seeds,
        "mean": own.row.mean(found.metric, seeds_of=other.row),
        "reference_mean": found.reference_mean,
        "delta": found.delta.mean,
        "delta_low": found.delta.interval[0],
        "delta_high": found.delta.interval[1],
        "change": found.change.mean,
        "change_low": found.change.interval[0],
        "change_high": found.change.interval[1],
        "p_value": found.p_value if is_judged else math.nan,
        "verdict": found.verdict if is_judged else "",
    }
