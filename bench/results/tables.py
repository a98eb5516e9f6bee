"""Every table of an output folder, as a pure function of the folder's records."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

from bench.defaults import DEFAULT_BASELINE
from bench.grouping import grouped
from bench.records.findings import Audit, Confirmation, StepCost
from bench.records.folder import OutputFolder
from bench.records.records import Listing, RequestRecord
from bench.records.setup import SetUp
from bench.records.store import Store
from bench.results.agreement import Agreement, agreements_of
from bench.results.comparison import Contribution, rows_of
from bench.results.leaderboard import Leaderboard, TableName, table_names
from bench.results.overall import Overall, overall_of
from bench.results.studies import Ablation, SearchResult, Tuning


@dataclass
class Tables:
    """The leaderboards, rankings, ablations and tuning results of a store's records.

    Each is computed at its first use and then kept, so records that are added later need a new
    `Tables`.
    """

    store: Store
    baseline: str = DEFAULT_BASELINE
    skipped: list[str] = field(default_factory=list)
    """The reasons why some data sets or tasks were left out."""
    known_boards: dict[object, Leaderboard] = field(default_factory=dict)
    """A cache of leaderboards. If an earlier `Tables` shares it, the statistics of unchanged
    leaderboards are not computed again."""

    @classmethod
    def of(cls, folder: OutputFolder) -> "Tables":
        """Return the tables of an output folder, with gains over the baseline saved there."""
        return cls(folder.store, folder.baseline, list(folder.skipped.values()))

    @cached_property
    def _contributions(self) -> list[Contribution]:
        """Each listing that has a result, with its request, in order from the oldest request.

        A listing with no result yet is left out, so that it does not supersede earlier results.
        """
        return [
            Contribution(listing, request)
            for request in self.store.requests()
            for listing in request.listings
            if self._has_results(listing)
        ]

    def _has_results(self, listing: Listing) -> bool:
        """Return whether the store has a record of any run or tuning trial of this listing."""
        run_ids = (run_id for row in listing.rows.values() for run_id in row)
        searches = listing.searches.values()
        return any(map(self.store.result, run_ids)) or any(map(self.store.trials, searches))

    @cached_property
    def names(self) -> dict[SetUp, TableName]:
        """The display name of each set-up that has a result."""
        return table_names([listing for listing, _ in self._contributions])

    @cached_property
    def _looks(self) -> dict[SetUp, int]:
        """The look at the test data that each current confirmation takes, by its table's set-up."""
        plans = self.store.findings(Confirmation)
        return {plan.setup.confirmed_on(plan.seeds): plan.look for plan in plans}

    def _leaderboard_from(self, contributions: list[Contribution]) -> Leaderboard:
        """Return the leaderboard of one set-up's listings, from the cache if nothing changed."""
        setup = contributions[-1].listing.setup
        name, look = self.names[setup], self._looks.get(setup)
        rows = rows_of((listing for listing, _ in contributions), self.store)
        # A stored record is replaced, never changed. The cached leaderboard keeps its records
        # alive, so no other record can come to have the same address.
        record_versions = [id(record) for row in rows for record in row.records]
        request_versions = [(request.id, request.requested) for _, request in contributions]
        key = (name, self.baseline, look, *record_versions, *request_versions)
        if key not in self.known_boards:
            self.known_boards[key] = Leaderboard(contributions, name, rows, self.baseline, look)
        return self.known_boards[key]

    @cached_property
    def leaderboards(self) -> list[Leaderboard]:
        """One leaderboard for each set-up that has a run, sorted by name."""
        with_rows = (
            contribution for contribution in self._contributions if contribution.listing.rows
        )
        by_setup = grouped(with_rows, _setup_of)
        boards = [self._leaderboard_from(of_setup) for of_setup in by_setup.values()]
        return sorted((board for board in boards if board.rows), key=lambda board: board.name)

    def leaderboard_of(self, setup: SetUp) -> Leaderboard | None:
        """Return the leaderboard of this set-up, or None if it has no run yet."""
        return next((board for board in self.leaderboards if board.setup == setup), None)

    def leaderboards_of(self, request: RequestRecord) -> list[Leaderboard]:
        """Return the leaderboards of the set-ups that a request asked for."""
        setups = {listing.setup for listing in request.listings}
        return [board for board in self.leaderboards if board.setup in setups]

    @cached_property
    def overall(self) -> list[Overall]:
        """One ranking over the data sets for each task."""
        return overall_of(self.leaderboards, self.store.findings(StepCost))

    @cached_property
    def ablations(self) -> list[Ablation]:
        """The results of each study on each data set and task, sorted by name.

        Requests for the same study with the same arms add to one result.
        """
        in_studies = (
            contribution for contribution in self._contributions if contribution.request.study
        )
        # Each group holds the arms that one request has for one data set and task.
        arms_by_request = grouped(in_studies, _request_data_and_task)
        by_study = grouped(arms_by_request.values(), _study_and_arms)
        ablations = [self._ablation_from(requests) for requests in by_study.values()]
        ablations.sort(key=lambda ablation: ablation.first.contributions[-1].request.requested)
        marked = _with_distinct_titles(ablations)
        return sorted(marked, key=lambda ablation: (ablation.name, ablation.first.name))

    @cached_property
    def agreements(self) -> list[Agreement]:
        """The rank correlations between the arms of the studies that compare rankings."""
        return list(agreements_of(self.ablations))

    def _ablation_from(self, arms_of_requests: list[list[Contribution]]) -> Ablation:
        """Merge the arms of several requests for one study into one leaderboard for each arm."""
        study = arms_of_requests[-1][0].request.study
        assert study
        by_arm = grouped(chain(*arms_of_requests), lambda contribution: contribution.listing.arm)
        boards = {arm: self._leaderboard_from(of_arm) for arm, of_arm in by_arm.items()}
        return Ablation(study, boards)

    def ablations_of(self, request: RequestRecord) -> list[Ablation]:
        """Return the ablations that a request has added to."""
        return [study for study in self.ablations if _is_among(request, study.first.contributions)]

    @cached_property
    def tunings(self) -> list[Tuning]:
        """The hyperparameter searches of each set-up that has any, sorted by name."""
        with_searches = (
            contribution for contribution in self._contributions if contribution.listing.searches
        )
        tunings = [
            Tuning(of_setup, self.names[setup], self._latest_searches(of_setup))
            for setup, of_setup in grouped(with_searches, _setup_of).items()
        ]
        return sorted(tunings, key=lambda tuning: tuning.name)

    def _latest_searches(self, contributions: list[Contribution]) -> dict[str, SearchResult]:
        """Return each encoding's latest search that has a trial, sorted by the encoding's name."""
        searches = {}
        for listing, _ in contributions:
            for encoding, search_id in listing.searches.items():
                if trials := self.store.trials(search_id):
                    searches[encoding] = SearchResult(trials)
        return dict(sorted(searches.items()))

    def tunings_of(self, request: RequestRecord) -> list[Tuning]:
        """Return the tuning results that a request has added to."""
        return [tuning for tuning in self.tunings if _is_among(request, tuning.contributions)]

    @cached_property
    def _audits(self) -> dict[str, Audit]:
        """The latest audit of each version of the data, by the data's fingerprint."""
        return {audit.fingerprint: audit for audit in self.store.findings(Audit)}

    def audit_of(self, setup: SetUp) -> Audit | None:
        """Return the latest audit of a set-up's data, or None if there is none."""
        return self._audits.get(setup.data.fingerprint)


def _setup_of(contribution: Contribution) -> SetUp:
    return contribution.listing.setup


def _request_data_and_task(contribution: Contribution) -> tuple[str, str, str]:
    setup = contribution.listing.setup
    return contribution.request.id, setup.data.name, setup.task


def _study_and_arms(arms: list[Contribution]) -> tuple[object, ...]:
    """Return a key that is equal for requests with the same study name, arms and set-ups."""
    study = arms[0].request.study
    assert study
    return study.name, *((arm.listing.arm, arm.listing.setup) for arm in arms)


def _with_distinct_titles(oldest_first: list[Ablation]) -> list[Ablation]:
    """Return the ablations, with a suffix on each whose title a later ablation also has."""
    latest = {ablation.title: ablation for ablation in oldest_first}
    distinct = []
    for ablation in oldest_first:
        if latest[ablation.title] is ablation:
            distinct.append(ablation)
        else:
            distinct.append(replace(ablation, mark=f"~{ablation.id[:4]}"))
    return distinct


def _is_among(request: RequestRecord, contributions: list[Contribution]) -> bool:
    """Return whether the request made any of these contributions."""
    return any(contributor.id == request.id for _, contributor in contributions)
