"""A table's recipe: a configuration file that asks for its very runs, from any working folder."""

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
    """Rows that two versions of one file have made cannot run together, so a recipe has parts."""

    number: int
    modules: dict[str, Module]
    methods: list[str] = field(default_factory=list)

    @property
    def copies(self) -> tuple[dict[str, str], list[str]]:
        """Its plug-ins' texts by their paths beside the recipe, and the paths to load."""
        texts, plugins = copies_of(self.modules.values())
        folder = f"plugins/{digest(texts)[:8]}"
        paths = [f"{folder}/{name}" for name in plugins]
        return {f"{folder}/{name}": text for name, text in texts.items()}, paths

    def admits(self, module: Module) -> bool:
        held = self.modules.get(module.name)
        return held is None or syntax_of(held.text).digest == syntax_of(module.text).digest


def parts_of(contributions: list[Contribution], methods: Collection[str]) -> list[Part]:
    """Each row goes with the texts of the latest request for it."""
    parts: list[Part] = []
    placed = set()
    for listing, request in reversed(contributions):
        for method in (*listing.rows, *listing.searches):
            if method in placed or method not in methods:
                continue
            placed.add(method)
            needed = [m for m in request.plugins if m.name in listing.modules.get(method, ())]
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
    title: str
    id: str
    command: str
    options: dict[str, Any]
    stem: str
    part: Part

    @property
    def path(self) -> str:
        """Within the output folder."""
        later_part = f"-part-{self.part.number}" if self.part.number > 1 else ""
        return f"recipes/{file_stem(self.stem, self.id)}{later_part}.toml"

    @property
    def command_line(self) -> str:
        return shlex.join(["python", "-m", "bench", self.command, "--config", self.path])

    @property
    def files(self) -> dict[str, str]:
        """The recipe and the copies of its plug-ins, by their paths within the output folder."""
        copies, plugins = self.part.copies
        title = "".join(letter if letter.isprintable() else " " for letter in self.title)
        heading = f"# {title}\n# {self.command_line} --out NEW\n\n"
        options = ({"plugins": plugins} if plugins else {}) | self.options
        text = heading + tomli_w.dumps(options, multiline_strings=True)
        return {self.path: text} | {f"recipes/{name}": copy for name, copy in copies.items()}


def recipes(tables: Tables) -> Iterator[Recipe]:
    for board in tables.leaderboards:
        yield from leaderboard_recipes(board)
    for ablation in tables.ablations:
        yield from _ablation_recipes(ablation)
    repeated = {board.setup.before_tuning() for board in tables.leaderboards if board.setup.trials}
    for tuning in tables.tunings:
        if tuning.setup not in repeated:
            yield from _tuning_recipes(tuning)


def leaderboard_recipes(board: Leaderboard) -> Iterator[Recipe]:
    setup = board.setup
    for part, rows in _row_parts(board):
        options = (
            _data(board.contributions) | _rows(rows, board.baseline) | {"trials": setup.trials}
        )
        options |= {"set": _settings(setup, is_searched=setup.trials > 0)}
        yield Recipe(board.name.title, setup.id, "run", options, setup.stem, part)


def _tuning_recipes(tuning: Tuning) -> Iterator[Recipe]:
    setup = tuning.setup
    trials = max(len(search.trials) for search in tuning.searches.values())
    for part in parts_of(tuning.contributions, tuning.searches):
        options = _data(tuning.contributions) | {"encodings": part.methods, "trials": trials}
        options |= {"set": _settings(setup, is_searched=True)}
        yield Recipe(tuning.title, setup.id, "tune", options, f"tuning {setup.stem}", part)


def _ablation_recipes(ablation: Ablation) -> Iterator[Recipe]:
    first = ablation.first
    arms = {arm: _settings(board.setup, False) for arm, board in ablation.arms.items()}
    pairs = arms[ablation.first_arm].items()
    shared = {k: v for k, v in pairs if all(arm.get(k) == v for arm in arms.values())}
    changes = {name: {k: arm[k] for k in arm if k not in shared} for name, arm in arms.items()}
    study = {key: value for key, value in asdict(ablation.study).items() if value}
    stem = f"study {ablation.study.name} {first.setup.stem}"
    for part, rows in _row_parts(first):
        options = _data(first.contributions) | _rows(rows, first.baseline)
        options |= {"set": shared, "study": study | {"arms": changes}}
        yield Recipe(ablation.title, ablation.id, "ablate", options, stem, part)


def _row_parts(board: Leaderboard) -> Iterator[tuple[Part, list[Row]]]:
    """A table has a recipe from when its first encoding has a result."""
    for part in parts_of(board.contributions, [row.method for row in board.rows]):
        rows = [row for row in board.rows if row.method in part.methods]
        if not all(row.is_rival for row in rows):
            yield part, rows


def _data(contributions: list[Contribution]) -> dict[str, Any]:
    """The fingerprint makes sure that no other events, or other columns, pass for these."""
    listings = [entry.listing for entry in contributions]
    known = [entry for entry in listings if entry.source.location]
    listing = (known or listings)[-1]
    setup, source = listing.setup, listing.source
    datasets = source.location and {setup.data.name: source.location}
    given = {"datasets": datasets, "columns": source.columns, "query": source.query}
    fixed = {"fingerprint": setup.data.fingerprint, "tasks": [setup.task], "profile": setup.profile}
    return {key: value for key, value in given.items() if value} | fixed


def _rows(rows: list[Row], baseline: str) -> dict[str, Any]:
    rows = sorted(rows, key=lambda row: row.method)
    encodings = [row for row in rows if not row.is_rival]
    seeds = {row.method: _seeds(row) for row in encodings}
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


def _seeds(row: Row) -> int | list[int]:
    """How many, or which, for a confirmation's that do not count from 0."""
    seeds = [record.spec.seed for record in row.records]
    return seeds if seeds[0] else seeds[-1] + 1


def _settings(setup: SetUp, is_searched: bool) -> dict[str, Any]:
    """All of them, since a later profile may have others. To name one is to fix it in tuning."""
    searched = set(SEARCHED) - set(setup.fixed) if is_searched else ()
    settings = {key: value for key, value in vars(setup.settings).items() if key not in searched}
    return settings | dict((*setup.retired, *setup.reading, *setup.options))
