"""Render: an output folder's tables and recipes as files."""

from collections.abc import Sequence
from pathlib import Path

from bench.analysis.tables import Tables
from bench.report import frames
from bench.report.ablation_tables import ablation_tables
from bench.report.kernel_tables import KERNEL_COLUMNS, kernel_rows, kernel_tables
from bench.report.leaderboard import leaderboard_table, summary_tables
from bench.report.recipes import recipes
from bench.report.table import Table, csv_text, escape_markdown
from bench.report.tuning_table import tuning_table
from bench.storage import write_text


def write_tables(tables: Tables, out: Path) -> None:
    files = _leaderboard_files(tables) if tables.leaderboards else {}
    if tables.ablations:
        lines = frames.ablation_lines(tables.ablations)
        files["ablations.csv"] = csv_text(frames.ABLATIONS_COLUMNS, lines)
        shown = [table for ablation in tables.ablations for table in ablation_tables(ablation)]
        files |= pages("ablations", shown)
    if tables.tunings:
        files |= pages("tuning", list(map(tuning_table, tables.tunings)))
    if timings := kernel_rows(tables.kernels):
        files["kernels.csv"] = csv_text(KERNEL_COLUMNS, timings)
        files |= pages("kernels", list(kernel_tables(timings)))
    files |= {recipe.path: recipe.text for recipe in recipes(tables)}
    write_files(files, out)


def write_files(files: dict[str, str], out: Path) -> None:
    for name, text in files.items():
        path = out / name
        if not path.is_file() or path.read_bytes() != text.encode():
            write_text(path, text)


def _leaderboard_files(tables: Tables) -> dict[str, str]:
    boards = tables.leaderboards
    shown = [leaderboard_table(board, tables.audit_of(board.setup)) for board in boards]
    return {
        "runs.csv": csv_text(frames.RUNS_COLUMNS, frames.run_lines(boards)),
        "leaderboard.csv": csv_text(frames.LEADERBOARD_COLUMNS, frames.leaderboard_lines(boards)),
        "slices.csv": csv_text(frames.SLICES_COLUMNS, frames.slice_lines(boards)),
        "headroom.csv": csv_text(frames.HEADROOM_COLUMNS, frames.headroom_lines(boards)),
        **pages("leaderboard", [*shown, *summary_tables(boards)], tables.skipped),
    }


def pages(name: str, shown: list[Table], skipped: Sequence[str] = ()) -> dict[str, str]:
    notices = [f"Skipped: {escape_markdown(reason)}\n" for reason in skipped]
    sections = [table.markdown() for table in shown]
    return {
        f"{name}.md": "\n".join([f"# {name.title()}\n", *notices, *sections]),
        f"{name}.tex": "\n".join(table.latex() for table in shown),
    }
