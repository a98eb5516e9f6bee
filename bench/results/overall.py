"""One ranking for each task, over all the logs of a set-up.

Each log gives the ratio of an entry's score to the baseline's. The entries are ranked by their
typical gain, or by their mean gain if there are too few logs to test that.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bench.defaults import PROFILES, Profile
from bench.grouping import grouped
from bench.records.findings import StepCost
from bench.records.setup import SetUp
from bench.results.comparison import INCOMPLETE, Comparison, Row, compare
from bench.results.leaderboard import Leaderboard, main_table
from bench.results.over_logs import FEWEST_LOGS, mean_over_logs
from bench.results.pairwise import Duel, Pair, duels_on, gain_of, log_ratio

_CHANGE_THE_EVENTS = ("ties", "min_events")
"""The reading options that every log of a ranking must share."""


@dataclass(frozen=True)
class Standing:
    """One entry of a ranking. Each gain is over the baseline, and is positive if better."""

    method: str
    kind: str
    """The entry's kind: `encoding`, `baseline`, `control` or `rival`."""
    on_tables: dict[Leaderboard, Comparison]
    """The comparison with the baseline on each table where the entry is complete."""
    duel: Duel = field(default_factory=Duel)
    """The comparison with the baseline over all logs. It is empty if the entry lacks a table."""
    interval: tuple[float, float] = (math.nan, math.nan)
    """The interval of the mean gain."""
    training_cost: float = math.nan

    @property
    def gain(self) -> float:
        """The mean gain over the logs."""
        return self.duel.gain

    @property
    def verdict(self) -> str:
        """The verdict after correction for all the ranking's entries."""
        return self.duel.corrected_verdict

    @property
    def is_complete(self) -> bool:
        """Whether the entry has every seed of every table."""
        return self.verdict != INCOMPLETE

    @property
    def win_rate(self) -> float:
        """The share of the tables on which the entry is ahead of the baseline. A tie is half."""
        return self.duel.wins / self.duel.tables if self.is_complete else math.nan

    @property
    def seeds(self) -> int | None:
        """The fewest seeds that the entry has on any of its tables, or None for a rival."""
        counts = (len(comparison.row.finished) for comparison in self.on_tables.values())
        return None if self.kind == "rival" else min(counts, default=0)


@dataclass(frozen=True, eq=False)
class Overall:
    """The ranking of one task's encodings and rivals over several logs."""

    boards: list[Leaderboard]
    """One table for each log. Each has a result of the baseline."""
    costs: Mapping[str, float]
    """Each encoding's training time, divided by the baseline's."""

    @property
    def first(self) -> Leaderboard:
        """The first table, which has the task, the baseline and the metric of them all."""
        return self.boards[0]

    @property
    def can_decide(self) -> bool:
        """Whether there are enough logs for a verdict."""
        return len(self.boards) >= FEWEST_LOGS

    @property
    def kind_of_gain(self) -> str:
        """The word for the gain by which the entries are ranked, which is `typical` or `mean`."""
        return "typical" if self.can_decide else "mean"

    @property
    def sealed(self) -> list[Leaderboard]:
        """The tables of the profile's held-out logs."""
        profile = _profile_of(self.first.setup)
        return [b for b in self.boards if profile and b.setup.data.name in profile.sealed]

    @property
    def missing_logs(self) -> list[str]:
        """The logs that the profile lists for this task, and that have no table yet."""
        present = {board.name.dataset for board in self.boards}
        return [log for log in listed_logs(self.first.setup) if log not in present]

    @cached_property
    def duels(self) -> dict[Pair, Duel]:
        """The comparison of every entry with every other entry."""
        return duels_on(self.boards)

    @cached_property
    def standings(self) -> list[Standing]:
        """All entries, with the best first and the incomplete ones last."""
        rows = {row.method: row for board in self.boards for row in board.rows if row.finished}
        return sorted(map(self._standing, rows.values()), key=self._order)

    def _order(self, entry: Standing) -> tuple[float, bool, str]:
        """Return the key that sorts the standings. The baseline comes first in a tie."""
        gain = self.ranking_gain(entry) if entry.is_complete else -math.inf
        return -gain, entry.kind != "baseline", entry.method

    def ranking_gain(self, entry: Standing) -> float:
        """Return the gain that orders the entries: the typical one, or on few logs the mean."""
        return entry.duel.typical_gain if self.can_decide else entry.gain

    @property
    def contenders(self) -> list[Standing]:
        """The entries that have a place, which are the complete encodings but for the control."""
        return [s for s in self.standings if s.is_complete and s.kind in ("encoding", "baseline")]

    @property
    def strongest_rival(self) -> Standing | None:
        """The best of the rivals that have a result on every log."""
        return next((s for s in self.standings if s.is_complete and s.kind == "rival"), None)

    def on_each_log(self, method: str, reference: str) -> dict[Leaderboard, Comparison]:
        """Return the comparison of two entries on each table where both are complete."""
        comparisons = {}
        for board in self.boards:
            rows = {row.method: row for row in board.ranked_rows}
            if method in rows and reference in rows:
                found = compare(rows[method], rows[reference], board.primary.name)
                if found:
                    comparisons[board] = found
        return comparisons

    def _standing(self, row: Row) -> Standing:
        """Return the standing of the entry that has this row in one of the tables."""
        name, baseline, logs = row.method, self.first.baseline, len(self.boards)
        on_tables = self.on_each_log(name, baseline)
        if name == baseline:
            level = Duel(logs, logs / 2, 0.0, 0.0, (0.0, 0.0), verdict="baseline")
            cost = math.nan if row.is_rival else 1.0
            return Standing(name, "baseline", on_tables, level, (0.0, 0.0), cost)
        entry = Standing(name, row.kind, on_tables, training_cost=self.costs.get(name, math.nan))
        if len(on_tables) < logs:
            return entry
        interval = self._interval_of_mean(list(on_tables.values()))
        return replace(entry, duel=self.duels[name, baseline], interval=interval)

    def _interval_of_mean(self, comparisons: list[Comparison]) -> tuple[float, float]:
        """Return the interval of the mean gain, from one comparison for each log."""
        changes = [comparison.change for comparison in comparisons]
        log_ratios = np.array([log_ratio(1 + change.mean, 1.0) for change in changes])
        errors = np.array([change.error if change.can_be_tested else np.nan for change in changes])
        ends = mean_over_logs(log_ratios, errors / np.exp(log_ratios)).interval
        low, high = sorted(gain_of(end, self.first.primary.lower_is_better) for end in ends)
        return low, high


def _profile_of(setup: SetUp) -> Profile | None:
    """Return a table's profile. The profiles of other protocols had other logs, and are unknown."""
    return PROFILES.get(setup.profile) if setup.is_current else None


def listed_logs(setup: SetUp) -> Sequence[str]:
    """Return the logs that a table's profile lists for its task. Most profiles list none."""
    profile = _profile_of(setup)
    return profile.tables.get(setup.task, ()) if profile else ()


def _can_be_ranked(board: Leaderboard) -> bool:
    """Return whether a table may stand for its log."""
    is_whole = not (board.name.is_outdated or board.setup.confirmation_seeds)
    return is_whole and has_gains(board)


def has_gains(board: Leaderboard) -> bool:
    """Return whether the baseline has a positive score, of which a gain can be a share."""
    baseline = board.cells.get(board.baseline)
    return baseline is not None and baseline.value.mean > 0


def shared_setup(setup: SetUp) -> SetUp:
    """Return the set-up without its data, and without what only says how that log is read."""
    reading = tuple(pair for pair in setup.reading if pair[0] in _CHANGE_THE_EVENTS)
    settings = replace(setup.settings, time_is="auto")
    return replace(setup.without_data(), reading=reading, settings=settings)


def overall_of(boards: Sequence[Leaderboard], costs: Sequence[StepCost]) -> list[Overall]:
    """Return a ranking for each task, of its foremost set-up. `costs` come oldest first."""
    usable = filter(_can_be_ranked, boards)
    rankings = []
    for of_task in grouped(usable, lambda board: board.name.task).values():
        by_setup = grouped(of_task, lambda board: shared_setup(board.setup))
        foremost = max(map(_one_per_log, by_setup.values()), key=_prominence)
        rankings.append(Overall(foremost, costs_in(foremost, costs)))
    return sorted(rankings, key=lambda ranking: ranking.first.name.task, reverse=True)


def _one_per_log(boards: list[Leaderboard]) -> list[Leaderboard]:
    """Return each log's main table. A profile that lists its logs is ranked on those alone."""
    own = listed_logs(boards[0].setup)
    boards = [board for board in boards if board.name.dataset in own] or boards
    by_log = grouped(boards, lambda board: board.name.dataset).values()
    return [main_table(of_log) for of_log in by_log]


def _prominence(boards: list[Leaderboard]) -> tuple[int, ...]:
    """Return the key by which one set-up's tables are preferred to another's for the ranking."""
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
