"""The tables that ask where a score comes from: trend, the user's own clock, and counting."""

from bench.results.comparison import Comparison
from benchmarks.reference.cases import SEALED, Case
from benchmarks.reference.evidence import RIVAL_COLUMN, Evidence, gains, grid, quoted
from benchmarks.reference.plan import DECLARED, ROPE, TIME_AWARE

_HEADROOM = "time headroom"


def trend(evidence: Evidence) -> str:
    """From counts that end with training, through live ones, to the user's own clock."""
    names = ("popularity", "trending", "blend", "blend-clock", ROPE)
    rows = [
        [evidence.name(case), *(evidence.value(case, name) for name in names)]
        for case in SEALED
        if case.task == "next-item"
    ]
    return grid(["NDCG@10", *quoted(*names)], rows)


def headroom(evidence: Evidence) -> str:
    """What the clock gives a rival, beside what it gives each encoding."""
    family: dict[tuple[Case, str], Comparison | None] = {}
    for case in SEALED:
        family[case, _HEADROOM] = evidence.headroom(case)
        family |= {(case, name): evidence.compare(case, name, ROPE) for name in TIME_AWARE}
    found = gains(family)
    rows = [
        [
            evidence.name(case),
            *(found[case, name] for name in (_HEADROOM, *TIME_AWARE)),
            evidence.rival_cell(case),
        ]
        for case in SEALED
    ]
    return grid(["log", _HEADROOM, *quoted(*TIME_AWARE), RIVAL_COLUMN], rows)


def against_rivals(evidence: Evidence) -> str:
    found = gains({
        (case, name): evidence.compare(case, name, evidence.strongest_rival(case).method)
        for case in SEALED
        for name in DECLARED
    })  # fmt: skip
    rows = [
        [evidence.name(case), evidence.rival_cell(case), *(found[case, name] for name in DECLARED)]
        for case in SEALED
    ]
    return grid(["log", RIVAL_COLUMN, *quoted(*DECLARED)], rows)
