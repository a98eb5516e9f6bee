"""Writing an output folder's tables and pictures."""

import re
from collections.abc import Sequence
from pathlib import Path

from bench.report.ablation_tables import ablation_tables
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
            **_pages("leaderboard", tables, contents.skipped),
        }
    if contents.ablations:
        tables = [table for result in contents.ablations for table in ablation_tables(result)]
        rows = (
            row | {"study": result.study["name"], "arm": arm}
            for result in contents.ablations
            for arm, board in result.arms.items()
            for row in leaderboard_rows(board, board.metrics)
        )
        files["ablations.csv"] = csv_text(("study", "arm", *LEADERBOARD_COLUMNS), rows)
        files |= _pages("ablations", tables)
    if contents.studies:
        files |= _pages("tuning", list(map(tuning_table, contents.studies)))
    if contents.kernels:
        files["kernels.csv"] = csv_text(KERNEL_COLUMNS, contents.kernels)
        files |= _pages("kernels", list(kernel_tables(contents.kernels)))
    for name, text in files.items():
        write_text(out / name, text)


def _pages(name: str, tables: list[Table], skipped: Sequence[str] = ()) -> dict[str, str]:
    notices = (f"Skipped: {escape_markdown(reason)}\n" for reason in skipped)
    return {
        f"{name}.md": "\n".join([f"# {name.title()}\n", *notices, *(t.markdown() for t in tables)]),
        f"{name}.tex": "\n".join(table.latex() for table in tables),
    }


def plot_path(out: Path, title: str) -> Path:
    name = re.sub(r"[^A-Za-z0-9]+", "-", title).strip("-").lower()[:100]
    return out / "plots" / f"{name}-{digest(title)[:4]}.png"


def save_plot(out: Path, title: str, picture: bytes) -> Path:
    with atomic(plot_path(out, title)) as stream:
        stream.write(picture)
    return plot_path(out, title)
