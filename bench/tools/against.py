"""`run --against`: running new rows in the set-ups of another folder, which is only read.

Nothing that the folder holds is run: neither its plug-ins nor its queries.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.data.dataset import DATASETS
from bench.errors import InputError, UnavailableError
from bench.grouping import grouped
from bench.plugins.encodings import ENCODINGS
from bench.plugins.loading import file_of
from bench.plugins.registry import Registry
from bench.records.findings import StepCost
from bench.records.folder import OutputFolder, require_records
from bench.records.records import Listing, RunRecord
from bench.records.setup import PROTOCOL_VERSION
from bench.records.store import Store
from bench.results.comparison import Contribution
from bench.results.leaderboard import Leaderboard, main_table
from bench.results.overall import listed_logs
from bench.results.tables import Tables
from bench.sweep.options import Options, parsed_options
from bench.sweep.request import Request, load_code
from bench.sweep.resolve import resolve
from bench.tasks.rival import RIVALS
from bench.terminal import say
from bench.views.recipes import leaderboard_recipes


class Published:
    """A folder of published results, and the user's encodings and rivals to add to its tables.

    The folder is only read.
    """

    def __init__(self, path: Path, options: Options) -> None:
        require_records(path)
        if options.out.resolve().is_relative_to(path.resolve()):
            raise InputError(f"--against leaves {path} untouched. Choose an --out outside it.")
        load_code(options)
        self.path = path
        self.options = options
        self.encodings = list(options.encodings) or _users_own_names(ENCODINGS, options)
        self.rivals = (
            _users_own_names(RIVALS, options) if options.rivals is None else options.rivals
        )
        if not self.encodings and not self.rivals:
            raise InputError("No encoding of yours is named. Give --encodings, or a --plugin.")
        self.tables = Tables.of(OutputFolder(path, options.baseline))
        self._adopted: list[Leaderboard] = []

    def requests(self) -> list[Request]:
        """Return a request that runs the new rows in the set-up of each chosen table.

        A table that cannot be repeated here is skipped with a notice. It is an error if the user
        named its data, or if no table is left.
        """
        requests = []
        for board in self._boards_to_adopt():
            say(f"Adopting the set-up of {board.name.title}.")
            try:
                request = self.request_for(board)
            except UnavailableError as error:
                if self.options.datasets:
                    raise
                say(f"Skipping: {error}")
                continue
            if request.tables[0].setup.with_budget(board.setup.trials) != board.setup:
                say(
                    f"Your options depart from the set-up of {board.name.title}, so your rows "
                    "get a table of their own. To join it, make an encoding's options its defaults."
                )
            requests.append(request)
            self._adopted.append(board)
        if not requests:
            raise InputError(f"No table in {self.path} can be repeated here; see above for why.")
        return requests

    def copy_into(self, store: Store) -> None:
        """Copy the records of the tables that `requests` chose into the store.

        Their tuning trials and all step costs are copied too.
        """
        source = self.tables.store
        store.take(source.findings(StepCost))
        for board in self._adopted:
            for listing, request in [*self._tuning_behind(board), *board.contributions]:
                results = _results_of(listing, source)
                # The copy of the request lists only this table, and belongs to no study.
                alone = replace(request, listings=[replace(listing, arm="")], study=None, id="")
                store.take([*results, alone])

    def _tuning_behind(self, board: Leaderboard) -> list[Contribution]:
        """Return the listings of the searches that tuned a table, each with its request."""
        if not board.setup.trials:
            return []
        untuned = board.setup.before_tuning()
        tunings = [tuning for tuning in self.tables.tunings if tuning.setup == untuned]
        return [contribution for tuning in tunings for contribution in tuning.contributions]

    def _boards_to_adopt(self) -> list[Leaderboard]:
        """Return the largest table that the options allow, for each data set and task.

        Raise `InputError` if they allow no table of the current protocol.
        """
        every = self.tables.leaderboards
        allowed = list(filter(self._is_allowed, every))
        protocols = {board.setup.protocol for board in allowed or every}
        if protocols and PROTOCOL_VERSION not in protocols:
            raise InputError(
                f"Those tables of {self.path} are of protocol {max(protocols)}, and new runs are "
                f"of {PROTOCOL_VERSION}, so they cannot be compared. Run the baseline beside your "
                "encoding, with --encodings and without --against."
            )
        if not allowed:
            places = sorted({f"{board.name.dataset} ({board.name.task})" for board in every})
            raise InputError(
                f"{self.path} has no table with the baseline {self.tables.baseline} and these "
                f"--datasets, --tasks, --profile, --trials and --set values. "
                f"It has {', '.join(places)}."
            )
        current = [board for board in allowed if board.setup.is_current]
        chosen = list(filter(self._is_listed_by_profile, current)) or current
        alike = grouped(chosen, lambda board: (board.name.dataset, board.name.task)).values()
        return [main_table(boards) for boards in alike]

    def _is_listed_by_profile(self, board: Leaderboard) -> bool:
        """Return whether the user chose the tables by a profile alone, which lists this one.

        A folder may have further logs with that profile's settings. An entry does not need them.
        """
        options = self.options
        if options.datasets or "profile" not in options.given:
            return False
        return board.setup.data.name in listed_logs(board.setup)

    def _is_allowed(self, board: Leaderboard) -> bool:
        """Return whether a table has the baseline and up-to-date data, and matches the options."""
        options = self.options
        setup = board.setup
        overrides = options.overrides
        values = vars(setup.settings) | dict(setup.reading)
        wanted = overrides.settings | overrides.reading
        return (
            board.row(board.baseline) is not None
            and not board.name.is_outdated
            and not setup.confirmation_seeds
            and (not options.datasets or self._source_for(board) is not None)
            and (not options.tasks or setup.task in options.tasks)
            and ("profile" not in options.given or options.profile == setup.profile)
            and options.trials in (None, setup.trials)
            and all(values.get(key) == value for key, value in wanted.items())
        )

    def _source_for(self, board: Leaderboard) -> str | None:
        """Return the entry of `--datasets` that has the name of this table's data, or None."""
        sources = (str(source) for _, source in self.options.datasets)
        return next((path for path in sources if Path(path).name == board.setup.data.name), None)

    def request_for(self, board: Leaderboard) -> Request:
        """Return the request that runs the new rows in one published table's set-up.

        Raise `UnavailableError` if the table needs a query or plug-ins that the user has not
        passed.
        """
        recipes = list(leaderboard_recipes(board))
        with_baseline = (part for part in recipes if board.baseline in part.options["encodings"])
        recipe = next(with_baseline, recipes[0])
        if "query" in recipe.options and not self.options.query:
            raise UnavailableError(
                f"{board.name.title} was read through a query, which is not run unasked. "
                f"Read it in {self.path / recipe.path}, and give it as --query."
            )
        try:
            return resolve(self._options_for(board, parsed_options(recipe.options)))
        except InputError as error:
            _, plugins = recipe.part.copies
            if not plugins:
                raise
            files = " and ".join(str(self.path / "recipes" / name) for name in plugins)
            raise UnavailableError(
                f"{error} {board.name.title} was made with plug-ins, which are not run unasked. "
                f"Read {files}, and pass what you trust with --plugin."
            ) from error

    def _options_for(self, board: Leaderboard, recipe: Options) -> Options:
        """Return the options of a table's recipe, with the new rows in place of the table's own."""
        given = self.options
        baseline = board.row(board.baseline)
        assert baseline
        source = self._source_for(board)
        is_file = source is not None and source not in DATASETS.names() and Path(source).exists()
        paired = board.encodings if baseline.is_rival else [baseline]
        encodings = self.encodings if baseline.is_rival else [board.baseline, *self.encodings]
        return replace(
            given,
            datasets=[(board.setup.data.name, source)] if is_file else recipe.datasets,
            encodings=encodings or recipe.encodings[:1],
            rivals=self.rivals,
            tasks=recipe.tasks,
            profile=recipe.profile,
            seeds=given.seeds or max(len(row.records) for row in paired),
            trials=recipe.trials,
            device=recipe.device if given.device == "auto" else given.device,
            columns=given.columns or recipe.columns,
            settings=recipe.settings | given.settings,
            baseline=board.baseline,
            all=False,
            fingerprint=recipe.fingerprint,
            code=recipe.code,
            given=frozenset(),
        )


def _results_of(listing: Listing, store: Store) -> list[RunRecord]:
    """Return the stored records of a listing's final runs, and then those of its trials."""
    results = []
    for run_ids in listing.rows.values():
        for run_id in run_ids:
            if record := store.result(run_id):
                results.append(record)
    for search in listing.searches.values():
        results += store.trials(search)
    return results


def _users_own_names(registry: Registry[Any], options: Options) -> list[str]:
    """Return the registered names that are not built in, or whose file is given as a plug-in."""
    given = {str(path.resolve()) for path in options.plugins}
    modules = {name: registry.origin(name).module for name in registry.names()}
    return [
        name
        for name, module in modules.items()
        if not module.startswith("bench.") or file_of(module) in given
    ]
