"""One answer per data set and task: which encoding, by how much, is it time, and at what cost."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

from bench.grouping import grouped
from bench.records.findings import Audit, Confirmation, KernelTimings
from bench.records.store import Store
from bench.results.comparison import Comparison, Row, compare, judge_look
from bench.results.leaderboard import Leaderboard, controls, main_table
from bench.results.tables import Tables
from bench.tasks.metric import as_loss

Stage = Literal["screening", "confirming", "testing", "failed", "done", "unplanned"]
"""`unplanned` is a table that no confirmation was planned for, read as it stands."""


@dataclass(frozen=True)
class Advice:
    board: Leaderboard
    stage: Stage
    leader: str | None = None
    """The encoding that is ahead on validation data."""
    gain: Comparison | None = None
    """The leader against the baseline, on test data."""
    placebo: Comparison | None = None
    """Against itself on shuffled gaps."""
    control: Comparison | None = None
    rival: Comparison | None = None
    """The choice against the rival that is ahead on validation data."""
    costs: dict[str, float] = field(default_factory=dict)
    """The leader's time over the baseline's, for `training` and `inference`."""
    audit: Audit | None = None
    entrants: list[str] = field(default_factory=list)
    """The encodings with a result that the leader was chosen among."""
    left_out: list[str] = field(default_factory=list)
    look: int = 1

    @property
    def has_won(self) -> bool:
        return bool(self.gain and self.gain.verdict == "better")

    @property
    def choice(self) -> str:
        return self.leader if self.leader and self.has_won else self.board.baseline

    @property
    def uses_time(self) -> str:
        if not (self.has_won and self.placebo):
            return "untested"
        return "yes" if self.placebo.verdict == "better" else "no"

    @property
    def rival_is_ahead(self) -> bool:
        return bool(self.rival and self.rival.gain.mean < 0)


def validation_leader(rows: Iterable[Row], lower_is_better: bool) -> Row | None:
    """Of equals, the first. Where rows differ in their seeds, only the shared ones count."""
    scores = {
        row: {r.spec.seed: r.validation for r in row.finished if r.validation is not None}
        for row in rows
    }
    scored = {row: by_seed for row, by_seed in scores.items() if by_seed}
    shared = set.intersection(*map(set, scored.values())) if scored else set()

    def loss(row: Row) -> float:
        by_seed = scored[row]
        return as_loss(fmean(by_seed[seed] for seed in shared or by_seed), lower_is_better)

    return min(scored, key=loss, default=None)


def leader_among(board: Leaderboard, rows: Sequence[Row]) -> Row | None:
    """The baseline wins a tie, and a control never leads."""
    entrants = sorted(_entrants(rows), key=lambda row: (row.method != board.baseline, row.method))
    return validation_leader(entrants, board.primary.lower_is_better)


def _entrants(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if row.finished and not row.finished[0].is_control]


def all_advice(tables: Tables) -> list[Advice]:
    """Return the advice for each data set and task, with real contests first."""
    current = (b for b in tables.leaderboards if b.encodings and not b.name.is_outdated)
    by_log = grouped(current, lambda board: (board.name.dataset, board.name.task))
    boards = [_advised_table(of_log, tables.store) for of_log in by_log.values()]
    boards.sort(key=lambda board: (len(board.encodings) < 2, board.name.synthetic))
    return [advice_for(b, tables, tables.store.confirmation_of(b.setup)) for b in boards]


def _advised_table(boards: list[Leaderboard], store: Store) -> Leaderboard:
    """Return the table of a log that `advise` last confirmed, or else the log's main table."""
    main = main_table(boards)
    by_setup = {b.setup: b for b in boards if b.setup.protocol == main.setup.protocol}
    confirmed = [plan.setup for plan in store.findings(Confirmation) if plan.setup in by_setup]
    return by_setup[confirmed[-1]] if confirmed else main


def _row_in_role(plan: Confirmation, role: str, store: Store) -> Row | None:
    """Return the runs of one role, or None until all have finished, so that luck cannot decide."""
    records = [record for record in map(store.result, plan.runs.get(role, [])) if record]
    row = Row(records[0].spec.method, records) if records else None
    return row if row and len(row.finished) == len(plan.seeds) else None


def advice_for(board: Leaderboard, tables: Tables, plan: Confirmation | None) -> Advice:
    if plan and _still_holds(plan, board, tables.store):
        advice, rows = _as_planned(board, plan, tables.store)
    else:
        advice, rows = _as_it_stands(board, tables)
    metric, leader = board.primary.name, rows.get("leader")
    rival = validation_leader(board.rivals, board.primary.lower_is_better)
    chosen = leader if advice.has_won else rows.get("baseline") or board.row(board.baseline)
    return replace(
        advice,
        entrants=advice.entrants or [row.method for row in _entrants(board.encodings)],
        placebo=_judged(leader, rows.get("placebo"), metric, advice.look),
        control=_judged(leader, rows.get("control"), metric, advice.look),
        rival=_judged(chosen, rival, metric, advice.look),
        audit=tables.audit_of(board.setup),
    )


Roles = dict[str, Row | None]


def _still_holds(plan: Confirmation, board: Leaderboard, store: Store) -> bool:
    """Not after a change of the baseline, or of a screened encoding's code."""
    shown = {row.variant for row in board.rows}
    screened = filter(None, map(store.result, plan.screened))
    return plan.baseline == board.baseline and all(r.spec.variant in shown for r in screened)


def _as_planned(board: Leaderboard, plan: Confirmation, store: Store) -> tuple[Advice, Roles]:
    screened = [store.result(run_id) for run_id in plan.screened]
    if plan.leader is None:
        return Advice(board, "failed" if all(screened) else "screening"), {}
    rows = {role: _row_in_role(plan, role, store) for role in plan.runs}
    gain = _judged(rows.get("leader"), rows.get("baseline"), board.primary.name, plan.look)
    deciding = [run_id for role in ("baseline", "leader") for run_id in plan.runs.get(role, [])]
    stage: Stage = "confirming"
    if gain:
        stage = "done" if plan.costs else "testing"
    elif plan.leader == plan.baseline and (rows.get("baseline") or not deciding):
        stage = "done"
    elif deciding and all(map(store.result, deciding)):
        stage = "failed"
    finished = (r for r in screened if r and r.status == "finished" and not r.is_control)
    entrants = list(dict.fromkeys(record.spec.method for record in finished))
    advice = Advice(board, stage, plan.leader, gain, costs=plan.costs)
    return replace(advice, entrants=entrants, left_out=plan.left_out, look=plan.look), rows


def _as_it_stands(board: Leaderboard, tables: Tables) -> tuple[Advice, Roles]:
    """The table's own verdict, with its correction for all the rows."""
    leader, baseline = leader_among(board, board.encodings), board.row(board.baseline)
    if not (leader and baseline) or leader is baseline:
        return Advice(board, "unplanned", leader.method if leader else None), {}
    gain, cell = compare(leader, baseline, board.primary.name), board.cells.get(leader.method)
    gain = replace(gain, verdict=cell.verdict) if gain and cell else None
    shuffled = (other for other in tables.leaderboards if _is_shuffled(other, board))
    rows = {
        "leader": leader,
        "baseline": baseline,
        "control": next(iter(controls(board)), None),
        "placebo": next(filter(None, (other.row(leader.method) for other in shuffled)), None),
    }
    if (placebo := rows["placebo"]) and placebo.records[0].spec.code != leader.records[0].spec.code:
        rows["placebo"] = None
    costs = _costs_in_kernel_tables(leader.method, board, tables.store)
    return Advice(board, "unplanned", leader.method, gain, costs=costs), rows


def _is_shuffled(other: Leaderboard, board: Leaderboard) -> bool:
    """Return whether `other` has the set-up of `board`, but with each user's gaps shuffled."""
    shuffled = replace(board.setup.settings, placebo="gaps")
    return other is not board and other.setup == replace(board.setup, settings=shuffled)


def _costs_in_kernel_tables(name: str, board: Leaderboard, store: Store) -> dict[str, float]:
    """Return an encoding's latest step times over the baseline's, as `kernels` measured them."""
    wanted = ("step", board.setup.task, name, board.baseline)
    costs = {}
    for timings in store.findings(KernelTimings):
        for row in timings.rows:
            if (row.benchmark, row.task, row.implementation, row.reference) == wanted and row.ratio:
                costs["inference" if row.passes == "forward" else "training"] = row.ratio
    return costs


def _judged(row: Row | None, reference: Row | None, metric: str, look: int) -> Comparison | None:
    """One test that was chosen beforehand, so it is corrected only for the looks before it."""
    comparison = compare(row, reference, metric) if row and reference else None
    return comparison and judge_look(comparison, look)
