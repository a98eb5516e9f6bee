"""A set-up's table: its name, and its rows compared with the baseline, a rival and the control."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

import numpy as np

from bench.grouping import grouped
from bench.records.records import Listing, RunRecord
from bench.records.setup import PROTOCOL_VERSION, DataVersion, MetricInfo, SetUp
from bench.results.comparison import Comparison, Contribution, Row, compare, judge, value_of
from bench.results.statistics import Estimate
from bench.tasks.metric import COSTS, as_loss, metric_named
from bench.tasks.registry import TASKS


@dataclass(frozen=True, order=True)
class TableName:
    dataset: str
    """With its version, unless it is the latest."""
    task: str
    setup: str
    synthetic: bool = False
    is_outdated: bool = False
    protocol: int = PROTOCOL_VERSION

    @property
    def dataset_title(self) -> str:
        return self.dataset + (" (synthetic)" if self.synthetic else "")

    @property
    def setup_title(self) -> str:
        is_marked = self.protocol == PROTOCOL_VERSION or "~protocol" in self.setup
        return self.setup if is_marked else f"{self.setup} (protocol {self.protocol})"

    @property
    def title(self) -> str:
        return f"{self.dataset_title} · {self.task} · {self.setup_title}"


def version_name(data: DataVersion) -> str:
    """Like `events.csv@2024-03-16`, by the day of its last event."""
    if not data.rows:
        return f"{data.name}@{data.fingerprint[:6]}"
    return f"{data.name}@{datetime.fromtimestamp(data.last_time, UTC):%Y-%m-%d}"


def table_names(listings: Sequence[Listing]) -> dict[SetUp, TableName]:
    """From listings, oldest first. Where two would share a name, the later keeps it."""
    setups = list(dict.fromkeys(listing.setup for listing in reversed(listings)))
    setups.sort(key=lambda setup: -setup.protocol)
    datasets = _dataset_names(setups)
    names = _setup_names(setups, datasets)
    return {
        setup: TableName(
            dataset=datasets[setup],
            task=setup.task,
            setup=names[setup],
            synthetic=setup.data.synthetic,
            is_outdated=datasets[setup] != setup.data.name,
            protocol=setup.protocol,
        )
        for setup in setups
    }


def _dataset_names(newest_first: list[SetUp]) -> dict[SetUp, str]:
    names = {}
    for versions in grouped(newest_first, lambda setup: setup.data.name).values():
        latest_rows = versions[0].data.rows
        # Reading options change the fingerprint too, and make no new version.
        for alike in grouped(versions, lambda setup: setup.reading).values():
            taken: dict[str, str] = {}
            for setup in alike:
                data = setup.data
                has_grown = data.rows and latest_rows and data.rows != latest_rows
                is_latest = data.fingerprint == alike[0].data.fingerprint and not has_grown
                name = version_name(data)
                if taken.setdefault(name, data.fingerprint) != data.fingerprint:
                    name += f"-{data.fingerprint[:4]}"
                names[setup] = data.name if is_latest else name
    return names


def _setup_names(newest_first: list[SetUp], datasets: dict[SetUp, str]) -> dict[SetUp, str]:
    names = {}
    alike = grouped(newest_first, lambda setup: (datasets[setup], setup.task, setup.name))
    for namesakes in alike.values():
        by_protocol = grouped(namesakes, lambda setup: setup.protocol)
        for protocol, (latest, *earlier) in by_protocol.items():
            name = latest.name + f"~protocol-{protocol}" * (latest is not namesakes[0])
            names[latest] = name
            budgets = [setup.trials for setup in (latest, *earlier)]
            for setup in earlier:
                has_own_budget = budgets.count(setup.trials) == 1
                mark = f"{setup.trials}-trials" if has_own_budget else setup.id[:4]
                names[setup] = f"{name}~{mark}"
    return names


@dataclass(frozen=True)
class Cell:
    """One row's result on one metric."""

    seeds: int
    value: Estimate
    delta: Estimate | None = None
    p_value: float = math.nan
    """After Holm's correction."""
    verdict: str = ""
    gain: Estimate | None = None
    """`delta` as a share of the baseline's value, and positive if better."""


def usual_metrics(task: str) -> list[MetricInfo]:
    metrics = map(metric_named, TASKS[task].metrics)
    return [MetricInfo(metric.name, metric.title, metric.lower_is_better) for metric in metrics]


class Leaderboard:
    def __init__(
        self, contributions: list[Contribution], name: TableName, rows: list[Row], baseline: str
    ) -> None:
        self.contributions = contributions
        """Oldest first."""
        self.setup: SetUp = contributions[-1].listing.setup
        self.name = name
        self.baseline = baseline
        self.shown_metrics = [*usual_metrics(self.setup.task), *self.setup.more_metrics]
        self.primary = self.shown_metrics[0]
        self.rows = sorted(rows, key=self._loss)
        self._columns: dict[str, dict[str, Cell]] = {}

    def _loss(self, row: Row) -> float:
        mean = row.mean(self.primary.name)
        return math.inf if math.isnan(mean) else as_loss(mean, self.primary.lower_is_better)

    def row(self, method: str) -> Row | None:
        return next((row for row in self.rows if row.method == method), None)

    @property
    def encodings(self) -> list[Row]:
        """Best first, as are the rivals."""
        return [row for row in self.rows if not row.is_rival]

    @property
    def rivals(self) -> list[Row]:
        return [row for row in self.rows if row.is_rival]

    @property
    def records(self) -> list[RunRecord]:
        return [record for row in self.rows for record in row.records]

    @cached_property
    def finished(self) -> list[RunRecord]:
        return [record for row in self.rows for record in row.finished]

    @property
    def superseded(self) -> int:
        return sum(row.superseded for row in self.rows)

    @cached_property
    def metrics(self) -> list[str]:
        """Every column, costs last."""
        found = dict.fromkeys(name for record in self.finished for name in record.metrics)
        return sorted(found, key=lambda name: name in COSTS)

    @property
    def slices(self) -> dict[str, int]:
        """Each slice's name, and its count of targets."""
        return self.finished[0].slice_targets if self.finished else {}

    @property
    def cells(self) -> dict[str, Cell]:
        return self.column(self.primary.name)

    @property
    def encoding_cells(self) -> dict[str, Cell]:
        """As `cells`, without the rivals'."""
        rivals = {row.method for row in self.rivals}
        return {name: cell for name, cell in self.cells.items() if name not in rivals}

    def column(self, metric: str) -> dict[str, Cell]:
        """Each row's cell for a metric or a slice, where it has one."""
        if metric not in self._columns:
            self._columns[metric] = self._column(metric)
        return self._columns[metric]

    def _column(self, metric: str) -> dict[str, Cell]:
        values = {row: value for row in self.rows if (value := value_of(row, metric))}
        reference = next((row for row in values if row.method == self.baseline), None)
        comparisons: dict[Row, Comparison] = {}
        if reference:
            for family in (self.encodings, self.rivals):  # each has a correction of its own
                others = (row for row in family if row is not reference)
                comparisons |= judge({row: compare(row, reference, metric) for row in others})
        cells = {}
        for row, value in values.items():
            seeds = len(row.by_seed(metric))
            if found := comparisons.get(row):
                judged = found.delta, found.p_value, found.verdict, found.gain
                cells[row.method] = Cell(seeds, value, *judged)
            else:
                verdict = "baseline" if row is reference else "unclear" if reference else ""
                cells[row.method] = Cell(seeds, value, verdict=verdict)
        return cells

    @property
    def detectable(self) -> float | None:
        """The smallest difference in the primary metric that the typical row would reveal."""
        deltas = (cell.delta for cell in self.encoding_cells.values())
        tested = [delta for delta in deltas if delta and delta.error > 0]
        if not tested:
            return None
        return float(np.median([delta.detectable(len(tested)) for delta in tested]))


def main_table(boards: Iterable[Leaderboard]) -> Leaderboard:
    """Return the one of a log's tables that stands for that log.

    The choice prefers, in this order: the latest protocol, the latest version of the data, true
    times over a placebo, more encodings, and more runs.
    """

    def prominence(board: Leaderboard) -> tuple[int, ...]:
        is_latest, is_real = not board.name.is_outdated, board.setup.settings.placebo == "none"
        return board.setup.protocol, is_latest, is_real, len(board.encodings), len(board.records)

    return max(boards, key=prominence)


@dataclass(frozen=True)
class Caveat:
    """Why a winner's verdict is worth less than it seems."""

    behind: Comparison | None = None
    """Against the best rival, where that is ahead."""
    level_with: Comparison | None = None
    """Against a control that it is not clearly ahead of."""


def headrooms(board: Leaderboard) -> list[Comparison]:
    """Each rival with the clock against itself without: a floor on what time is worth here."""
    family = {}
    for row in board.rivals:
        clockless = board.row(row.finished[0].clockless) if row.finished else None
        if clockless:
            family[row.method] = compare(row, clockless, board.primary.name)
    return list(judge(family).values())


def controls(board: Leaderboard) -> list[Row]:
    return [row for row in board.encodings if row.finished and row.finished[0].is_control]


def winners(board: Leaderboard) -> list[Row]:
    """Those that are clearly better than the baseline."""
    better = {name for name, cell in board.cells.items() if cell.verdict == "better"}
    return [row for row in board.encodings if row.method in better]


def caveats(board: Leaderboard) -> dict[str, Caveat]:
    """For the winners, and for the best encoding even if it is none; only where there is one."""
    metric, won = board.primary, winners(board)
    leaders = list(dict.fromkeys([*board.encodings[:1], *won]))
    against_rival = {}
    for rival in board.rivals[:1]:
        against_rival = judge({row: compare(row, rival, metric.name) for row in leaders})
    against_control = {}
    for control in controls(board)[:1]:
        others = (row for row in won if row is not control)
        against_control = judge({row: compare(row, control, metric.name) for row in others})

    found = {}
    for row in leaders:
        behind, level = against_rival.get(row), against_control.get(row)
        if behind and as_loss(behind.delta.mean, metric.lower_is_better) <= 0:
            behind = None
        level = level if level and level.verdict != "better" else None
        if behind or level:
            found[row.method] = Caveat(behind, level)
    return found
