"""The tables that ask where a gain comes from: headroom, rivals, placebos, backbone and tuning."""

from bench.defaults import CONTROL_ENCODING
from bench.results.comparison import Comparison, compare
from benchmarks.reference.cases import LARGER, NEXT_ALBUM, NEXT_FILM, TUNED, UNTUNED, Case
from benchmarks.reference.evidence import (
    HEADROOM_COLUMN,
    NO_HEADROOM,
    RIVAL_COLUMN,
    Evidence,
    changes,
    grid,
    quoted,
)
from benchmarks.reference.plan import MAIN_ENCODINGS, OTHER_BACKBONES, ROPE, SIREN, TIME_AWARE

_PLACEBOS = {"shuffled gaps": "gaps", "shifted clocks": "offset"}
_GAIN_COLUMNS = [f"`{name}` against `{ROPE}`" for name in TIME_AWARE]


def _headroom_table(evidence: Evidence, cases: list[Case]) -> str:
    """What the clock gives a rival, beside what it gives each encoding."""
    family: dict[tuple[Case, str], Comparison | None] = {}
    for case in cases:
        family[case, HEADROOM_COLUMN] = evidence.headroom(case)
        for name in TIME_AWARE:
            family[case, name] = evidence.compare(case, name, ROPE)
    found = changes(family)
    rows = [
        [
            f"{evidence.name(case)}, {case.heading}",
            found.get((case, HEADROOM_COLUMN), NO_HEADROOM),
            *(found.get((case, name), "") for name in TIME_AWARE),
            evidence.value(case, ROPE),
            evidence.rival_cell(case),
        ]
        for case in cases
    ]
    return grid(["log", HEADROOM_COLUMN, *_GAIN_COLUMNS, f"`{ROPE}`", RIVAL_COLUMN], rows)


def headroom(evidence: Evidence) -> str:
    return _headroom_table(evidence, TUNED)


def larger(evidence: Evidence) -> str:
    return _headroom_table(evidence, LARGER)


def against_rivals(evidence: Evidence) -> str:
    found = changes({
        (case, name): evidence.compare(case, name, evidence.strongest_rival(case).method)
        for case in TUNED
        for name in MAIN_ENCODINGS
    })  # fmt: skip
    rows = [
        [
            f"{evidence.name(case)}, {case.heading}",
            evidence.rival_cell(case),
            *(found.get((case, name), "") for name in MAIN_ENCODINGS),
        ]
        for case in TUNED
    ]
    return grid(["log", RIVAL_COLUMN, *quoted(*MAIN_ENCODINGS)], rows)


def placebos(evidence: Evidence) -> str:
    """Each encoding on the true times, against the baseline, the control and itself on fakes."""
    titles = [*quoted(ROPE, CONTROL_ENCODING), *(f"itself on {fake}" for fake in _PLACEBOS)]
    lines = [(case, name) for case in (*UNTUNED, NEXT_ALBUM) for name in TIME_AWARE]
    lines.append((NEXT_FILM, SIREN))
    family = {}
    for case, name in lines:
        fakes = (case.with_settings({"placebo": placebo}) for placebo in _PLACEBOS.values())
        references = [
            evidence.row(case, ROPE),
            evidence.row(case, CONTROL_ENCODING),
            *(evidence.row(fake, name) for fake in fakes),
        ]
        for title, reference in zip(titles, references, strict=True):
            if reference:
                row = evidence.required(case, name)
                family[case, name, title] = compare(row, reference, case.metric)
    found = changes(family)
    rows = []
    for case, name in lines:
        is_first = name == TIME_AWARE[0]
        rows.append([
            f"{evidence.name(case)}, {case.heading}" if is_first else "",
            evidence.rival_cell(case) if is_first else "",
            f"{evidence.value(case, name)} `{name}`",
            *(found.get((case, name, title), "") for title in titles),
        ])  # fmt: skip
    return grid(["log", RIVAL_COLUMN, "encoding", *(f"against {title}" for title in titles)], rows)


def query_time(evidence: Evidence) -> str:
    """SIREN-RoPE against the baseline, with and without the time of the request."""
    family = {}
    for case in (*UNTUNED, NEXT_ALBUM):
        if blind := evidence.row(case.with_settings({"query_time": "last-event"}), SIREN):
            family[case, "request"] = evidence.compare(case, SIREN, ROPE)
            family[case, "last event"] = compare(blind, evidence.required(case, ROPE), case.metric)
    found = changes(family)
    rows = [
        [
            f"{evidence.name(case)}, {case.heading}",
            found[case, "request"],
            found[case, "last event"],
            evidence.value(case, ROPE),
            evidence.rival_cell(case),
        ]
        for case in dict.fromkeys(case for case, _ in found)
    ]
    times = ["with the request's time", "with the last event's"]
    return grid(["log", *times, f"`{ROPE}`", RIVAL_COLUMN], rows)


def backbones(evidence: Evidence) -> str:
    """Only for logs where some other backbone has run."""
    cases = []
    for case in UNTUNED:
        others = [case.with_settings({"backbone": name}) for name in OTHER_BACKBONES]
        run = [other for other in others if evidence.row(other, ROPE)]
        if run:
            cases += [case, *run]
    found = changes(
        {(case, name): evidence.compare(case, name, ROPE) for case in cases for name in TIME_AWARE}
    )
    rows = [
        [
            f"{evidence.name(case)}, {case.heading}",
            *(found.get((case, name), "") for name in TIME_AWARE),
            evidence.value(case, ROPE),
            evidence.rival_cell(case),
        ]
        for case in cases
    ]
    return grid(["log", *_GAIN_COLUMNS, f"`{ROPE}`", RIVAL_COLUMN], rows)


def tuning(evidence: Evidence) -> str:
    rows = [
        [
            f"{evidence.name(case)}, {case.heading}",
            *(_before_and_after(evidence, case, name) for name in MAIN_ENCODINGS),
        ]
        for case in UNTUNED
    ]
    return grid(["log", *quoted(*MAIN_ENCODINGS)], rows)


def _before_and_after(evidence: Evidence, case: Case, name: str) -> str:
    """On the seeds that both have."""
    untuned, tuned = evidence.row(case, name), evidence.row(case.tuned, name)
    if not (untuned and tuned):
        return ""
    return f"{untuned.mean(case.metric):.4f} → {tuned.mean(case.metric, seeds_of=untuned):.4f}"
