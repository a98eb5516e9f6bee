"""Render: an output folder's tables and recipes as files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from bench.results.leaderboard import Leaderboard
from bench.results.render import frames
from bench.results.render.chapter import Chapter
from bench.results.render.latex import latex
from bench.results.render.leaderboards import leaderboard_table, summary_tables
from bench.results.render.recipes import recipes
from bench.results.render.studies import ablation_tables, tuning_table
from bench.results.render.table import Table, csv_text, escape_markdown
from bench.results.tables import Tables
from bench.storage import write_text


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


@dataclass(frozen=True)
class _Share:
    """What one leaderboard adds to the folder's files."""

    csv_lines: dict[str, str]
    table: Table


_CSV_FILES = {
    "runs.csv": (frames.RUNS_COLUMNS, frames.run_lines),
    "leaderboard.csv": (frames.LEADERBOARD_COLUMNS, frames.leaderboard_lines),
    "slices.csv": (frames.SLICES_COLUMNS, frames.slice_lines),
    "headroom.csv": (frames.HEADROOM_COLUMNS, frames.headroom_lines),
}
_shares: WeakKeyDictionary[Leaderboard, _Share] = WeakKeyDictionary()


def shares_of(tables: Tables) -> list[_Share]:
    """Each is worked out once, so a table that has not changed costs nothing the next time."""
    for board in tables.leaderboards:
        if board not in _shares:
            lines = {
                name: csv_text(columns, lines_of([board]), with_header=False)
                for name, (columns, lines_of) in _CSV_FILES.items()
            }
            _shares[board] = _Share(lines, leaderboard_table(board, tables.audit_of(board.setup)))
    return [_shares[board] for board in tables.leaderboards]


def _leaderboard_files(tables: Tables) -> dict[str, str]:
    shares = shares_of(tables)
    files = {
        name: csv_text(columns, []) + "".join(share.csv_lines[name] for share in shares)
        for name, (columns, _) in _CSV_FILES.items()
    }
    shown = [*(share.table for share in shares), *summary_tables(tables.leaderboards)]
    return files | pages("leaderboard", shown, tables.skipped)


def pages(name: str, shown: list[Table], skipped: Sequence[str] = ()) -> dict[str, str]:
    notices = [f"Skipped: {escape_markdown(reason)}\n" for reason in skipped]
    sections = [table.markdown() for table in shown]
    return {
        f"{name}.md": "\n".join([f"# {name.title()}\n", *notices, *sections]),
        f"{name}.tex": "\n".join(map(latex, shown)),
    }
