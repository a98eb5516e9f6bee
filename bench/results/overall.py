"""One ranking per task, over all the logs of a set-up.

An entry's gain is that of the geometric mean of its tables' ratios to the baseline. The logs are
the sample: its interval is Student's t on the logarithms of those ratios.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bench.defaults import PROFILES
from bench.grouping import grouped
from bench.records.findings import StepCost
from bench.records.setup import SetUp
from bench.results.comparison import Comparison, Row, compare
from bench.results.leaderboard import Leaderboard, main_table
from bench.results.statistics import ALPHA, Estimate, holm
from bench.tasks.metric import as_loss

FEWEST_LOGS = 3
"""For an interval. With one degree of freedom, it could reach a thousandfold gain."""
_EXTREME = 100.0
"""No ratio counts for more, or one score of zero would decide a geometric mean."""
_CHANGE_THE_EVENTS = ("ties", "min_events")


def over_logs(log_ratios: np.ndarray, errors: np.ndarray) -> Estimate:
    """`errors` are the tables' own, or NaN. Logs that agree by luck get no less than those."""
    logs, mean = len(log_ratios), float(log_ratios.mean())
    if logs < FEWEST_LOGS:
        return Estimate(mean)
    variance = max(float(log_ratios.var(ddof=1)), float(np.square(np.nan_to_num(errors)).mean()))
    return Estimate(mean, math.sqrt(variance / logs), logs - 1.0)


def _log_ratio(comparisons: Iterable[Comparison]) -> Estimate:
    changes = [comparison.change for comparison in comparisons]
    ratios = np.array([1 + change.mean for change in changes]).clip(1 / _EXTREME, _EXTREME)
    return over_logs(np.log(ratios), np.array([change.error for change in changes]) / ratios)


@dataclass(frozen=True)
class Standing:
    method: str
    kind: str
    """`encoding`, `baseline`, `control` or `rival`."""
    on_tables: dict[Leaderboard, Comparison]
    """Against the baseline, where it has a result."""
    gain: float = math.nan
    """Relative, and positive if better. An entry that lacks a table has none."""
    interval: tuple[float, float] = (math.nan, math.nan)
    win_rate: float = math.nan
    """The share of the tables on which it is ahead of the baseline. A tie is half."""
    p_value: float = math.nan
    verdict: str = "incomplete"
    training_cost: float = math.nan

    @property
    def is_complete(self) -> bool:
        return self.verdict != "incomplete"


@dataclass(frozen=True, eq=False)
class Overall:
    boards: list[Leaderboard]
    """One per log, each with the baseline."""
    costs: Mapping[str, float]
    """Each encoding's training time over the baseline's."""

    @property
    def first(self) -> Leaderboard:
        return self.boards[0]

    @property
    def sealed(self) -> list[Leaderboard]:
        profile = PROFILES.get(self.first.setup.profile)
        return [b for b in self.boards if profile and b.setup.data.name in profile.sealed]

    @property
    def missing_logs(self) -> list[str]:
        """Of its profile's own tables."""
        profile = PROFILES.get(self.first.setup.profile)
        present = {b.name.dataset for b in self.boards}
        wanted = profile.tables.get(self.first.name.task, ()) if profile else ()
        return [log for log in wanted if log not in present]

    @cached_property
    def standings(self) -> list[Standing]:
        """Best first, and the incomplete last. Rivals have a correction of their own."""
        rows = {row.method: row for board in self.boards for row in board.rows if row.finished}
        entries, judged = map(self._standing, rows.values()), []
        for family in grouped(entries, lambda entry: entry.kind == "rival").values():
            for entry, p_value in zip(family, holm([s.p_value for s in family]), strict=True):
                direction = "better" if entry.gain > 0 else "worse"
                verdict = direction if p_value < ALPHA else entry.verdict
                judged.append(replace(entry, p_value=p_value, verdict=verdict))
        judged.sort(key=lambda entry: (entry.kind != "baseline", entry.method))
        return sorted(judged, key=lambda entry: -entry.gain if entry.is_complete else math.inf)

    @property
    def contenders(self) -> list[Standing]:
        """Those that have a place: the complete encodings, but for the control."""
        return [s for s in self.standings if s.is_complete and s.kind in ("encoding", "baseline")]

    @property
    def strongest_rival(self) -> Standing | None:
        """Among those with a result on every log."""
        return next((s for s in self.standings if s.is_complete and s.kind == "rival"), None)

    def lead(self, first: Standing, second: Standing) -> str:
        """The verdict of one complete entry against another, as a single test."""
        made = [_against(board, first.method, second.method) for board in self.boards]
        if not all(made) or not (ratio := _log_ratio(filter(None, made))).p_value < ALPHA:
            return "unclear"
        return "better" if self._gain(ratio.mean) > 0 else "worse"

    def _gain(self, log_ratio: float) -> float:
        return -as_loss(math.expm1(log_ratio), self.first.primary.lower_is_better) + 0.0

    def _standing(self, row: Row) -> Standing:
        name, baseline = row.method, self.first.baseline
        kind = "baseline" if name == baseline else row.kind
        on_tables = {b: found for b in self.boards if (found := _against(b, name, baseline))}
        cost = 1.0 if name == baseline and not row.is_rival else self.costs.get(name, math.nan)
        entry = Standing(name, kind, on_tables, training_cost=cost)
        if len(on_tables) < len(self.boards):
            return entry
        if name == baseline:
            return replace(entry, gain=0.0, interval=(0.0, 0.0), win_rate=0.5, verdict="baseline")
        ratio, gains = _log_ratio(on_tables.values()), [c.gain.mean for c in on_tables.values()]
        low, high = sorted(map(self._gain, ratio.interval))
        entry = replace(entry, gain=self._gain(ratio.mean), interval=(low, high), verdict="unclear")
        win_rate = float((np.sign(gains) + 1).mean() / 2)
        return replace(entry, win_rate=win_rate, p_value=ratio.p_value)


def _against(board: Leaderboard, method: str, reference: str) -> Comparison | None:
    """None unless every run of the row has finished, so that no failed seed is left out."""
    row, other = board.row(method), board.row(reference)
    if not (row and other) or (row is not other and len(row.finished) < len(row.records)):
        return None
    found = compare(row, other, board.primary.name)
    return found if found and found.reference_mean > 0 else None


def shared_setup(setup: SetUp) -> SetUp:
    """Without what says only how one log is to be read."""
    reading = tuple(pair for pair in setup.reading if pair[0] in _CHANGE_THE_EVENTS)
    settings = replace(setup.settings, time_is="auto")
    return replace(setup.without_data(), reading=reading, settings=settings)


def overall_of(boards: Sequence[Leaderboard], costs: Sequence[StepCost]) -> list[Overall]:
    """Return a ranking for each task, of its foremost set-up. `costs` come oldest first."""
    usable = (b for b in boards if not b.name.is_outdated and _against(b, b.baseline, b.baseline))
    rankings = []
    for of_task in grouped(usable, lambda board: board.name.task).values():
        fields = map(_one_per_log, grouped(of_task, lambda b: shared_setup(b.setup)).values())
        field = max(fields, key=_prominence)
        rankings.append(Overall(field, costs_in(field, costs)))
    return sorted(rankings, key=lambda ranking: ranking.first.name.task, reverse=True)


def _one_per_log(boards: list[Leaderboard]) -> list[Leaderboard]:
    """A profile with tables of its own is ranked on those alone."""
    profile = PROFILES.get(boards[0].setup.profile)
    own = profile.tables.get(boards[0].name.task, ()) if profile else ()
    boards = [board for board in boards if board.name.dataset in own] or boards
    by_log = grouped(boards, lambda board: board.name.dataset).values()
    return [main_table(of_log) for of_log in by_log]


def _prominence(boards: list[Leaderboard]) -> tuple[int, ...]:
    setup = boards[0].setup
    is_real = setup.settings.placebo == "none" and not setup.data.synthetic
    is_the_suite = bool(setup.profile in PROFILES and PROFILES[setup.profile].tables)
    contests = sum(len(board.encodings) > 1 for board in boards)
    rows = sum(len(board.rows) for board in boards)
    return setup.protocol, is_real, is_the_suite and not setup.departures, contests, rows


def costs_in(boards: list[Leaderboard], costs: Sequence[StepCost]) -> dict[str, float]:
    """Return the latest training cost of each encoding that was timed on one of these tables."""
    method_of_run = {record.id: record.spec.method for board in boards for record in board.records}
    return {
        method_of_run[cost.run_id]: cost.training
        for cost in costs
        if cost.run_id in method_of_run
        and method_of_run.get(cost.reference_run_id) == boards[0].baseline
    }
