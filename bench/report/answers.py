"""What a table shows, in words."""

from bench.analysis.ablation import AblationResult
from bench.analysis.comparison import Board, Cell
from bench.report.leaderboard import interval, metric_name

_FIRST_LOOK = "One seed is a first look, and decides nothing."


def board_answer(board: Board) -> str:
    column, cells = board.column(board.primary), _trained(board)
    if not cells:
        return "No encoding has a result."
    name, best = next(iter(cells.items()))
    metric = (
        f"the best {metric_name(board.primary)}," if len(cells) > 1 else metric_name(board.primary)
    )
    words = [f"{name} has {metric} {best.value.mean:.4f}."]
    if (leader := next(iter(column))) != name:
        words.append(f"The trivial {leader} is ahead of every encoding.")
    if all(cell.seeds == 1 for cell in cells.values()):
        words.append(_FIRST_LOOK)
    elif others := _compared(cells):
        words.append(_verdicts(others, board.baseline))
    return " ".join(words)


def ablation_answer(result: AblationResult) -> str:
    """The later arms against the first; with one arm, the encodings against the baseline."""
    changes = {f"{name} ({arm})": cell for (name, arm), cell in result.against_first_arm().items()}
    cells = _compared(changes or _trained(result.first))
    if not cells:
        return "There is nothing to compare."
    if all(cell.seeds == 1 for cell in cells.values()):
        return _FIRST_LOOK
    against = f"under “{next(iter(result.arms))}”" if changes else result.first.baseline
    words = _verdicts(cells, against)
    if len(cells) == 1 and (delta := next(iter(cells.values())).delta):
        metric = metric_name(result.first.primary)
        words += f" The difference in {metric} is {delta.mean:+.4f} {interval(delta, '+.4f')}."
    return words


def _trained(board: Board) -> dict[str, Cell]:
    column = board.column(board.primary)
    names = (row.encoding for row in board.rows if not row.trivial)
    return {name: column[name] for name in names if name in column}


def _compared(cells: dict[str, Cell]) -> dict[str, Cell]:
    return {name: cell for name, cell in cells.items() if cell.delta}


def _verdicts(cells: dict[str, Cell], against: str) -> str:
    sentences = [
        f"Clearly {verdict} than {against}: {', '.join(names)}."
        for verdict in ("better", "worse")
        if (names := [name for name, cell in cells.items() if cell.verdict == verdict])
    ]
    return " ".join(sentences) or f"Nothing is clearly better or worse than {against}."
