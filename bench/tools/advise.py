"""From a screening to advice: confirm each table's validation leader, and test what it won by."""

import time
from dataclasses import dataclass, replace

from bench.defaults import CONTROL_ENCODING, CORE_ENCODINGS, DEFAULT_BASELINE
from bench.errors import InputError
from bench.plugins.deadline import SLOW, deadline
from bench.records.findings import Confirmation
from bench.records.records import Listing
from bench.records.setup import SetUp
from bench.results.advice import Advice, advice_for, leader_among, validation_leader
from bench.results.comparison import Row
from bench.results.leaderboard import Leaderboard
from bench.sweep.execute import Sweep
from bench.sweep.options import Options
from bench.sweep.plan import Run
from bench.sweep.request import Method, Request, TableRequest
from bench.tasks.rival import RIVALS
from bench.terminal import say
from bench.tools.costs import cost_ratios
from bench.tools.driver import Driver
from bench.training.environment import describe_environment
from bench.training.job import origin_tasks

CONFIRMATION_SEEDS = 3
_QUESTION = ("baseline", "seeds", "screened", "left_out")
"""The fields of a `Confirmation` that must be unchanged for its progress to be kept."""


def screening_options(options: Options) -> tuple[Options, int]:
    """`advise`'s first stage, and how many seeds are to confirm its leader."""
    seeds = CONFIRMATION_SEEDS if options.seeds is None else options.seeds
    if not isinstance(seeds, int) or seeds < 2:
        raise InputError(f"seeds is {seeds}, but a verdict needs one number, 2 or more.")
    baseline = options.baseline or DEFAULT_BASELINE
    if baseline in RIVALS.names():
        raise InputError(f"{baseline} is a rival, but advice needs an encoding as its --baseline.")
    encodings = [baseline, *(options.encodings or CORE_ENCODINGS)]
    return replace(options, encodings=encodings, seeds=1, study=None, all=False), seeds


@dataclass
class _Contest:
    """One table's way through the stages."""

    table: TableRequest
    setup: SetUp
    """With its tuning budget."""
    screened: dict[str, list[Run]]
    plan: Confirmation

    def method(self, name: str) -> Method:
        return replace(self.screened[name][0].method, seeds=tuple(self.plan.seeds))


def advise_on(screening: Sweep, driver: Driver, seeds: int) -> list[Advice]:
    """Confirm the leader of each screened table with this many fresh seeds, and return the advice.

    If the time runs out, the advice says how far each table has got.
    """
    return _Adviser(screening.request, driver, seeds).advise(screening)


class _Adviser:
    """Takes tables through the stages of `advise`.

    Each stage is planned from the stored results, so a repeated command goes on where it stopped.
    """

    def __init__(self, request: Request, driver: Driver, seeds: int) -> None:
        self.request = request
        self.driver = driver
        self.seeds = seeds
        self._contests: list[_Contest] = []

    def advise(self, screening: Sweep) -> list[Advice]:
        """The advice for each table, as far as there was time to go."""
        listings = screening.plan.finals_record.listings
        self._contests = list(filter(None, (self._contest(part, screening) for part in listings)))
        self._decide(screening)
        return [self._advice(contest) for contest in self._contests if self._board(contest)]

    def _decide(self, screening: Sweep) -> None:
        if screening.is_cut_short:
            return
        open_contests = [contest for contest in self._contests if self._choose_leader(contest)]
        if not self._confirm(open_contests):
            return
        winners = [contest for contest in open_contests if self._advice(contest).has_won]
        if self._test_winners(winners):
            for contest in open_contests:
                self._time(contest)

    def _contest(self, listing: Listing, screening: Sweep) -> _Contest | None:
        setup = listing.setup
        runs = {run.spec.run_id: run for run in screening.plan.finals}
        screened = {name: [runs[run_id] for run_id in ids] for name, ids in listing.rows.items()}
        screened = {name: row for name, row in screened.items() if not row[0].method.is_rival}
        if self.request.baseline not in screened:
            return None
        place = setup.data, setup.task
        table = next(t for t in self.request.tables if (t.setup.data, t.setup.task) == place)
        left_out = [method.name for method in table.encodings if method.name not in screened]
        first_fresh = 1 + max(run.spec.seed for row in screened.values() for run in row)
        seeds = list(range(first_fresh, first_fresh + self.seeds))
        run_ids = [run.spec.run_id for row in screened.values() for run in row]
        plan = Confirmation(
            id=f"advice-{setup.id}",
            setup=setup,
            baseline=self.request.baseline,
            seeds=seeds,
            screened=run_ids,
            left_out=left_out,
        )
        contest = _Contest(table, setup, screened, plan)
        earlier = self.driver.store.confirmation_of(setup) or plan
        is_same = all(getattr(earlier, key) == getattr(plan, key) for key in _QUESTION)
        self._revise(contest, earlier if is_same else replace(plan, looks=earlier.looks))
        return contest

    def _revise(self, contest: _Contest, plan: Confirmation) -> None:
        if "baseline" in plan.runs and plan.test not in plan.looks:
            plan = replace(plan, looks=[*plan.looks, plan.test])
        contest.plan = plan
        self.driver.store.add(replace(plan, created=time.time()))

    def _board(self, contest: _Contest) -> Leaderboard | None:
        boards = self.driver.tables().leaderboards
        return next((board for board in boards if board.setup == contest.setup), None)

    def _advice(self, contest: _Contest) -> Advice:
        board = self._board(contest)
        assert board
        return advice_for(board, self.driver.tables(), contest.plan)

    def _choose_leader(self, contest: _Contest) -> bool:
        """On validation data alone. Returns whether there is anything to confirm."""
        store, board = self.driver.store, self._board(contest)
        rows = {
            name: Row(name, [record for run in runs if (record := store.result(run.spec.run_id))])
            for name, runs in contest.screened.items()
        }
        leader = leader_among(board, list(rows.values())) if board else None
        if not (board and leader and rows[contest.plan.baseline].finished):
            return False
        if leader.method != contest.plan.leader:
            self._revise(contest, replace(contest.plan, leader=leader.method, runs={}, costs={}))
        # A rival that is ahead may be the answer, and that too needs the baseline's seeds.
        best = validation_leader([leader, *board.rivals], board.primary.lower_is_better)
        return leader.method != contest.plan.baseline or best is not leader

    def _confirm(self, contests: list[_Contest]) -> bool:
        entries = []
        for contest in contests:
            plan = contest.plan
            say(f"{contest.setup.stem}: {plan.leader} leads on validation data; confirming it.")
            roles = {plan.leader or "": "leader", plan.baseline: "baseline"}
            for name, role in roles.items():
                table = replace(contest.table, encodings=(contest.method(name),))
                entries.append((contest, role, table))
        return self._run(entries, self.request)

    def _test_winners(self, contests: list[_Contest]) -> bool:
        """The control gets the winner's budget. On shuffled gaps, the winner keeps its settings."""
        by_budget: dict[int, list[tuple[_Contest, str, TableRequest]]] = {}
        for contest in contests:
            say(
                f"{contest.setup.stem}: {contest.plan.leader} has won; "
                f"setting it against itself on shuffled gaps, and against {CONTROL_ENCODING}."
            )
            paired = replace(self.request.control, seeds=tuple(contest.plan.seeds))
            table = replace(contest.table, encodings=(paired,))
            by_budget.setdefault(contest.setup.trials, []).append((contest, "control", table))
            if contest.setup.settings.placebo == "none":
                by_budget.setdefault(0, []).append((contest, "placebo", _on_shuffled_gaps(contest)))
        return all(
            self._run(entries, replace(self.request, trials=budget, trial_limit=budget))
            for budget, entries in by_budget.items()
        )

    def _run(self, entries: list[tuple[_Contest, str, TableRequest]], request: Request) -> bool:
        """Returns whether there was time for it all."""
        if not entries:
            return True
        tables = tuple(replace(table, rivals=()) for _, _, table in entries)
        outcome = self.driver.sweep(replace(request, tables=tables))
        for (contest, role, _), table in zip(entries, outcome.request.tables, strict=True):
            # Two data sets with the same events share their runs, so a run is known by its spec.
            runs = [run.spec.run_id for run in outcome.plan.finals if _is_run_of(run, table)]
            self._revise(contest, replace(contest.plan, runs=contest.plan.runs | {role: runs}))
        return not outcome.is_cut_short

    def _time(self, contest: _Contest) -> None:
        """Time the leader beside the baseline, unless that was done with this machine's kernels."""
        plan, here = contest.plan, describe_environment(self.request.local_device)
        is_timed = bool(plan.costs) and plan.timed_on == here
        if is_timed or not plan.leader or not self._advice(contest).gain:
            return
        self.driver.wait_until_quiet()
        leader, other = (contest.screened[name][0] for name in (plan.leader, plan.baseline))
        task = origin_tasks(contest.table.data.log, contest.setup.task, leader.spec.settings)[-1]
        with deadline(SLOW, leader.method.code.files | other.method.code.files):
            costs = cost_ratios(task, leader.spec, other.spec, self.request.local_device)
        self._revise(contest, replace(plan, costs=costs, timed_on=here))


def _is_run_of(run: Run, table: TableRequest) -> bool:
    (method,), setup = table.encodings, table.setup
    found = run.spec.fingerprint, run.spec.task, run.spec.settings.placebo, run.spec.method
    return found == (setup.data.fingerprint, setup.task, setup.settings.placebo, method.name)


def _on_shuffled_gaps(contest: _Contest) -> TableRequest:
    name = contest.plan.leader or ""
    spec, setup = contest.screened[name][0].spec, contest.table.setup
    options = dict(setup.options) | {f"{name}.{key}": value for key, value in spec.options.items()}
    settings = replace(spec.settings, placebo="gaps")
    setup = replace(setup, settings=settings, options=tuple(sorted(options.items())))
    leader = replace(contest.method(name), options=spec.options)
    return replace(contest.table, setup=setup, encodings=(leader,))
