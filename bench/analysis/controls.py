"""What rivals and controls say about a leaderboard's winners, and about its log."""

from dataclasses import dataclass

from bench.analysis.comparison import Comparison, compare, judge
from bench.analysis.leaderboard import Leaderboard
from bench.analysis.rows import Row
from bench.tasks.metrics import as_loss


@dataclass(frozen=True)
class Caveat:
    """Why a winner's verdict is worth less than it seems."""

    behind: Comparison | None = None
    """Against the best rival, where that is ahead."""
    level_with: Comparison | None = None
    """Against a control that it is not clearly ahead of."""


def headrooms(board: Leaderboard) -> list[Comparison]:
    """Each rival with the clock against itself without: a floor on what time is worth here."""
    family = {}
    for row in board.rivals:
        clockless = board.row(row.finished[0].clockless) if row.finished else None
        if clockless:
            family[row.method] = compare(row, clockless, board.primary.name)
    return list(judge(family).values())


def controls(board: Leaderboard) -> list[Row]:
    return [row for row in board.encodings if row.finished and row.finished[0].is_control]


def winners(board: Leaderboard) -> list[Row]:
    """Those that are clearly better than the baseline."""
    cells = board.cells
    return [
        row
        for row in board.encodings
        if row.method in cells and cells[row.method].verdict == "better"
    ]


def caveats(board: Leaderboard) -> dict[str, Caveat]:
    """For the winners, and for the best encoding even if it is none; only where there is one."""
    metric, won = board.primary, winners(board)
    leaders = list(dict.fromkeys([*board.encodings[:1], *won]))
    against_rival = {}
    for rival in board.rivals[:1]:
        against_rival = judge({row: compare(row, rival, metric.name) for row in leaders})
    against_control = {}
    for control in controls(board)[:1]:
        others = (row for row in won if row is not control)
        against_control = judge({row: compare(row, control, metric.name) for row in others})

    found = {}
    for row in leaders:
        rival_lead, control_lead = against_rival.get(row), against_control.get(row)
        is_behind = rival_lead and as_loss(rival_lead.delta.mean, metric.lower_is_better) > 0
        is_level = control_lead and control_lead.verdict != "better"
        if is_behind or is_level:
            found[row.method] = Caveat(
                rival_lead if is_behind else None, control_lead if is_level else None
            )
    return found
