"""Ablations as tables."""

from collections.abc import Iterator

from bench.analysis.ablation import AblationResult
from bench.analysis.comparison import Board, Cell
from bench.report.leaderboard import interval, metric_title, row_note
from bench.report.table import Table, number


def ablation_tables(result: AblationResult) -> Iterator[Table]:
    first, changes = result.first, result.against_first_arm()
    first_arm, metric = next(iter(result.arms)), first.primary
    rows = []
    for name in result.encodings:
        for arm, board in result.arms.items():
            row = next((row for row in board.rows if row.encoding == name), None)
            if row and (arm == first_arm or (name, arm) in changes):
                cell = board.column(metric).get(name)
                value = [number(cell.value.mean), interval(cell.value, ".4f")] if cell else ["", ""]
                rows.append(
                    [
                        name,
                        arm,
                        *value,
                        _delta(cell),
                        _delta(changes.get((name, arm))),
                        row_note(row),
                    ]
                )
    columns = [
        "encoding",
        "arm",
        metric_title(metric),
        "95% interval",
        f"Δ {first.baseline}",
        f"Δ {first_arm}",
        "note",
    ]
    seeds = max(len(row.finished) for row in first.rows)
    notes = [
        f"{result.study['name']}: {result.study['description']}".rstrip(": "),
        f"Seeds: {seeds}. A difference is marked where it holds after Holm's correction."
        if seeds > 1
        else "One seed is a first look: it gives no interval and no verdict. Use --seeds 5.",
    ]
    yield Table(result.title, columns, rows, notes).without_empty_columns()
    if first.task == "engagement":
        for each in ("ne", "auc"):
            if each in result.study["published"]:
                yield _beside_published(result, each)


def _delta(cell: Cell | None) -> str:
    if not cell or not cell.delta:
        return ""
    return " ".join(
        filter(None, (f"{cell.delta.mean:+.4f}", interval(cell.delta, "+.4f"), _mark(cell)))
    )


def _mark(cell: Cell) -> str:
    return cell.verdict if cell.verdict in ("better", "worse") else ""


def _beside_published(result: AblationResult, metric: str) -> Table:
    board, published = result.first, result.study["published"]
    ours = [name for name in board.metrics if name.startswith(f"{metric}_")]
    theirs, blank = published[metric], [""] * len(published["labels"])
    rows = []
    for name in result.encodings:
        if name in theirs and board.baseline in theirs:
            pairs = zip(theirs[name], theirs[board.baseline], strict=True)
            quoted = [
                f"{a:.4f}" if name == board.baseline else f"{a / b - 1:+.2%}" for a, b in pairs
            ]
        else:
            quoted = blank
        rows.append([name, *(_relative(board, name, each) for each in ours), *quoted])
    labels = [each.removeprefix(f"{metric}_") for each in ours]
    columns = ["encoding", *labels, *(f"published: {label}" for label in published["labels"])]
    note = f"Changes from {board.baseline}, with 95% intervals. Published ones are of other data."
    return Table(f"{result.title}: {metric_title(metric)} per label", columns, rows, [note])


def _relative(board: Board, name: str, metric: str) -> str:
    column = board.column(metric)
    cell, reference = column.get(name), column.get(board.baseline)
    if not cell or not reference or not cell.delta:
        return number(cell.value.mean if cell else None)
    reach = number((cell.delta.interval[1] - cell.delta.mean) / reference.value.mean, ".2%")
    parts = (f"{cell.delta.mean / reference.value.mean:+.2%}", reach and f"± {reach}", _mark(cell))
    return " ".join(filter(None, parts))
