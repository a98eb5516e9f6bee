"""The parts from which the report is put together."""

from dataclasses import dataclass, field

from bench.results.leaderboard import Leaderboard
from bench.storage import digest
from bench.views.plots import Picture
from bench.views.table import Table
from bench.views.tracking.entries import Entry, View


@dataclass(frozen=True)
class Exhibit:
    table: Table
    picture: Picture | None = None
    details: list[Table] = field(default_factory=list)
    answer: str = ""
    anchor: str = ""


@dataclass(frozen=True)
class Card:
    """One data set and task."""

    title: str
    setup: str
    answers: dict[str, str]
    warnings: list[str]
    evidence: dict[str, str]
    """Anchors, by what they lead to."""
    pictures: list[Picture] = field(default_factory=list)


@dataclass(frozen=True)
class Chapter:
    title: str
    files: dict[str, str] = field(default_factory=dict)
    exhibits: list[Exhibit] = field(default_factory=list)
    cards: list[Card] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    views: list[View] = field(default_factory=list)


def board_anchor(board: Leaderboard) -> str:
    return f"table-{board.setup.id}"


def data_anchor(dataset: str) -> str:
    return f"data-{digest(dataset)}"
