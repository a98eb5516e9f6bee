"""The tables that answer the paper's claims."""

from typing import Any

from bench.analysis.comparison import Comparison, compare, judge
from bench.report.leaderboard import p_value_text
from bench.report.table import interval
from benchmarks.reference.evidence import DataTask, Evidence, changes, grid
from benchmarks.reference.plan import FOURSQUARE, HIDDEN, KUAIRAND, MOVIES, MUSIC, NULL, RHYTHM

ROPE, SIREN = "rope", "siren-rope"
FEED, CHECK_INS = DataTask(KUAIRAND, "engagement"), DataTask(FOURSQUARE, "next-item")
LABELLED = [FEED, DataTask(MOVIES, "engagement"), DataTask(MUSIC, "engagement")]
REAL = [*LABELLED, CHECK_INS, DataTask(MOVIES, "next-item"), DataTask(MUSIC, "next-item")]
CONTROLS = {name: DataTask(name, "engagement") for name in (RHYTHM, NULL, HIDDEN)}


def against_rope(
    evidence: Evidence, case: DataTask, metric: str = "", encoding: str = SIREN, tuned: bool = False
) -> Comparison:
    row, rope = (evidence.required(case, name, tuned) for name in (encoding, ROPE))
    comparison = compare(row, rope, metric or case.metric)
    assert comparison, "the two rows share no seed"
    return comparison


def primary(evidence: Evidence) -> str:
    rope, siren = (evidence.required(FEED, name) for name in (ROPE, SIREN))
    delta = against_rope(evidence, FEED).delta
    own, other = siren.by_seed("ne"), rope.by_seed("ne")
    ahead = sum(own[seed][0] < other[seed][0] for seed in own)
    rival = evidence.required(FEED, "smoothed-rates")
    against = changes({"": compare(siren, rival, "ne")})[""]
    row = [f"{rope.mean('ne'):.4f}", f"{siren.mean('ne'):.4f}"]
    row += [f"{delta.mean:+.4f} {interval(delta, '+.4f')}"]
    row += [p_value_text(delta.p_value), f"{ahead} of {len(own)}"]
    row += [f"{rival.mean('ne'):.4f}", against]
    columns = ["`rope` NE ↓", "`siren-rope` NE ↓", "difference", "p", "seeds ahead"]
    return grid([*columns, "`smoothed-rates` NE ↓", "`siren-rope` against it"], [row])


def headline(evidence: Evidence) -> str:
    pairs = {case: against_rope(evidence, case) for case in (*REAL, CONTROLS[RHYTHM])}
    rows = []
    for case, change in changes(pairs).items():
        pair, board = pairs[case], evidence.board(case)
        trained = [row for row in board.encodings if row.finished]
        rival = board.rivals[0]
        rows.append([
            evidence.name(case),
            case.heading,
            *(f"{row.mean(case.metric):.4f}" for row in (rival, pair.reference, pair.row)),
            change,
            f"`{trained[0].method}` {trained[0].mean(case.metric):.4f}, of {len(trained)}",
        ])  # fmt: skip
    return grid(["data", "metric", "rival", "`rope`", "`siren-rope`", "change", "best"], rows)


def per_label(evidence: Evidence) -> str:
    family = {
        (case, name): against_rope(evidence, case, name)
        for case in LABELLED
        for name in evidence.board(case).metrics
        if name.startswith(("ne_", "auc_"))
    }
    found = changes(family)
    labels = [(case, name.removeprefix("ne_")) for case, name in family if name.startswith("ne_")]
    rows = [
        [
            evidence.name(case),
            f"`{label}`",
            found[case, f"ne_{label}"],
            found[case, f"auc_{label}"],
        ]
        for case, label in labels
    ]
    return grid(["data", "label", "NE ↓", "AUC ↑"], rows)


def _against(evidence: Evidence, cases: list[DataTask], pairs: dict[str, tuple[str, str]]) -> str:
    """A column per pair of encodings. A cell is empty where either has not run."""
    family = {
        (case, title): compare(row, reference, case.metric)
        for case in cases
        for title, (name, other) in pairs.items()
        if (row := evidence.row(case, name)) and (reference := evidence.row(case, other))
    }
    found = changes(family)
    rows = [
        [evidence.name(case), case.heading, *cells]
        for case in cases
        if any(cells := [found.get((case, title), "") for title in pairs])
    ]
    return grid(["data", "metric", *pairs], rows)


def alternatives(evidence: Evidence) -> str:
    others = ("time-features", "to-rope", "clock-rope")
    pairs = {f"against `{name}`": (SIREN, name) for name in others}
    return _against(evidence, [*REAL, CONTROLS[RHYTHM]], pairs)


def branches(evidence: Evidence) -> str:
    pairs = {
        "sine branch alone": ("siren-rope-sine", SIREN),
        "ReLU branch alone": ("siren-rope-mlp", SIREN),
    }
    return _against(evidence, [*REAL, *CONTROLS.values()], pairs)


def placebos(evidence: Evidence) -> str:
    """`rope` reads no time, so its runs on the true times serve every arm."""
    arms: dict[str, dict[str, Any]] = {
        "true times": {},
        "gaps shuffled": {"placebo": "gaps"},
        "clocks shifted": {"placebo": "offset"},
        "no request time": {"query_time": "last-event"},
    }
    cases = [FEED, CHECK_INS, CONTROLS[RHYTHM]]
    family = judge({
        (case, arm): compare(row, evidence.required(case, ROPE), case.metric)
        for case in cases
        for arm, settings in arms.items()
        if (row := evidence.row(case, SIREN, settings))
    })  # fmt: skip
    found, rows = changes(family), []
    for (case, arm), each in family.items():
        true = family[case, "true times"].row
        base, kept, whole = (
            r.mean(each.metric, each.row) for r in (each.reference, each.row, true)
        )
        lost = "" if each.row is true else f"{(whole - kept) / (whole - base):.0%}"
        name = f"{evidence.name(case)}, {case.heading}" if each.row is true else ""
        rows.append([name, arm, f"{kept:.4f}", found[case, arm], lost])
    return grid(["data", "arm", "`siren-rope`", "against `rope`", "share of the gain lost"], rows)


def controls(evidence: Evidence) -> str:
    names = (SIREN, "siren-rope-sine", "siren-rope-mlp", "spectral-rope")
    family = {
        (case, name): against_rope(evidence, case, encoding=name)
        for case in CONTROLS.values()
        for name in names
        if evidence.row(case, name)
    }
    rows = []
    for (case, name), change in changes(family).items():
        each = family[case, name]
        oracle, base = (each.reference.mean(metric) for metric in ("oracle_ne", "ne"))
        values = [value for value, _ in each.row.by_seed("ne").values()]
        rows.append([
            f"`{case.dataset}`",
            f"{oracle:.4f}",
            f"{base:.4f}",
            f"`{name}`",
            f"{each.row.mean('ne'):.4f} ({min(values):.2f} to {max(values):.2f})",
            change,
            f"{(base - each.row.mean('ne')) / (base - oracle):.0%}",
        ])  # fmt: skip
    columns = ["synthetic data", "oracle", "`rope`", "encoding", "NE (range over seeds)"]
    return grid([*columns, "against `rope`", "gap closed"], rows)
