"""`paper`: chosen rows and columns of the rankings, leaderboards and studies as LaTeX."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from bench.errors import InputError, unknown
from bench.records.folder import OutputFolder, require_records
from bench.results.leaderboard import Leaderboard
from bench.results.studies import Ablation
from bench.results.tables import Tables
from bench.storage import atomic, file_stem, write_text
from bench.sweep.options import Options
from bench.tasks.metric import as_loss
from bench.views.latex import latex
from bench.views.leaderboards import leaderboard_table
from bench.views.numbers import interval, number
from bench.views.overall import overall_pictures, overall_tables
from bench.views.page import boards_to_show
from bench.views.plots import ablation_picture, forest_figure, rendered
from bench.views.studies import ablation_tables
from bench.views.table import Table

_USUAL_COLUMNS = ("95% interval", "gain interval", "verdict")
_NOT_OVERALL = ("place", "p", "tables")


def write_for_paper(
    options: Options, setup: str | None, columns: Sequence[str], form: str, to: Path
) -> Iterator[Path]:
    """Verdicts keep their correction for all the table's rows, shown or not."""
    require_records(options.out)
    stored = Tables.of(OutputFolder(options.out, options.baseline))
    every = stored.leaderboards
    boards = [board for board in chosen_boards(every, options) if setup in (None, board.name.setup)]
    if not boards:
        titles = "; ".join(board.name.title for board in every[:20])
        raise InputError(f"{options.out} has no such table. Choose among: {titles}.")
    names = {row.method for board in boards for row in board.rows}
    for name in set(options.encodings) - names:
        raise unknown("row", name, sorted(names))
    tables = {board: _with_differences(board) for board in boards}
    headings = dict.fromkeys(heading for table in tables.values() for heading in table.columns)
    for column in columns:
        if not any(_is_named(heading, column) for heading in headings):
            raise unknown("column", column, headings)

    def written(
        stem: str, table: Table, figures: dict[str, Callable[[], Figure]]
    ) -> Iterator[Path]:
        write_text(tex := to / f"{stem}.tex", latex(table))
        yield tex
        for name, draw in figures.items():
            with atomic(figure := to / f"{name}.{form}") as stream:
                stream.write(rendered(draw, form))
            yield figure

    def chosen_rows(table: Table) -> Table:
        rows = [row for row in table.rows if not options.encodings or row[0] in options.encodings]
        return replace(table, rows=rows)

    for ranking in stored.overall:
        if len(ranking.boards) > 1 and set(ranking.boards) <= set(boards):
            stem, (whole, *sealed) = f"overall-{ranking.first.name.task}", overall_tables(ranking)
            kept = [i for i, heading in enumerate(whole.columns) if heading not in _NOT_OVERALL]
            figures = {picture.stem: picture.draw for picture in overall_pictures(ranking)}
            yield from written(stem, chosen_rows(whole).with_columns(kept), figures)
            for table in sealed:
                yield from written(f"{stem}-sealed", chosen_rows(table), {})
    for board in boards if setup else [b for b in boards_to_show(stored, set()) if b in boards]:
        if (table := _chosen(board, chosen_rows(tables[board]), columns)).rows:
            stem = file_stem(board.setup.stem, board.setup.id)
            draw = partial(forest_figure, board, [row[0] for row in table.rows])
            yield from written(stem, table, {stem: draw})
    for study in stored.ablations:
        if study.first in boards and (table := chosen_rows(_study_table(study))).rows:
            picture = ablation_picture(study)
            yield from written(picture.stem, table, {picture.stem: picture.draw})


def _with_differences(board: Leaderboard) -> Table:
    """With the gain in the metric's own units too, for those who ask for it."""
    table, lower_is_better = leaderboard_table(board), board.primary.lower_is_better
    rows = []
    for row in table.rows:
        delta = cell.delta if (cell := board.cells.get(row[0])) else None
        gain = replace(delta, mean=-as_loss(delta.mean, lower_is_better)) if delta else None
        rows.append([*row, number(gain.mean if gain else None, "+.4f"), interval(gain, "+.4f")])
    columns = [*table.columns, f"Δ {board.baseline}", "Δ interval"]
    notes = [*table.notes, "Δ is a gain in the metric's own units, so positive is better."]
    return replace(table, columns=columns, rows=rows, notes=notes)


def _study_table(study: Ablation) -> Table:
    """Its arms' values, with the one comparison that the study is about."""
    table = next(ablation_tables(study))
    gains = [i for i, heading in enumerate(table.columns) if heading.startswith("gain over")]
    return table.with_columns([0, 1, 2, *gains[-1:]])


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


def _chosen(board: Leaderboard, table: Table, columns: Sequence[str]) -> Table:
    usual = (board.primary.heading, f"gain over {board.baseline}", *_USUAL_COLUMNS)
    wanted = columns or [heading for heading in table.columns if heading in usual]
    found = (i for name in wanted for i, text in enumerate(table.columns) if _is_named(text, name))
    return table.with_columns(list(dict.fromkeys([0, *found])))
