"""Leaderboards as tables for people, with their caveats in words."""

from collections.abc import Iterator

from bench.errors import InputError
from bench.records.findings import Audit
from bench.records.setup import PROTOCOL_VERSION
from bench.results.comparison import Comparison, Row
from bench.results.leaderboard import (
    Caveat,
    Cell,
    Leaderboard,
    caveats,
    controls,
    headrooms,
    version_name,
    winners,
)
from bench.views.numbers import gain_text, interval, number, p_value_text, verdict_mark
from bench.views.table import Table

THROUGHPUT = "targets/s"
FIRST_LOOK = "One seed is a first look: it gives no interval and no verdict. Use --seeds 5."


def leaderboard_table(board: Leaderboard, audit: Audit | None = None) -> Table:
    found = caveats(board)
    lines = [_line(board, row, found.get(row.method)) for row in board.rows]
    notes = _notes(board) + ([f"Time audit: {audit.conclusion}"] if audit else [])
    columns = [heading for heading, _ in lines[0]]
    rows = [[text for _, text in line] for line in lines]
    return Table(board.name.title, columns, rows, notes).without_empty_columns()


def _line(board: Leaderboard, row: Row, caveat: Caveat | None) -> list[tuple[str, str]]:
    """Each cell with its column's heading."""

    def mean(metric: str, style: str) -> str:
        return number(row.mean(metric), style)

    cell = board.cells.get(row.method)
    gain = cell.gain if cell else None
    has_intervals = any(len(entry.finished) > 1 for entry in board.rows)
    line = [
        ("encoding", row.method),
        (board.primary.heading, mean_text(cell) or "undefined" * bool(row.finished)),
        ("95% interval", interval(cell.value if cell and has_intervals else None, ".4f")),
        (f"gain over {board.baseline}", number(gain.mean if gain else None, "+.2%")),
        ("gain interval", interval(gain, "+.2%")),
        ("p", p_value_text(cell.p_value) if cell else ""),
        ("verdict", cell.verdict if cell else ""),
    ]
    for metric in board.shown_metrics[1:]:
        other = board.column(metric.name).get(row.method)
        line.append((metric.heading, mean_text(other)))
        if metric in board.setup.more_metrics:
            shown = other.value if other and has_intervals else None
            line.append((f"{metric.title} interval", interval(shown, ".4f")))
    is_trained = bool(row.finished) and not row.is_rival
    return [
        *line,
        ("parameters", mean("encoding_parameters", ",.0f")),
        (THROUGHPUT, mean("train_targets_per_s", ",.0f")),
        ("seeds", str(len(row.finished)) if is_trained else ""),
        ("trials", str(board.setup.trials) if board.setup.trials and not row.is_rival else ""),
        ("note", row_note(row, caveat)),
    ]


def mean_text(cell: Cell | None) -> str:
    return number(cell.value.mean) if cell else ""


def row_note(row: Row, caveat: Caveat | None = None) -> str:
    failures = sum(record.status == "failed" for record in row.records)
    behind, level = (caveat.behind, caveat.level_with) if caveat else (None, None)
    notes = {
        "rival": row.is_rival,
        "control": any(record.is_control for record in row.records),
        f"behind {behind and behind.reference.method}": behind,
        f"not clear of {level and level.reference.method}": level,
        "undertrained": row.undertrained,
        f"{failures} failed": failures,
        "not applicable": any(record.status == "not applicable" for record in row.records),
    }
    return ", ".join(note for note, holds in notes.items() if holds)


def _notes(board: Leaderboard) -> list[str]:
    notes = []
    if not board.setup.is_current:
        notes.append(
            f"These results are of protocol {board.setup.protocol}. Today's is {PROTOCOL_VERSION}, "
            "so new runs go into a table of their own."
        )
    if board.name.is_outdated:
        notes.append(
            f"This is an earlier version of {board.setup.data.name}. `report --compare "
            f"{board.name.dataset},{board.setup.data.name}` sets it beside the latest."
        )
    notes += board.finished[0].notes if board.finished else []
    notes += [*caveat_sentences(board), *headroom_sentences(board)]
    seed_counts = {len(row.finished) for row in board.encodings if row.finished}
    if 1 in seed_counts:
        notes.append(FIRST_LOOK)
    if len(seed_counts) > 1:
        notes.append("Rows differ in their seeds. A difference uses the seeds that both rows have.")
    if board.detectable is not None:
        notes.append(
            f"The smallest difference in {board.primary.title} that this table could detect "
            f"is about {board.detectable:.4f}, for its median row."
        )
    if oracle := next(iter(board.column("oracle_ne").values()), None):
        notes.append(f"The true probabilities give NE {oracle.value.mean:.4f} (oracle_ne).")
    if any(row.undertrained for row in board.encodings):
        notes.append("undertrained: it met the epoch limit while improving. Raise --set epochs.")
    reasons = (
        f"{record.spec.method}, {record.status}: {record.reason.rstrip('.')}."
        for record in board.records
        if record.reason
    )
    notes += dict.fromkeys(reasons)
    if board.superseded:
        notes.append(f"Runs left out, from other versions of the code: {board.superseded}.")
    return notes


def slices_table(board: Leaderboard) -> Table:
    """The baseline's own value per slice, and every other row's difference from it."""

    def show(cell: Cell | None) -> str:
        if not cell or not cell.gain:
            return mean_text(cell)
        return f"{number(cell.gain.mean, '+.2%')} {verdict_mark(cell.verdict)}".strip()

    rows = [["targets", *(f"{count:,}" for count in board.slices.values())]]
    for row in sorted(board.rows, key=lambda row: row.method != board.baseline):
        if row.finished:
            cells = (board.column(name).get(row.method) for name in board.slices)
            rows.append([row.method, *map(show, cells)])
    note = (
        f"{board.primary.title} by the user's earlier events (history) and by the time since "
        f"the previous one (gap). Percentages are gains over {board.baseline}."
    )
    return Table(f"Slices of {board.name.title}", ["encoding", *board.slices], rows, [note])


def caveat_sentences(board: Leaderboard) -> list[str]:
    found = caveats(board).values()
    behind = [caveat.behind for caveat in found if caveat.behind]
    level = [caveat.level_with for caveat in found if caveat.level_with]
    sentences = []
    if behind:
        sentences.append(f"The rival {behind[0].reference.method} is ahead of {_listed(behind)}.")
    if level:
        sentences.append(
            f"Not clearly ahead of the control {level[0].reference.method}, which knows nothing "
            f"new, so the gain may be regularisation: {_listed(level)}."
        )
    if winners(board) and not controls(board):
        sentences.append("No control has run here, so a gain may be regularisation.")
    return sentences


def headroom_sentences(board: Leaderboard) -> list[str]:
    return [
        f"Time headroom: the rival {found.reference.method} gains {gain_text(found.gain)} once it "
        "may read the clock."
        for found in headrooms(board)
    ]


def _listed(comparisons: list[Comparison]) -> str:
    return ", ".join(f"{lead.row.method} ({gain_text(lead.gain)})" for lead in comparisons)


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
    methods = dict.fromkeys(name for board in reversed(present.values()) for name in board.cells)
    columns = ["encoding"]
    for name in sides:
        columns += [f"{either.primary.heading}, {name}", f"gain over {either.baseline}, {name}"]
    rows = []
    for method in methods:
        row = [method]
        for board in sides.values():
            cell = board.cells.get(method) if board else None
            row.append(mean_text(cell))
            row.append(gain_text(cell.gain, cell.verdict) if cell else "")
        rows.append(row)
    notes = ["Each has its own test targets, so compare the gains rather than the values."]
    notes += [f"{name} has no runs of this task and set-up." for name in sides.keys() - present]
    if either.name.synthetic:
        notes.append("The data is synthetic.")
    title = f"{' and '.join(sides)} · {either.name.task} · {either.name.setup}"
    return Table(title, columns, rows, notes)
