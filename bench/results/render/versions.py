"""Two versions of a data set, or any two data sets, side by side."""

from collections.abc import Iterator

from bench.errors import InputError
from bench.results.leaderboard import Leaderboard
from bench.results.naming import version_name
from bench.results.render.table import Table, difference_text, number


def version_tables(boards: list[Leaderboard], first: str, second: str) -> Iterator[Table]:
    """A table for each task and set-up that either has."""
    sides = [_boards_named(boards, name) for name in (first, second)]
    if sides[0] == sides[1]:
        raise InputError(f"{first} and {second} are the same version. Name two different ones.")
    by_setup = [{board.setup.without_data(): board for board in side} for side in sides]
    for setup in by_setup[0] | by_setup[1]:
        yield _side_by_side({first: by_setup[0].get(setup), second: by_setup[1].get(setup)})


def _boards_named(boards: list[Leaderboard], name: str) -> list[Leaderboard]:
    found = [board for board in boards if board.name.dataset == name]
    found = found or [board for board in boards if version_name(board.setup.data) == name]
    if not found:
        known = sorted({board.name.dataset for board in boards})
        raise InputError(f"Unknown data set or version {name!r}. Choose from: {', '.join(known)}.")
    return found


def _side_by_side(sides: dict[str, Leaderboard | None]) -> Table:
    present = {name: board for name, board in sides.items() if board}
    either = list(present.values())[-1]
    methods = dict.fromkeys(
        method for board in reversed(present.values()) for method in board.cells
    )
    columns = ["encoding"]
    for name in sides:
        columns += [f"{either.primary.heading}, {name}", f"Δ {either.baseline}, {name}"]
    rows = []
    for method in methods:
        row = [method]
        for board in sides.values():
            cell = board.cells.get(method) if board else None
            row.append(number(cell.value.mean if cell else None))
            row.append(difference_text(cell.delta, cell.verdict) if cell else "")
        rows.append(row)
    notes = ["Each has its own test targets, so compare the differences rather than the values."]
    notes += [f"{name} has no runs of this task and set-up." for name in sides.keys() - present]
    if either.name.synthetic:
        notes.append("The data is synthetic.")
    title = f"{' and '.join(sides)} · {either.name.task} · {either.name.setup}"
    return Table(title, columns, rows, notes)
