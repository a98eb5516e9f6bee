"""`run --against`: new encodings in the set-ups of another folder, which is only read."""

from dataclasses import replace
from pathlib import Path

from bench.analysis.leaderboard import Leaderboard
from bench.analysis.tables import Tables
from bench.data.dataset import DATASETS
from bench.errors import InputError, UnavailableError
from bench.grouping import grouped
from bench.model.registry import ENCODINGS
from bench.plugins.loading import load_plugins
from bench.report.recipes import leaderboard_recipes
from bench.store.store import Store
from bench.terminal import say
from bench.workflow.config_file import options_from
from bench.workflow.folder import OutputFolder, require_records
from bench.workflow.options import Options
from bench.workflow.overrides import Overrides
from bench.workflow.request import Request
from bench.workflow.resolve import resolve


class Published:
    def __init__(self, path: Path, options: Options) -> None:
        require_records(path)
        if options.out.resolve().is_relative_to(path.resolve()):
            raise InputError(f"--against leaves {path} untouched. Choose an --out outside it.")
        self.path = path
        self.options = options
        load_plugins(options.plugins, options.plugin_texts)
        self.tables: Tables = OutputFolder(path, options.baseline).tables()
        self.encodings = list(options.encodings) or _users_encodings()

    def boards(self) -> list[Leaderboard]:
        """For each data set and task, the largest table that the options allow."""
        allowed = [board for board in self.tables.leaderboards if self._is_allowed(board)]
        if not allowed:
            places = sorted({f"{b.name.dataset} ({b.name.task})" for b in self.tables.leaderboards})
            raise InputError(
                f"{self.path} has no table with the baseline {self.tables.baseline} and these "
                f"--datasets, --tasks, --trials and --set values. It has {', '.join(places)}."
            )
        alike = grouped(allowed, lambda board: (board.name.dataset, board.name.task)).values()
        return [max(boards, key=_size) for boards in alike]

    def requests(self) -> dict[Leaderboard, Request]:
        """A table whose data cannot be had is passed over, unless it was asked for by name."""
        requests = {}
        for board in self.boards():
            say(f"Adopting the set-up of {board.name.title}.")
            try:
                requests[board] = resolve(self.options_for(board))
            except UnavailableError as error:
                if self.options.datasets:
                    raise
                say(f"Skipping: {error}")
        for board, request in requests.items():
            if request.tables[0].setup.with_budget(board.setup.trials) != board.setup:
                say(
                    f"Your options depart from the set-up of {board.name.title}, so your rows "
                    "get a table of their own. To join it, make an encoding's options its defaults."
                )
        if not requests:
            raise InputError(f"The data of no table in {self.path} can be had here.")
        return requests

    def _is_allowed(self, board: Leaderboard) -> bool:
        options, setup = self.options, board.setup
        overrides = Overrides.parse(options.settings)
        values = vars(setup.settings) | dict(setup.reading)
        wanted = overrides.settings | overrides.reading
        return (
            board.row(board.baseline) is not None
            and not board.name.is_outdated
            and (not options.datasets or self._source_for(board) is not None)
            and (not options.tasks or setup.task in options.tasks)
            and options.trials in (None, setup.trials)
            and all(values.get(key) == value for key, value in wanted.items())
        )

    def _source_for(self, board: Leaderboard) -> str | None:
        sources = (str(source) for _, source in self.options.datasets)
        return next((each for each in sources if Path(each).name == board.setup.data.name), None)

    def options_for(self, board: Leaderboard) -> Options:
        """The table's recipe, with the new encodings in place of its rows."""
        own = self.options
        recipes = list(leaderboard_recipes(board))
        recipe = next((r for r in recipes if board.baseline in r.options["encodings"]), recipes[0])
        adopted = options_from(recipe.options, self.path / recipe.path)
        baseline = board.row(board.baseline)
        assert baseline
        source = self._source_for(board)
        is_file = source is not None and source not in DATASETS.names() and Path(source).exists()
        encodings = self.encodings if baseline.is_rival else [board.baseline, *self.encodings]
        seeds = max(
            len(row.records) for row in board.encodings if row is baseline or baseline.is_rival
        )
        return replace(
            own,
            datasets=[(board.setup.data.name, source or "")] if is_file else adopted.datasets,
            encodings=encodings,
            rivals=own.rivals or [],
            tasks=adopted.tasks,
            profile=adopted.profile,
            seeds=own.seeds or seeds,
            trials=adopted.trials,
            device=adopted.device if own.device == "auto" else own.device,
            plugin_texts=adopted.plugin_texts,
            columns=own.columns or adopted.columns,
            query=own.query or adopted.query,
            settings={**adopted.settings, **own.settings},
            baseline=board.baseline,
            everything=False,
            expected=adopted.expected,
        )

    def copy(self, board: Leaderboard, store: Store) -> None:
        """The table's records, and the trials behind them."""
        source = self.tables.store
        searched = board.setup.before_tuning() if board.setup.trials else None
        tunings = [tuning for tuning in self.tables.tunings if tuning.setup == searched]
        for listing, request in (*(each for t in tunings for each in t.asked), *board.asked):
            runs = map(source.result, (each for row in listing.rows.values() for each in row))
            trials = (
                trial for search in listing.searches.values() for trial in source.trials(search)
            )
            own = replace(request, listings=[replace(listing, arm="")], study=None)
            store.take([*filter(None, runs), *trials, own])


def _size(board: Leaderboard) -> tuple[bool, int, int]:
    return board.setup.settings.placebo == "none", len(board.encodings), len(board.records)


def _users_encodings() -> list[str]:
    names = [n for n in ENCODINGS.names() if not ENCODINGS.origin(n).module.startswith("bench.")]
    if not names:
        raise InputError("--against needs an encoding to add. Give --encodings, or a --plugin.")
    return names
