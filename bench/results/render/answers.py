"""What a table shows, in words."""

from collections.abc import Mapping

from bench.results.ablation import Ablation
from bench.results.comparison import Comparison, compare, judge
from bench.results.leaderboard import Cell, Leaderboard
from bench.results.render.leaderboards import caveat_sentences, headroom_sentences
from bench.results.render.table import interval

_FIRST_LOOK = "One seed is a first look, and decides nothing."


def board_answer(board: Leaderboard) -> str:
    cells = _of_encodings(board)
    if not cells:
        return "No encoding has a result."
    name, best = next(iter(cells.items()))
    title, value = board.primary.title, f"{best.value.mean:.4f}"
    words = [f"{name} has {title} {value}."]
    if len(cells) > 1:
        tie = f"No encoding is clearly ahead of the rest; the top of the table has {title} {value}."
        words = [f"{name} has the best {title}, {value}." if _has_clear_best(board) else tie]
    compared = {name: cell for name, cell in cells.items() if cell.delta}
    if _has_one_seed(board):
        words.append(_FIRST_LOOK)
    elif compared:
        words.append(_verdicts(compared, board.baseline))
    return " ".join([*words, *caveat_sentences(board), *headroom_sentences(board)])


def ablation_answer(ablation: Ablation) -> str:
    """The later arms against the first; with one arm, the encodings against the baseline."""
    first = ablation.first
    compared: dict[str, Cell | Comparison]
    if changes := ablation.against_first_arm:
        compared = {f"{name} ({arm})": change for (name, arm), change in changes.items()}
        against = f"under “{ablation.first_arm}”"
    else:
        compared = {name: cell for name, cell in _of_encodings(first).items() if cell.delta}
        against = first.baseline
    if not compared:
        return "There is nothing to compare."
    if _has_one_seed(first):
        return _FIRST_LOOK
    words = _verdicts(compared, against)
    delta, *more = [each.delta for each in compared.values()]
    if delta and not more:
        size = f"{delta.mean:+.4f} {interval(delta, '+.4f')}"
        words += f" The difference in {first.primary.title} is {size}."
    return words


def _has_clear_best(board: Leaderboard) -> bool:
    first, *others = (row for row in board.encodings if row.method in board.cells)
    # Every one of these tests must pass, so none needs a correction.
    leads = (judge({row: compare(first, row, board.primary.name)}).get(row) for row in others)
    return all(lead and lead.verdict == "better" for lead in leads)


def _has_one_seed(board: Leaderboard) -> bool:
    return all(len(row.finished) <= 1 for row in board.rows)


def _of_encodings(board: Leaderboard) -> dict[str, Cell]:
    names = (row.method for row in board.encodings)
    return {name: board.cells[name] for name in names if name in board.cells}


def _verdicts(compared: Mapping[str, Cell | Comparison], against: str) -> str:
    sentences = []
    for verdict in ("better", "worse"):
        names = [name for name, each in compared.items() if each.verdict == verdict]
        if names:
            sentences.append(f"Clearly {verdict} than {against}: {', '.join(names)}.")
    return " ".join(sentences) or f"Nothing is clearly better or worse than {against}."
