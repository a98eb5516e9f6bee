"""Recipes: configuration files that repeat exactly the runs of a table, from any folder."""

import shlex
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import tomli_w

from bench.defaults import DEFAULT_BASELINE
from bench.plugins.identity import syntax_of
from bench.plugins.loading import Module, copies_of
from bench.records.setup import SEARCHED, SetUp
from bench.results.comparison import Contribution, Row
from bench.results.leaderboard import Leaderboard
from bench.results.studies import Ablation, Tuning
from bench.results.tables import Tables
from bench.storage import digest, file_stem


@dataclass
class Part:
    """The rows of a table that one command can repeat, with the plug-in modules for them.

    Rows that were made by two versions of one plug-in file cannot run together. Such a table has
    several parts, and a recipe for each.
    """

    number: int
    modules: dict[str, Module]
    methods: list[str] = field(default_factory=list)

    @property
    def copies(self) -> tuple[dict[str, str], list[str]]:
        """The texts of the plug-ins by their paths beside the recipe, and the paths to load."""
        texts, plugins = copies_of(self.modules.values())
        folder = f"plugins/{digest(texts)[:8]}"
        paths = [f"{folder}/{name}" for name in plugins]
        return {f"{folder}/{name}": text for name, text in texts.items()}, paths

    def admits(self, module: Module) -> bool:
        """Return whether this part lacks a module of that name, or has one with the same code."""
        own = self.modules.get(module.name)
        return own is None or syntax_of(own.text).digest == syntax_of(module.text).digest


def parts_of(contributions: list[Contribution], methods: Collection[str]) -> list[Part]:
    """Divide the named encodings and rivals into parts whose plug-in files do not conflict.

    Each method goes with the plug-in files of the latest request for it.
    """
    parts: list[Part] = []
    placed = set()
    for listing, request in reversed(contributions):
        for method in (*listing.rows, *listing.searches):
            if method in placed or method not in methods:
                continue
            placed.add(method)
            needed_names = listing.modules.get(method, ())
            needed = [module for module in request.plugins if module.name in needed_names]
            part = next((other for other in parts if all(map(other.admits, needed))), None)
            if not part:
                part = Part(len(parts) + 1, {module.name: module for module in request.plugins})
                parts.append(part)
            part.methods.append(method)
            for module in needed:
                part.modules.setdefault(module.name, module)
    return parts


@dataclass(frozen=True)
class Recipe:
    """A TOML configuration file that repeats one part of a table, and the command that reads it."""

    title: str
    id: str
    command: str
    options: dict[str, Any]
    stem: str
    part: Part

    @property
    def path(self) -> str:
        """The path of the recipe's file within the output folder."""
        later_part = f"-part-{self.part.number}" if self.part.number > 1 else ""
        return f"recipes/{file_stem(self.stem, self.id)}{later_part}.toml"

    @property
    def command_line(self) -> str:
        return shlex.join(["python", "-m", "bench", self.command, "--config", self.path])

    @property
    def files(self) -> dict[str, str]:
        """The texts of the recipe and of its plug-ins' copies, by path in the output folder."""
        copies, plugins = self.part.copies
        title = "".join(letter if letter.isprintable() else " " for letter in self.title)
        heading = f"# {title}\n# {self.command_line} --out NEW\n\n"
        options = self.options
        if plugins:
            options = {"plugins": plugins} | options
        text = heading + tomli_w.dumps(options, multiline_strings=True)
        return {self.path: text} | {f"recipes/{name}": copy for name, copy in copies.items()}


def recipes(tables: Tables) -> Iterator[Recipe]:
    """Yield the recipes of all leaderboards, ablations and hyperparameter searches.

    A search gets no recipe of its own if a tuned leaderboard's recipe already repeats it.
    """
    for board in tables.leaderboards:
        yield from leaderboard_recipes(board)
    for ablation in tables.ablations:
        yield from _ablation_recipes(ablation)
    tuned_by_a_run_recipe = {
        board.setup.before_tuning() for board in tables.leaderboards if board.setup.trials
    }
    for tuning in tables.tunings:
        if tuning.setup not in tuned_by_a_run_recipe:
            yield from _tuning_recipes(tuning)


def leaderboard_recipes(board: Leaderboard) -> Iterator[Recipe]:
    """Yield the `run` recipe of a leaderboard, or several if its plug-ins cannot run together."""
    setup = board.setup
    for part, rows in _row_parts(board):
        options = {
            **_data_options(board.contributions),
            **_row_options(rows, board.baseline),
            "trials": setup.trials,
            "set": _set_option(setup, is_searched=setup.trials > 0),
        }
        yield Recipe(board.name.title, setup.id, "run", options, setup.stem, part)


def _tuning_recipes(tuning: Tuning) -> Iterator[Recipe]:
    """Yield the `tune` recipes that repeat the hyperparameter searches of one set-up."""
    setup = tuning.setup
    trials = max(len(search.trials) for search in tuning.searches.values())
    for part in parts_of(tuning.contributions, tuning.searches):
        options = {
            **_data_options(tuning.contributions),
            "encodings": part.methods,
            "trials": trials,
            "set": _set_option(setup, is_searched=True),
        }
        yield Recipe(tuning.title, setup.id, "tune", options, f"tuning {setup.stem}", part)


def _ablation_recipes(ablation: Ablation) -> Iterator[Recipe]:
    """Yield the `ablate` recipes that repeat one study with all its arms."""
    first = ablation.first
    shared, changes_by_arm = _shared_and_changed_settings(ablation)
    study = {key: value for key, value in asdict(ablation.study).items() if value}
    stem = f"study {ablation.study.name} {first.setup.stem}"
    for part, rows in _row_parts(first):
        options = {
            **_data_options(first.contributions),
            **_row_options(rows, first.baseline),
            "set": shared,
            "study": study | {"arms": changes_by_arm},
        }
        yield Recipe(ablation.title, ablation.id, "ablate", options, stem, part)


def _shared_and_changed_settings(
    ablation: Ablation,
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Return the settings that all arms of a study share, and each arm's other settings."""
    by_arm = {
        arm: _set_option(board.setup, is_searched=False) for arm, board in ablation.arms.items()
    }
    shared = {
        key: value
        for key, value in by_arm[ablation.first_arm].items()
        if all(settings.get(key) == value for settings in by_arm.values())
    }
    changes_by_arm = {}
    for arm, settings in by_arm.items():
        changes_by_arm[arm] = {key: value for key, value in settings.items() if key not in shared}
    return shared, changes_by_arm


def _row_parts(board: Leaderboard) -> Iterator[tuple[Part, list[Row]]]:
    """Yield each part of a leaderboard with its rows.

    A part with only rivals is left out, so a table has no recipe until an encoding has a result.
    """
    for part in parts_of(board.contributions, [row.method for row in board.rows]):
        rows = [row for row in board.rows if row.method in part.methods]
        if not all(row.is_rival for row in rows):
            yield part, rows


def _data_options(contributions: list[Contribution]) -> dict[str, Any]:
    """Return the options of a recipe that give the data, the task and the profile.

    They include the data's fingerprint, so that other events or columns cannot pass for these.
    """
    listings = [listing for listing, _ in contributions]
    with_location = [listing for listing in listings if listing.source.location]
    latest = with_location[-1] if with_location else listings[-1]
    setup, source = latest.setup, latest.source
    options: dict[str, Any] = {}
    if source.location:
        options["datasets"] = {setup.data.name: source.location}
    if source.columns:
        options["columns"] = source.columns
    if source.query:
        options["query"] = source.query
    options["fingerprint"] = setup.data.fingerprint
    options["tasks"] = [setup.task]
    options["profile"] = setup.profile
    return options


def _row_options(rows: list[Row], baseline: str) -> dict[str, Any]:
    """Return the options of a recipe that give these rows' methods, seeds, device and code."""
    rows = sorted(rows, key=lambda row: row.method)
    encodings = [row for row in rows if not row.is_rival]
    seeds = {row.method: _seeds_option(row) for row in encodings}
    first, *others = seeds.values()
    is_one_count = isinstance(first, int) and all(count == first for count in others)
    options: dict[str, Any] = {
        "encodings": list(seeds),
        "rivals": [row.method for row in rows if row.is_rival],
        "seeds": first if is_one_count else seeds,
        "device": encodings[0].records[0].spec.device,
        "code": {row.method: row.records[0].spec.code for row in encodings},
    }
    if baseline != DEFAULT_BASELINE and any(row.method == baseline for row in rows):
        options["baseline"] = baseline
    return options


def _seeds_option(row: Row) -> int | list[int]:
    """Return the number of a row's seeds if they start at 0, and otherwise the list of them.

    The seeds of a confirmation by `advise` do not start at 0.
    """
    seeds = [record.spec.seed for record in row.records]
    return seeds[-1] + 1 if seeds[0] == 0 else seeds


def _set_option(setup: SetUp, is_searched: bool) -> dict[str, Any]:
    """Return the settings of a set-up, as a recipe's `set` table.

    Every setting is written, because a later release's profile may have other values. A setting
    that is written is fixed in tuning, so the searched ones are left out if `is_searched`.
    """
    searched = set(SEARCHED) - set(setup.fixed) if is_searched else ()
    settings = {key: value for key, value in vars(setup.settings).items() if key not in searched}
    return settings | dict((*setup.retired, *setup.reading, *setup.options))
