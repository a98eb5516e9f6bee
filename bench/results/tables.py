"""Query: every table of an output folder, as a pure function of its records."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from operator import attrgetter

from bench.defaults import DEFAULT_BASELINE
from bench.grouping import grouped
from bench.records.findings import Audit, StepCost
from bench.records.folder import OutputFolder
from bench.records.records import Listing, RequestRecord
from bench.records.setup import SetUp
from bench.records.store import Store
from bench.results.comparison import Contribution, rows_of
from bench.results.leaderboard import Leaderboard, TableName, table_names
from bench.results.overall import Overall, overall_of
from bench.results.studies import Ablation, SearchResult, Tuning

_PLACE = "listing.setup.data.name", "listing.setup.task"


@dataclass
class Tables:
    store: Store
    baseline: str = DEFAULT_BASELINE
    skipped: list[str] = field(default_factory=list)
    """Why some data sets or tasks were left out."""
    known_boards: dict[object, Leaderboard] = field(default_factory=dict)
    """Shared with an earlier `Tables`, it spares the statistics of what has not changed."""

    @classmethod
    def of(cls, folder: OutputFolder) -> "Tables":
        """Return the tables of an output folder, against its own baseline."""
        return cls(folder.store, folder.baseline, list(folder.skipped.values()))

    @cached_property
    def _contributions(self) -> list[Contribution]:
        """Oldest first. A request that has nothing to show yet supersedes nothing."""
        requests = self.store.requests()
        contributions = (
            Contribution(listing, request) for request in requests for listing in request.listings
        )
        return [entry for entry in contributions if self._has_results(entry.listing)]

    def _has_results(self, listing: Listing) -> bool:
        run_ids = (run_id for row in listing.rows.values() for run_id in row)
        searches = listing.searches.values()
        return any(map(self.store.result, run_ids)) or any(map(self.store.trials, searches))

    @cached_property
    def names(self) -> dict[SetUp, TableName]:
        return table_names([entry.listing for entry in self._contributions])

    def _board(self, contributions: list[Contribution]) -> Leaderboard:
        name = self.names[contributions[-1].listing.setup]
        rows = rows_of((entry.listing for entry in contributions), self.store)
        records = [(record.id, record.created) for row in rows for record in row.records]
        requests = [(entry.request.id, entry.request.requested) for entry in contributions]
        key = (name, self.baseline, *records, *requests)
        if key not in self.known_boards:
            self.known_boards[key] = Leaderboard(contributions, name, rows, self.baseline)
        return self.known_boards[key]

    @cached_property
    def leaderboards(self) -> list[Leaderboard]:
        with_rows = (entry for entry in self._contributions if entry.listing.rows)
        by_setup = grouped(with_rows, lambda entry: entry.listing.setup)
        boards = (board for board in map(self._board, by_setup.values()) if board.rows)
        return sorted(boards, key=lambda board: board.name)

    def leaderboards_of(self, request: RequestRecord) -> list[Leaderboard]:
        setups = {listing.setup for listing in request.listings}
        return [board for board in self.leaderboards if board.setup in setups]

    @cached_property
    def overall(self) -> list[Overall]:
        return overall_of(self.leaderboards, self.store.findings(StepCost))

    @cached_property
    def ablations(self) -> list[Ablation]:
        """Requests for one study with the same arms add to one table."""
        in_studies = (entry for entry in self._contributions if entry.request.study)
        by_request = grouped(in_studies, attrgetter("request.id", *_PLACE))
        ablations = []
        for requests in grouped(by_request.values(), _study_and_arms).values():
            study = requests[-1][0].request.study
            assert study
            by_arm = grouped(chain(*requests), lambda entry: entry.listing.arm)
            boards = {arm: self._board(contributions) for arm, contributions in by_arm.items()}
            ablations.append(Ablation(study, boards))
        ablations.sort(key=lambda ablation: ablation.first.contributions[-1].request.requested)
        latest = {ablation.title: ablation for ablation in ablations}
        marked = (a if latest[a.title] is a else replace(a, mark=f"~{a.id[:4]}") for a in ablations)
        return sorted(marked, key=lambda ablation: (ablation.name, ablation.first.name))

    def ablations_of(self, request: RequestRecord) -> list[Ablation]:
        return [study for study in self.ablations if _is_among(request, study.first.contributions)]

    @cached_property
    def tunings(self) -> list[Tuning]:
        tunings = []
        with_searches = (entry for entry in self._contributions if entry.listing.searches)
        for setup, contributions in grouped(
            with_searches, lambda entry: entry.listing.setup
        ).items():
            searches = {}
            for entry in contributions:
                for encoding, search in entry.listing.searches.items():
                    if trials := self.store.trials(search):
                        searches[encoding] = SearchResult(trials)
            tunings.append(Tuning(contributions, self.names[setup], dict(sorted(searches.items()))))
        return sorted(tunings, key=lambda tuning: tuning.name)

    def tunings_of(self, request: RequestRecord) -> list[Tuning]:
        return [tuning for tuning in self.tunings if _is_among(request, tuning.contributions)]

    @cached_property
    def _audits(self) -> dict[str, Audit]:
        return {audit.fingerprint: audit for audit in self.store.findings(Audit)}

    def audit_of(self, setup: SetUp) -> Audit | None:
        """Return the latest audit of a set-up's data, or None if there is none."""
        return self._audits.get(setup.data.fingerprint)


def _study_and_arms(arms: list[Contribution]) -> tuple[object, ...]:
    study = arms[0].request.study
    assert study
    return study.name, *((arm.listing.arm, arm.listing.setup) for arm in arms)


def _is_among(request: RequestRecord, contributions: list[Contribution]) -> bool:
    return any(entry.request.id == request.id for entry in contributions)
