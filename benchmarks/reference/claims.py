"""The tables that answer the paper's claims."""

from bench.report.leaderboard import interval, metric_title
from benchmarks.reference.evidence import Comparison, Evidence, Place, changes, grid, mean
from benchmarks.reference.plan import FOURSQUARE, HIDDEN, KUAIRAND, MOVIES, MUSIC, NULL, RHYTHM

ROPE, SIREN = "rope", "siren-rope"
FEED, CHECK_INS = Place(KUAIRAND, "engagement"), Place(FOURSQUARE, "next-item")
LABELLED = [FEED, Place(MOVIES, "engagement"), Place(MUSIC, "engagement")]
REAL = [*LABELLED, CHECK_INS, Place(MOVIES, "next-item"), Place(MUSIC, "next-item")]
CONTROLS = {name: Place(name, "engagement") for name in (RHYTHM, NULL, HIDDEN)}


def against_rope(
    evidence: Evidence, place: Place, metric: str = "", encoding: str = SIREN, setup: str = "quick"
) -> Comparison:
    row, rope = (evidence.required(place, name, setup) for name in (encoding, ROPE))
    return Comparison(row, rope, metric or place.metric)


def primary(evidence: Evidence) -> str:
    rope, siren = (evidence.required(FEED, name) for name in (ROPE, SIREN))
    delta = Comparison(siren, rope, "ne").delta
    own, other = siren.by_seed("ne"), rope.by_seed("ne")
    ahead = sum(own[seed][0] < other[seed][0] for seed in own)
    trivial = evidence.required(FEED, "smoothed-rates")
    against = changes({"": Comparison(siren, trivial, "ne")})[""]
    row = [f"{mean(rope, 'ne'):.4f}", f"{mean(siren, 'ne'):.4f}"]
    row += [f"{delta.mean:+.4f} {interval(delta, '+.4f')}"]
    row += ["<0.001" if delta.p_value < 0.001 else f"{delta.p_value:.3f}", f"{ahead} of {len(own)}"]
    row += [f"{mean(trivial, 'ne'):.4f}", against]
    columns = ["`rope` NE ↓", "`siren-rope` NE ↓", "difference", "p", "seeds ahead"]
    return grid([*columns, "`smoothed-rates` NE ↓", "`siren-rope` against it"], [row])


def headline(evidence: Evidence) -> str:
    pairs = {place: against_rope(evidence, place) for place in (*REAL, CONTROLS[RHYTHM])}
    rows = []
    for place, change in changes(pairs).items():
        pair, board = pairs[place], evidence.board(place)
        trained = [row for row in board.rows if row.finished and not row.trivial]
        trivial = next(row for row in board.rows if row.trivial)
        rows.append([
            evidence.name(place),
            metric_title(place.metric),
            *(f"{mean(row, place.metric):.4f}" for row in (trivial, pair.reference, pair.row)),
            change,
            f"`{trained[0].encoding}` {mean(trained[0], place.metric):.4f}, of {len(trained)}",
        ])  # fmt: skip
    return grid(["data", "metric", "trivial", "`rope`", "`siren-rope`", "change", "best"], rows)


def per_label(evidence: Evidence) -> str:
    family = {
        (place, name): against_rope(evidence, place, name)
        for place in LABELLED
        for name in evidence.board(place).metrics
        if name.startswith(("ne_", "auc_"))
    }
    found = changes(family)
    labels = [(place, name.removeprefix("ne_")) for place, name in family if name.startswith("ne_")]
    rows = [
        [
            evidence.name(place),
            f"`{label}`",
            found[place, f"ne_{label}"],
            found[place, f"auc_{label}"],
        ]
        for place, label in labels
    ]
    return grid(["data", "label", "NE ↓", "AUC ↑"], rows)


def _against(evidence: Evidence, places: list[Place], pairs: dict[str, tuple[str, str]]) -> str:
    """A column per pair of encodings. A cell is empty where either has not run."""
    family = {
        (place, title): Comparison(row, reference, place.metric)
        for place in places
        for title, (name, other) in pairs.items()
        if (row := evidence.row(place, name)) and (reference := evidence.row(place, other))
    }
    found = changes(family)
    rows = [
        [evidence.name(place), metric_title(place.metric), *cells]
        for place in places
        if any(cells := [found.get((place, title), "") for title in pairs])
    ]
    return grid(["data", "metric", *pairs], rows)


def rivals(evidence: Evidence) -> str:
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
    arms = {
        "true times": "quick",
        "gaps shuffled": "quick+placebo=gaps",
        "clocks shifted": "quick+placebo=offset",
        "no request time": "quick+query_time=last-event",
    }
    places = [FEED, CHECK_INS, CONTROLS[RHYTHM]]
    family = {
        (place, arm): Comparison(row, evidence.required(place, ROPE), place.metric)
        for place in places
        for arm, setup in arms.items()
        if (row := evidence.row(place, SIREN, setup))
    }
    found, rows = changes(family), []
    for (place, arm), each in family.items():
        true = family[place, "true times"].row
        base, kept, whole = (
            mean(r, each.metric, each.row) for r in (each.reference, each.row, true)
        )
        lost = "" if each.row is true else f"{(whole - kept) / (whole - base):.0%}"
        name = f"{evidence.name(place)}, {metric_title(each.metric)}" if each.row is true else ""
        rows.append([name, arm, f"{kept:.4f}", found[place, arm], lost])
    return grid(["data", "arm", "`siren-rope`", "against `rope`", "share of the gain lost"], rows)


def controls(evidence: Evidence) -> str:
    names = (SIREN, "siren-rope-sine", "siren-rope-mlp", "spectral-rope")
    family = {
        (place, name): Comparison(row, evidence.required(place, ROPE), "ne")
        for place in CONTROLS.values()
        for name in names
        if (row := evidence.row(place, name))
    }
    rows = []
    for (place, name), change in changes(family).items():
        each = family[place, name]
        oracle, base = (mean(each.reference, metric) for metric in ("oracle_ne", "ne"))
        values = [value for value, _ in each.row.by_seed("ne").values()]
        rows.append([
            f"`{place.dataset}`",
            f"{oracle:.4f}",
            f"{base:.4f}",
            f"`{name}`",
            f"{mean(each.row, 'ne'):.4f} ({min(values):.2f} to {max(values):.2f})",
            change,
            f"{(base - mean(each.row, 'ne')) / (base - oracle):.0%}",
        ])  # fmt: skip
    columns = ["synthetic data", "oracle", "`rope`", "encoding", "NE (range over seeds)"]
    return grid([*columns, "against `rope`", "gap closed"], rows)
