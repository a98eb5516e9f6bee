"""Render: an output folder's tables and recipes as files, with what each tool adds to them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

from bench.results.leaderboard import Leaderboard
from bench.results.render import frames
from bench.results.render.leaderboards import leaderboard_table
from bench.results.render.overall import overall_tables
from bench.results.render.plots import Picture
from bench.results.render.recipes import recipes
from bench.results.render.studies import ablation_tables, tuning_table
from bench.results.render.table import Table, csv_text, escape_markdown, latex
from bench.results.tables import Tables
from bench.results.tracking.entries import Entry, View
from bench.storage import digest, write_text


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


def write_tables(tables: Tables, chapters: Sequence[Chapter], out: Path) -> None:
    files = _leaderboard_files(tables) if tables.leaderboards else {}
    if tables.ablations:
        lines = frames.ablation_lines(tables.ablations)
        files["ablations.csv"] = csv_text(frames.ABLATIONS_COLUMNS, lines)
        shown = [table for ablation in tables.ablations for table in ablation_tables(ablation)]
        files |= pages("ablations", shown)
    if tables.tunings:
        files |= pages("tuning", list(map(tuning_table, tables.tunings)))
    for chapter in chapters:
        files |= chapter.files
    for recipe in recipes(tables):
        files |= recipe.files
    write_files(files, out)


def write_files(files: dict[str, str], out: Path) -> None:
    for name, text in files.items():
        path = out / name
        if not path.is_file() or path.read_bytes() != text.encode():
            write_text(path, text)


_CSV_FILES = {
    "runs.csv": (frames.RUNS_COLUMNS, frames.run_lines),
    "leaderboard.csv": (frames.LEADERBOARD_COLUMNS, frames.leaderboard_lines),
    "slices.csv": (frames.SLICES_COLUMNS, frames.slice_lines),
    "headroom.csv": (frames.HEADROOM_COLUMNS, frames.headroom_lines),
}
_shares: WeakKeyDictionary[Leaderboard, tuple[dict[str, str], Table]] = WeakKeyDictionary()


def shares_of(tables: Tables) -> list[tuple[dict[str, str], Table]]:
    """Each leaderboard's CSV lines by file, and its table. An unchanged one costs nothing again."""
    for board in tables.leaderboards:
        if board not in _shares:
            lines = {
                name: csv_text(columns, lines_of([board]), with_header=False)
                for name, (columns, lines_of) in _CSV_FILES.items()
            }
            _shares[board] = lines, leaderboard_table(board, tables.audit_of(board.setup))
    return [_shares[board] for board in tables.leaderboards]


def _leaderboard_files(tables: Tables) -> dict[str, str]:
    shares = shares_of(tables)
    files = {
        name: csv_text(columns, []) + "".join(lines[name] for lines, _ in shares)
        for name, (columns, _) in _CSV_FILES.items()
    }
    files["overall.csv"] = csv_text(frames.OVERALL_COLUMNS, frames.overall_lines(tables.overall))
    files |= pages(
        "overall", [table for ranking in tables.overall for table in overall_tables(ranking)]
    )
    return files | pages("leaderboard", [table for _, table in shares], tables.skipped)


def pages(name: str, shown: list[Table], skipped: Sequence[str] = ()) -> dict[str, str]:
    notices = [f"Skipped: {escape_markdown(reason)}\n" for reason in skipped]
    sections = [table.markdown() for table in shown]
    return {
        f"{name}.md": "\n".join([f"# {name.title()}\n", *notices, *sections]),
        f"{name}.tex": "\n".join(map(latex, shown)),
    }
