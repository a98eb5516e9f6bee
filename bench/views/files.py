"""Render: an output folder's tables and recipes as files, with what each tool adds to them."""

from collections.abc import Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

from bench.results import frames
from bench.results.leaderboard import Leaderboard
from bench.results.tables import Tables
from bench.storage import write_text
from bench.views.chapter import Chapter
from bench.views.latex import latex
from bench.views.leaderboards import leaderboard_table
from bench.views.overall import overall_tables
from bench.views.recipes import recipes
from bench.views.studies import ablation_tables, tuning_table
from bench.views.table import Table, csv_text, escape_markdown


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
