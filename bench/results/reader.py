"""An output folder's results, from Python. Nothing here trains or writes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import pandas as pd

from bench.errors import InputError, unknown
from bench.records.folder import OutputFolder, require_records
from bench.results import frames
from bench.results.comparison import Comparison, Row, compare, judge
from bench.results.frames import data_frame
from bench.results.leaderboard import Leaderboard
from bench.results.studies import Ablation
from bench.results.tables import Tables

Selector = dict[str, str]
"""What some of the `_FIELDS` of a row must be."""
_FIELDS = ("encoding", "dataset", "task", "setup", "study", "arm")


@dataclass(frozen=True)
class Found:
    row: Row
    board: Leaderboard
    ablation: Ablation | None = None
    arm: str = ""

    @cached_property
    def fields(self) -> dict[str, str]:
        name, study = self.board.name, self.ablation.name if self.ablation else ""
        values = self.row.method, name.dataset, name.task, name.setup, study, self.arm
        return dict(zip(_FIELDS, values, strict=True))


def selector_for(tables: Tables, words: str | Mapping[str, str], shared: Selector) -> Selector:
    """A plain name is a row's, or else an arm's."""
    if isinstance(words, str):
        rows = {row.method for board in tables.leaderboards for row in board.rows}
        arms = {arm for ablation in tables.ablations for arm in ablation.arms}
        if words not in rows | arms:
            raise unknown("row or arm", words, sorted(rows | arms))
        is_arm = words in arms and (words not in rows or "encoding" in shared)
        words = {"arm" if is_arm else "encoding": words}
    for key in words.keys() - _FIELDS:
        raise unknown("key of a row", key, _FIELDS)
    return {key: value for key, value in {**shared, **words}.items() if value}


def pairs_of(tables: Tables, first: Selector, second: Selector) -> list[tuple[Found, Found]]:
    """Two rows make a pair if they agree in all that neither selector names."""
    named = first.keys() | second.keys()
    candidates = [Found(row, board) for board in tables.leaderboards for row in board.rows]
    if named & {"study", "arm"}:
        arms = ((study, *arm) for study in tables.ablations for arm in study.arms.items())
        candidates = [Found(r, board, study, arm) for study, arm, board in arms for r in board.rows]
    # Arms differ in their set-ups, and belong together by their study.
    shared = {*_FIELDS} - named - ({"setup"} if "arm" in named else set())
    pairs = [
        (a, b)
        for a, b in product(_matching(candidates, first), _matching(candidates, second))
        if a is not b
        and a.board.name.task == b.board.name.task
        and (a.ablation is b.ablation or first.get("study") != second.get("study"))
        and all(a.fields[name] == b.fields[name] for name in shared)
    ]
    if not pairs:
        raise InputError(
            "No table has both rows. To compare across tables, name each row's own, as in "
            '{"encoding": "…", "setup": "…"}.'
        )
    return pairs


def may_be_judged(a: Found, b: Found) -> bool:
    """Within one set-up; or an encoding against itself, across the arms of a study."""
    is_ablation = bool(a.ablation) and a.ablation is b.ablation and a.row.method == b.row.method
    return a.board.setup == b.board.setup or is_ablation


def _matching(candidates: list[Found], selector: Selector) -> list[Found]:
    for name in filter(selector.get, _FIELDS):
        known = sorted({found.fields[name] for found in candidates})
        if selector[name] not in known:
            raise unknown(name, selector[name], known)
        candidates = [found for found in candidates if found.fields[name] == selector[name]]
    return [found for found in candidates if found.row.finished]


COMPARISON_COLUMNS = (
    *("dataset", "task", "setup", "study", "arm", "encoding"),
    *("reference_dataset", "reference_setup", "reference_arm", "reference"),
    *("metric", "seeds", "mean", "reference_mean", "delta", "delta_low", "delta_high"),
    *("change", "change_low", "change_high", "p_value", "verdict"),
)


class Results:
    """The results that a folder held when `open_results` read it."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def leaderboard(self) -> pd.DataFrame:
        """Like `leaderboard.csv`."""
        lines = frames.leaderboard_lines(self._tables.leaderboards)
        return data_frame(frames.LEADERBOARD_COLUMNS, lines)

    def overall(self) -> pd.DataFrame:
        """Like `overall.csv`."""
        return data_frame(frames.OVERALL_COLUMNS, frames.overall_lines(self._tables.overall))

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
        given = zip(_FIELDS, (encoding, dataset, task, setup, study, arm), strict=True)
        shared = {key: value for key, value in given if value}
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
    return Results(Tables.of(opened))


def _line(first: Found, other: Found, found: Comparison, is_judged: bool) -> frames.Line:
    of_row, of_other = (set(side.row.by_seed(found.metric)) for side in (first, other))
    has_rival = first.row.is_rival or other.row.is_rival
    seeds = max(len(of_row), len(of_other)) if has_rival else len(of_row & of_other)
    return {
        **first.fields,
        "reference_dataset": other.board.name.dataset,
        "reference_setup": other.board.name.setup,
        "reference_arm": other.arm,
        "reference": other.row.method,
        "metric": found.metric,
        "seeds": seeds,
        "mean": first.row.mean(found.metric, seeds_of=other.row),
        "reference_mean": found.reference_mean,
        **frames.with_interval("delta", found.delta),
        **frames.with_interval("change", found.change),
        "p_value": found.p_value if is_judged else math.nan,
        "verdict": found.verdict if is_judged else "",
    }
