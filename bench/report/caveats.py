"""The time headroom and the caveats of a leaderboard, in words."""

from bench.analysis.comparison import Comparison
from bench.analysis.controls import Caveat, caveats, controls, headrooms, winners
from bench.analysis.leaderboard import Leaderboard
from bench.report.table import interval


def caveat_words(caveat: Caveat | None) -> str:
    """For a cell."""
    words = []
    if caveat and caveat.behind:
        words.append(f"behind {caveat.behind.reference.method}")
    if caveat and caveat.level_with:
        words.append(f"not clear of {caveat.level_with.reference.method}")
    return ", ".join(words)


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
        f"Time headroom: the clock changes the {board.primary.title} of {each.reference.method} "
        f"by {_size(each)}, or {each.change.mean:+.2%}."
        for each in headrooms(board)
    ]


def _listed(comparisons: list[Comparison]) -> str:
    return ", ".join(f"{each.row.method} (Δ {_size(each)})" for each in comparisons)


def _size(comparison: Comparison) -> str:
    return f"{comparison.delta.mean:+.4f} {interval(comparison.delta, '+.4f')}".strip()
