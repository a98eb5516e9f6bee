"""Writing an output folder's tables and pictures."""

import re
from pathlib import Path

from bench.report.contents import Contents, tuning_table
from bench.report.kernel_tables import KERNEL_COLUMNS, kernel_tables
from bench.report.leaderboard import (
    LEADERBOARD_COLUMNS,
    RUNS_COLUMNS,
    leaderboard_rows,
    run_rows,
    summary_tables,
)
from bench.report.table import Table, csv_text, escape_markdown
from bench.storage import atomic, digest, write_text


def write_tables(contents: Contents, out: Path) -> None:
    boards = contents.boards
    files: dict[str, str] = {}
    if boards:
        runs = (row for board in boards for row in run_rows(board))
        means = (row for board in boards for row in leaderboard_rows(board, board.metrics))
        slices = (
            row
            | {
                "metric": board.primary,
                "slice": row["metric"],
                "targets": board.slices[row["metric"]],
            }
            for board in boards
            for row in leaderboard_rows(board, list(board.slices))
        )
        tables = [*map(contents.leaderboard, boards), *summary_tables(boards)]
        files |= {
            "runs.csv": csv_text(RUNS_COLUMNS, runs),
            "leaderboard.csv": csv_text(LEADERBOARD_COLUMNS, means),
            "slices.csv": csv_text((*LEADERBOARD_COLUMNS, "slice", "targets"), slices),
            "leaderboard.md": _page("Leaderboards", tables, contents.skipped),
        }
    if contents.studies:
        files["tuning.md"] = _page("Tuning", list(map(tuning_table, contents.studies)), [])
    if contents.kernels:
        files["kernels.csv"] = csv_text(KERNEL_COLUMNS, contents.kernels)
        files["kernels.md"] = _page("Kernels", list(kernel_tables(contents.kernels)), [])
    for name, text in files.items():
        write_text(out / name, text)


def _page(title: str, tables: list[Table], skipped: list[str]) -> str:
    notices = (f"Skipped: {escape_markdown(reason)}\n" for reason in skipped)
    return "\n".join([f"# {title}\n", *notices, *(table.markdown() for table in tables)])


def plot_path(out: Path, title: str) -> Path:
    name = re.sub(r"[^A-Za-z0-9]+", "-", title).strip("-").lower()[:100]
    return out / "plots" / f"{name}-{digest(title)[:4]}.png"


def save_plot(out: Path, title: str, picture: bytes) -> Path:
    with atomic(plot_path(out, title)) as stream:
        stream.write(picture)
    return plot_path(out, title)
