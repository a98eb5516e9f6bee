"""`paper`: chosen rows and columns of the leaderboards as LaTeX, with vector figures."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.errors import InputError, unknown
from bench.results.folder import OutputFolder, require_records
from bench.results.leaderboard import Leaderboard
from bench.results.render.leaderboards import leaderboard_table
from bench.results.render.plots import forest_figure, rendered
from bench.results.render.table import Table, latex
from bench.runner.options import Options
from bench.storage import atomic, file_stem, write_text

_USUAL_COLUMNS = ("95% interval", "Δ interval", "verdict")


def write_for_paper(
    options: Options, setup: str | None, columns: Sequence[str], form: str, to: Path
) -> Iterator[Path]:
    """Verdicts keep their correction for all the table's rows, shown or not."""
    require_records(options.out)
    every = OutputFolder(options.out, options.baseline).tables().leaderboards
    boards = [board for board in chosen_boards(every, options) if setup in (None, board.name.setup)]
    if not boards:
        titles = "; ".join(board.name.title for board in every[:20])
        raise InputError(f"{options.out} has no such table. Choose among: {titles}.")
    names = {row.method for board in boards for row in board.rows}
    for name in set(options.encodings) - names:
        raise unknown("row", name, sorted(names))
    tables = {board: leaderboard_table(board) for board in boards}
    headings = dict.fromkeys(heading for table in tables.values() for heading in table.columns)
    for column in columns:
        if not any(_is_named(heading, column) for heading in headings):
            raise unknown("column", column, headings)

    for board, whole in tables.items():
        table = _chosen(board, whole, options.encodings, columns)
        if not table.rows:
            continue
        stem = to / file_stem(board.setup.stem, board.setup.id)
        write_text(tex := stem.with_name(f"{stem.name}.tex"), latex(table))
        draw = partial(forest_figure, board, [row[0] for row in table.rows])
        with atomic(figure := stem.with_name(f"{stem.name}.{form}")) as stream:
            stream.write(rendered(draw, form))
        yield from (tex, figure)


def chosen_boards(boards: list[Leaderboard], options: Options) -> Iterator[Leaderboard]:
    """Those of the data sets and tasks that the options name, or all where they name none."""
    datasets = {Path(str(source)).name for _, source in options.datasets}
    for board in boards:
        is_of_data = not datasets or board.name.dataset in datasets
        if is_of_data and (not options.tasks or board.name.task in options.tasks):
            yield board


def _is_named(heading: str, column: str) -> bool:
    """Arrows and Δ are hard to type."""
    plain = heading.replace("Δ", "delta").rstrip(" ↑↓").casefold()
    return column == heading or column.casefold() == plain


def _chosen(board: Leaderboard, table: Table, rows: Sequence[str], columns: Sequence[str]) -> Table:
    usual = (board.primary.heading, f"Δ {board.baseline}", *_USUAL_COLUMNS)
    wanted = columns or [heading for heading in table.columns if heading in usual]
    found = (i for name in wanted for i, text in enumerate(table.columns) if _is_named(text, name))
    kept = list(dict.fromkeys([0, *found]))
    lines = [line for line in table.rows if not rows or line[0] in rows]
    return replace(table, rows=lines).with_columns(kept)
