"""The tables that go beyond the declared tests: more encodings, and more logs."""

from bench.results.comparison import judge
from benchmarks.reference.cases import EVERY_ENCODING, RATINGS, Case
from benchmarks.reference.evidence import (
    HEADROOM_COLUMN,
    NO_HEADROOM,
    RIVAL_COLUMN,
    Evidence,
    change_text,
    changes,
    grid,
)
from benchmarks.reference.plan import FADE, ROPE, SIREN

_LEADERS = 5


def _ranked(evidence: Evidence, case: Case) -> list[str]:
    return [row.method for row in evidence.board(case).encodings if row.finished]


def leaders(evidence: Evidence) -> str:
    """The best few and the paper's, corrected over all that ran: the few were picked from those."""
    case = EVERY_ENCODING
    ranked = _ranked(evidence, case)
    names = [name for name in ranked if name != ROPE]
    rival = evidence.strongest_rival(case).method
    gains = changes({name: evidence.compare(case, name, ROPE) for name in names})
    leads = changes({name: evidence.compare(case, name, rival) for name in names})
    rows = [
        [
            f"`{name}`",
            f"{place} of {len(ranked)}",
            evidence.value(case, name),
            gains[name],
            leads[name],
        ]
        for place, name in enumerate(ranked, 1)
        if name in (*names[:_LEADERS], SIREN)
    ]
    against = [f"against `{ROPE}`", f"against the {RIVAL_COLUMN}, {evidence.rival_cell(case)}"]
    return grid(["encoding", "place", case.heading, *against], rows)


def ratings(evidence: Evidence) -> str:
    """A line for each table of every encoding, corrected over its headroom and all its gains."""
    rows = []
    for case in RATINGS:
        others = [name for name in _ranked(evidence, case) if name != ROPE]
        family = {name: evidence.compare(case, name, ROPE) for name in others}
        gains = judge(family | {HEADROOM_COLUMN: evidence.headroom(case)})
        headroom = gains.pop(HEADROOM_COLUMN, None)
        verdicts = [gain.verdict for gain in gains.values()]
        rows.append([
            f"{evidence.name(case)}, {case.heading}",
            change_text(headroom) if headroom else NO_HEADROOM,
            evidence.rival_cell(case),
            evidence.value(case, ROPE),
            f"{verdicts.count('better')} and {verdicts.count('worse')} of {len(others)}",
            f"`{others[0]}` {change_text(gains[others[0]])}",
            *(change_text(gains[name]) for name in (SIREN, FADE)),
        ])  # fmt: skip
    columns = ["log", HEADROOM_COLUMN, RIVAL_COLUMN, f"`{ROPE}`", "better and worse"]
    return grid([*columns, "best of them", f"`{SIREN}`", f"`{FADE}`"], rows)
