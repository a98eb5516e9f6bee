"""Query: every table of an output folder, as a pure function of its records."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from bench.defaults import DEFAULT_BASELINE
from bench.grouping import grouped
from bench.records.records import Listing, RequestRecord
from bench.records.setup import SetUp
from bench.records.store import Store
from bench.results.ablation import Ablation
from bench.results.leaderboard import Leaderboard
from bench.results.naming import TableName, table_names
from bench.results.rows import Asked, rows_of
from bench.results.tuning import SearchResult, Tuning


@dataclass
class Tables:
    store: Store
    baseline: str = DEFAULT_BASELINE
    skipped: list[str] = field(default_factory=list)
    """Why some data sets or tasks were left out."""
    known_boards: dict[object, Leaderboard] = field(default_factory=dict)
    """Shared with an earlier `Tables`, it spares the statistics of what has not changed."""

    @cached_property
    def _asked(self) -> list[Asked]:
        """Oldest first. A request that has nothing to show yet supersedes nothing."""
        requests = self.store.requests()
        asked = (Asked(listing, request) for request in requests for listing in request.listings)
        return [each for each in asked if self._has_results(each.listing)]

    def _has_results(self, listing: Listing) -> bool:
        run_ids = (run_id for row in listing.rows.values() for run_id in row)
        searches = listing.searches.values()
        return any(map(self.store.result, run_ids)) or any(map(self.store.trials, searches))

    @cached_property
    def names(self) -> dict[SetUp, TableName]:
        return table_names([each.listing for each in self._asked])

    def _board(self, asked: list[Asked]) -> Leaderboard:
        name = self.names[asked[-1].listing.setup]
        rows = rows_of((each.listing for each in asked), self.store)
        records = [(record.id, record.created) for row in rows for record in row.records]
        requests = [(each.request.id, each.request.requested) for each in asked]
        key = (name, self.baseline, *records, *requests)
        if key not in self.known_boards:
            self.known_boards[key] = Leaderboard(asked, name, rows, self.baseline)
        return self.known_boards[key]

    @cached_property
    def leaderboards(self) -> list[Leaderboard]:
        with_rows = (each for each in self._asked if each.listing.rows)
        by_setup = grouped(with_rows, lambda each: each.listing.setup)
        boards = (board for board in map(self._board, by_setup.values()) if board.rows)
        return sorted(boards, key=lambda board: _order(board.name))

    def leaderboards_of(self, request: RequestRecord) -> list[Leaderboard]:
        setups = {listing.setup for listing in request.listings}
        return [board for board in self.leaderboards if board.setup in setups]

    @cached_property
    def ablations(self) -> list[Ablation]:
        """Requests for one study with the same arms add to one table."""
        in_studies = (each for each in self._asked if each.request.study)
        by_request = grouped(in_studies, _request_and_place)
        ablations = []
        for requests in grouped(by_request.values(), _study_and_arms).values():
            study = requests[-1][0].request.study
            assert study
            by_arm = grouped((each for arms in requests for each in arms), _arm)
            boards = {arm: self._board(asked) for arm, asked in by_arm.items()}
            ablations.append(Ablation(study, boards))
        ablations.sort(key=lambda ablation: ablation.first.asked[-1].request.requested)
        latest = {ablation.title: ablation for ablation in ablations}
        marked = (
            each if latest[each.title] is each else replace(each, mark=f"~{each.id[:4]}")
            for each in ablations
        )
        return sorted(marked, key=lambda ablation: (ablation.name, _order(ablation.first.name)))

    def ablations_of(self, request: RequestRecord) -> list[Ablation]:
        return [each for each in self.ablations if _is_among(request, each.first.asked)]

    @cached_property
    def tunings(self) -> list[Tuning]:
        tunings = []
        with_searches = (each for each in self._asked if each.listing.searches)
        for setup, asked in grouped(with_searches, lambda each: each.listing.setup).items():
            searches = {}
            for each in asked:
                for encoding, search in each.listing.searches.items():
                    if trials := self.store.trials(search):
                        searches[encoding] = SearchResult(trials)
            tunings.append(Tuning(asked, self.names[setup], dict(sorted(searches.items()))))
        return sorted(tunings, key=lambda tuning: _order(tuning.name))

    def tunings_of(self, request: RequestRecord) -> list[Tuning]:
        return [tuning for tuning in self.tunings if _is_among(request, tuning.asked)]

    @cached_property
    def _audits(self) -> dict[str, dict[str, Any]]:
        findings = self.store.findings("audit")
        return {finding.content["fingerprint"]: finding.content for finding in findings}

    def audit_of(self, setup: SetUp) -> dict[str, Any] | None:
        return self._audits.get(setup.data.fingerprint)


def _order(name: TableName) -> tuple[str, str, str]:
    return name.dataset, name.task, name.setup


def _arm(asked: Asked) -> str:
    return asked.listing.arm


def _request_and_place(asked: Asked) -> tuple[str, str, str]:
    setup = asked.listing.setup
    return asked.request.id, setup.data.name, setup.task


def _study_and_arms(arms: list[Asked]) -> tuple[object, ...]:
    study = arms[0].request.study
    assert study
    return study.name, *((each.listing.arm, each.listing.setup) for each in arms)


def _is_among(request: RequestRecord, asked: list[Asked]) -> bool:
    return any(each.request.id == request.id for each in asked)
