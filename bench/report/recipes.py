"""A table's recipe: a configuration file that asks for its very runs, from any working folder."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import tomli_w

from bench.analysis.ablation import Ablation
from bench.analysis.leaderboard import Leaderboard
from bench.analysis.rows import Asked, Row
from bench.analysis.tables import Tables
from bench.analysis.tuning import Tuning
from bench.defaults import DEFAULT_BASELINE
from bench.report.names import file_stem
from bench.report.recipe_parts import Part, parts_of
from bench.store.settings import SEARCHED
from bench.store.setup import SetUp


@dataclass(frozen=True)
class Recipe:
    title: str
    id: str
    command: str
    options: dict[str, Any]
    stem: str
    part: int

    @property
    def path(self) -> str:
        """Within the output folder."""
        later_part = f"-part-{self.part}" if self.part > 1 else ""
        return f"recipes/{file_stem(self.stem, self.id)}{later_part}.toml"

    @property
    def command_line(self) -> str:
        return shlex.join(["python", "-m", "bench", self.command, "--config", self.path])

    @property
    def text(self) -> str:
        title = "".join(letter if letter.isprintable() else " " for letter in self.title)
        heading = f"# {title}\n# {self.command_line} --out NEW\n\n"
        return heading + tomli_w.dumps(self.options, multiline_strings=True)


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
        options = _data(board.asked) | _rows(rows, board.baseline) | {"trials": setup.trials}
        options |= {"set": _settings(setup, is_searched=setup.trials > 0)}
        options |= _code(board.asked, rows, part)
        yield Recipe(board.name.title, setup.id, "run", options, setup.stem, part.number)


def _tuning_recipes(tuning: Tuning) -> Iterator[Recipe]:
    setup = tuning.setup
    trials = max(len(search.trials) for search in tuning.searches.values())
    for part in parts_of(tuning.asked, tuning.searches):
        options = _data(tuning.asked) | {"encodings": part.methods, "trials": trials}
        options |= {"set": _settings(setup, is_searched=True)} | _code(tuning.asked, [], part)
        yield Recipe(tuning.title, setup.id, "tune", options, f"tuning {setup.stem}", part.number)


def _ablation_recipes(ablation: Ablation) -> Iterator[Recipe]:
    first = ablation.first
    arms = {arm: _settings(board.setup, False) for arm, board in ablation.arms.items()}
    shared = {
        key: value
        for key, value in arms[ablation.first_arm].items()
        if all(arm.get(key) == value for arm in arms.values())
    }
    own = {name: {k: v for k, v in arm.items() if k not in shared} for name, arm in arms.items()}
    study = {key: value for key, value in asdict(ablation.study).items() if value}
    stem = f"study {ablation.study.name} {first.setup.stem}"
    for part, rows in _row_parts(first):
        options = _data(first.asked) | _rows(rows, first.baseline)
        options |= {"set": shared, "study": study | {"arms": own}} | _code(first.asked, rows, part)
        yield Recipe(ablation.title, ablation.id, "ablate", options, stem, part.number)


def _row_parts(board: Leaderboard) -> Iterator[tuple[Part, list[Row]]]:
    """A table has a recipe from when its first encoding has a result."""
    for part in parts_of(board.asked, [row.method for row in board.rows]):
        rows = [row for row in board.rows if row.method in part.methods]
        if not all(row.is_rival for row in rows):
            yield part, rows


def _data(asked: list[Asked]) -> dict[str, Any]:
    """The fingerprint makes sure that no other events, or other columns, pass for these."""
    listings = [each.listing for each in asked]
    known = [each for each in listings if each.source.location and each.source.is_known]
    listing = (known or listings)[-1]
    setup, source = listing.setup, listing.source
    options: dict[str, Any] = {}
    if source.location:
        options["datasets"] = {setup.data.name: source.location}
    if source.columns:
        options["columns"] = source.columns
    if source.query:
        options["query"] = source.query
    return options | {
        "fingerprint": setup.data.fingerprint,
        "tasks": [setup.task],
        "profile": setup.profile,
    }


def _rows(rows: list[Row], baseline: str) -> dict[str, Any]:
    rows = sorted(rows, key=lambda row: row.method)
    encodings = [row for row in rows if not row.is_rival]
    seeds = {row.method: _seeds(row) for row in encodings}
    first, *others = seeds.values()
    is_one_count = isinstance(first, int) and all(each == first for each in others)
    options: dict[str, Any] = {
        "encodings": list(seeds),
        "rivals": [row.method for row in rows if row.is_rival],
        "seeds": first if is_one_count else seeds,
        "device": encodings[0].records[0].spec.device,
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
    return settings | dict(setup.reading) | dict(setup.options)


def _code(asked: list[Asked], rows: list[Row], part: Part) -> dict[str, Any]:
    """The text of each plug-in, and the identities by which a change is noticed."""
    identities = {
        former: now for each in asked for now, former in each.request.former_codes.items()
    }
    stored = {row.method: row.records[0].spec.code for row in rows if not row.is_rival}
    options = {
        "code": {name: identities.get(stored[name], stored[name]) for name in sorted(stored)},
        "sources": [asdict(module) for module in part.modules.values()],
    }
    return {key: value for key, value in options.items() if value}
