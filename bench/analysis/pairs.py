"""Finding the pairs of rows that a user's words stand for."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from itertools import product

from bench.analysis.ablation import Ablation
from bench.analysis.leaderboard import Leaderboard
from bench.analysis.rows import Row
from bench.analysis.tables import Tables
from bench.errors import InputError, unknown


@dataclass(frozen=True)
class Selector:
    """An empty field matches anything."""

    encoding: str = ""
    dataset: str = ""
    task: str = ""
    setup: str = ""
    study: str = ""
    arm: str = ""


@dataclass(frozen=True)
class Found:
    row: Row
    board: Leaderboard
    ablation: Ablation | None = None
    arm: str = ""

    @property
    def study(self) -> str:
        return self.ablation.name if self.ablation else ""

    def values_of(self, field: str) -> tuple[str, ...]:
        name = self.board.name
        return {
            "encoding": (self.row.method,),
            "dataset": (name.dataset,),
            "task": (name.task,),
            "setup": (name.setup, name.setup_column),
            "study": (self.study,),
            "arm": (self.arm,),
        }[field]


_FIELDS = [each.name for each in fields(Selector)]


def selector_for(tables: Tables, words: str | Mapping[str, str], shared: Selector) -> Selector:
    """A plain name is a row's, or else an arm's."""
    if isinstance(words, str):
        rows = {row.method for board in tables.leaderboards for row in board.rows}
        arms = {arm for ablation in tables.ablations for arm in ablation.arms}
        if words not in rows | arms:
            raise unknown("row or arm", words, sorted(rows | arms))
        is_arm = words in arms and (words not in rows or bool(shared.encoding))
        words = {"arm" if is_arm else "encoding": words}
    for key in words.keys() - _FIELDS:
        raise unknown("key of a row", key, _FIELDS)
    return replace(shared, **words)


def pairs_of(tables: Tables, first: Selector, second: Selector) -> list[tuple[Found, Found]]:
    """Two rows make a pair if they agree in all that neither selector names."""
    in_studies = any((first.study, first.arm, second.study, second.arm))
    candidates = _rows_of_arms(tables) if in_studies else _rows_of_leaderboards(tables)
    shared = [name for name in _FIELDS if not (getattr(first, name) or getattr(second, name))]
    if first.arm or second.arm:  # arms differ in their set-ups, and belong together by their study
        shared = [name for name in shared if name != "setup"]
    pairs = [
        (a, b)
        for a, b in product(_matching(candidates, first), _matching(candidates, second))
        if a is not b
        and a.board.name.task == b.board.name.task
        and (a.ablation is b.ablation or first.study != second.study)
        and all(a.values_of(name) == b.values_of(name) for name in shared)
    ]
    if not pairs:
        raise InputError(
            "No table has both rows. To compare across tables, name each row's own, as in "
            '{"encoding": "…", "setup": "…"}.'
        )
    return pairs


def may_be_judged(a: Found, b: Found) -> bool:
    """Within one set-up; or an encoding against itself, across the arms of a study."""
    is_ablation = bool(a.ablation) and a.ablation is b.ablation and a.row.method == b.row.method
    return a.board.setup == b.board.setup or is_ablation


def _rows_of_leaderboards(tables: Tables) -> list[Found]:
    return [Found(row, board) for board in tables.leaderboards for row in board.rows]


def _rows_of_arms(tables: Tables) -> list[Found]:
    return [
        Found(row, board, ablation, arm)
        for ablation in tables.ablations
        for arm, board in ablation.arms.items()
        for row in board.rows
    ]


def _matching(candidates: list[Found], selector: Selector) -> list[Found]:
    for name in _FIELDS:
        if wanted := getattr(selector, name):
            known = sorted({value for each in candidates for value in each.values_of(name)})
            if wanted not in known:
                raise unknown(name, wanted, known)
            candidates = [each for each in candidates if wanted in each.values_of(name)]
    return [each for each in candidates if each.row.finished]
