"""Plan: the runs still to do, as a pure function of a request and the stored results."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from bench.defaults import CORE_ENCODINGS
from bench.grouping import grouped
from bench.records.records import Listing, RequestRecord, best_trial, parameters_of
from bench.records.setup import RunSpec, SetUp
from bench.records.store import Store
from bench.sweep.request import Method, Request, TableRequest
from bench.sweep.tuning import Search, with_parameters


@dataclass(frozen=True)
class Run:
    table: TableRequest
    method: Method
    spec: RunSpec

    @property
    def title(self) -> str:
        return _title(self.table, self.spec.title)

    @property
    def work(self) -> int:
        """The training events, as a measure of its time."""
        return 0 if self.method.is_rival else self.table.split.size("train")


@dataclass(frozen=True)
class PlannedSearch:
    untuned: Run
    search: Search
    numbers_left: list[int]

    @property
    def titles(self) -> list[str]:
        table, name = self.untuned.table, self.untuned.method.name
        return [_title(table, f"{name} trial {number}") for number in self.numbers_left]


@dataclass(frozen=True)
class Plan:
    """The final runs depend on the trials, so it is made again once those have ended."""

    searches: list[PlannedSearch]
    finals: list[Run]
    """Every one that the request stands for, each once."""
    finals_left: list[Run]
    tuning_record: RequestRecord
    finals_record: RequestRecord
    notices: list[str]

    @property
    def runs_left(self) -> list[Run]:
        """Each trial that is left stands here as its search's untuned run."""
        trials = [search.untuned for search in self.searches for _ in search.numbers_left]
        return [*trials, *self.finals_left]

    @property
    def trainings_left(self) -> list[Run]:
        return [run for run in self.runs_left if not run.method.is_rival]


def adapted(request: Request, store: Store) -> Request:
    """The request, with the names under which this folder knows its data."""
    versions, tables = store.data_versions(), []
    for table in request.tables:
        versions.append(table.setup.data.named_apart(versions))
        tables.append(replace(table, setup=replace(table.setup, data=versions[-1])))
    return replace(request, tables=tuple(tables))


def plan(request: Request, store: Store, after_tuning: bool = False) -> Plan:
    """`after_tuning`, a trial that has failed is over, and the final runs wait for nothing."""
    searches = [_planned_search(request, store, *entry) for entry in _entries(request)]
    listed: list[tuple[SetUp, Run]] = []
    unsure: set[str] = set()  # the runs whose settings a trial may still change
    for planned in searches if request.has_finals else ():
        setup, runs = _final_runs(request, store, planned)
        listed += [(setup, run) for run in runs]
        if planned.numbers_left and not after_tuning:
            unsure |= {run.spec.run_id for run in runs}
    listed = _rival_runs(request, listed) + listed

    by_id = grouped((run for _, run in listed), lambda run: run.spec.run_id)
    finals = [equal_runs[0] for equal_runs in by_id.values()]
    left = [run for run in finals if run.spec.run_id in unsure or not store.settled(run.spec)]
    if after_tuning:
        searches = [replace(planned, numbers_left=[]) for planned in searches]
    record = RequestRecord([], request.study, list(request.plugins), requested=0)
    return Plan(
        searches=searches if request.trials else [],
        finals=finals,
        finals_left=left,
        tuning_record=replace(record, listings=_search_listings(searches), id=""),
        finals_record=replace(record, listings=_row_listings(request, listed), id=""),
        notices=list(_notices(request, store, listed)),
    )


def _title(table: TableRequest, run: str) -> str:
    arm = f", {table.arm}" if table.arm else ""
    return f"{table.setup.data.name} {table.setup.task} {run}{arm}"


def _entries(request: Request) -> list[tuple[TableRequest, Method]]:
    """The core encodings everywhere, and only then the rest."""
    entries = [(table, method) for table in request.tables for method in table.encodings]
    return sorted(entries, key=lambda entry: entry[1].name not in CORE_ENCODINGS)


def _run(request: Request, table: TableRequest, method: Method) -> Run:
    """Untuned, at seed 0."""
    setup = table.setup
    spec = RunSpec(
        fingerprint=setup.data.fingerprint,
        task=setup.task,
        method=method.name,
        code=method.code.identity,
        is_rival=method.is_rival,
        settings=setup.settings.without_the_model(),
        metrics_code=setup.metrics_code,
    )
    if not method.is_rival:
        spec = replace(
            spec,
            settings=setup.settings,
            options=dict(method.options),
            backbone_code=setup.backbone_code,
            device=request.device_kind,
        )
    return Run(table, method, spec)


def _planned_search(
    request: Request, store: Store, table: TableRequest, method: Method
) -> PlannedSearch:
    untuned = _run(request, table, method)
    search = Search(untuned.spec, table.setup.fixed)
    trials = store.trials(search.id)
    left = [n for n in range(request.trials) if n >= len(trials) or not trials[n].is_settled]
    return PlannedSearch(untuned, search, left)


def _final_runs(request: Request, store: Store, planned: PlannedSearch) -> tuple[SetUp, list[Run]]:
    """An encoding's seeds with its winning trial's parameters, in the set-up of its own budget."""
    untuned = planned.untuned
    trials = store.trials(planned.search.id)[: request.trial_limit]
    budget = max(len(trials), request.trials)
    setup = untuned.table.setup.with_budget(budget)
    spec = with_parameters(untuned.spec, parameters_of(best_trial(trials)))
    seeds = untuned.method.seeds
    return setup, [replace(untuned, spec=replace(spec, seed=seed)) for seed in seeds]


def _rival_runs(request: Request, listed: list[tuple[SetUp, Run]]) -> list[tuple[SetUp, Run]]:
    """Each set-up that has an encoding gets the rivals too."""
    runs = []
    for setup, table in dict.fromkeys((setup, run.table) for setup, run in listed):
        runs += [(setup, _run(request, table, rival)) for rival in table.rivals]
    return runs


def _search_listings(searches: list[PlannedSearch]) -> list[Listing]:
    listings = []
    for table, of_table in grouped(searches, lambda planned: planned.untuned.table).items():
        ids = {planned.untuned.method.name: planned.search.id for planned in of_table}
        modules = _modules(planned.untuned.method for planned in of_table)
        listings.append(Listing(table.setup, table.source, searches=ids, modules=modules))
    return listings


def _row_listings(request: Request, listed: list[tuple[SetUp, Run]]) -> list[Listing]:
    listings = []
    in_order = sorted(listed, key=lambda pair: request.tables.index(pair[1].table))
    for (setup, table), pairs in grouped(in_order, lambda pair: (pair[0], pair[1].table)).items():
        by_method = grouped((run for _, run in pairs), lambda run: run.method.name)
        rows = {name: [run.spec.run_id for run in runs] for name, runs in by_method.items()}
        rivals = tuple(rival.name for rival in table.rivals)
        modules = _modules(runs[0].method for runs in by_method.values())
        listings.append(Listing(setup, table.source, rows, rivals, arm=table.arm, modules=modules))
    return listings


def _modules(methods: Iterable[Method]) -> dict[str, list[str]]:
    plugins = {method.name: method.code.users_modules for method in methods}
    return {name: [module.name for module in used] for name, used in plugins.items() if used}


def _notices(request: Request, store: Store, listed: list[tuple[SetUp, Run]]) -> Iterator[str]:
    """Of tuning budgets that their user may not expect."""
    if request.trial_limit == 0:
        return
    for table, pairs in grouped(listed, lambda pair: pair[1].table).items():
        budgets = sorted({setup.trials for setup, _ in pairs})
        if len(budgets) > 1:
            yield (
                f"{_title(table, 'has encodings with')} {' and '.join(map(str, budgets))} trials, "
                f"and so a table for each. --trials {budgets[-1]} would bring them into one."
            )
    searched = {
        (listing.setup.data, listing.setup.task, name): listing.setup
        for earlier in store.requests()
        for listing in earlier.listings
        for name in listing.searches
    }
    for setup, run in listed:
        if setup.trials or run.method.is_rival or run.spec.seed:
            continue
        title = _title(run.table, run.method.name)
        if other := searched.get((setup.data, setup.task, run.method.name)):
            yield (
                f"{title} runs untuned: its trials here (set-up {other.name}) had other settings, "
                "code or protocol. Run `tune` with this command's options."
            )
