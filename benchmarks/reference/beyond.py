"""The tables beyond the paper's claims: tuning, the other encodings, and the further studies."""

from bench.analysis.comparison import compare
from bench.analysis.rows import Row
from bench.grouping import grouped
from benchmarks.reference.claims import CHECK_INS, FEED, ROPE, SIREN, against_rope
from benchmarks.reference.evidence import DataTask, Evidence, changes, grid
from benchmarks.reference.plan import COMPARED, MOVIES

_MOVIES = [DataTask(MOVIES, "engagement"), DataTask(MOVIES, "next-item")]


def tuning(evidence: Evidence) -> str:
    family = {case: against_rope(evidence, case, tuned=True) for case in _MOVIES}
    rows = []
    for case, change in changes(family).items():
        pair = family[case]
        steps = (
            f"{evidence.required(case, row.method).mean(case.metric, row):.4f} → "
            f"{row.mean(case.metric):.4f}"
            for row in (pair.reference, pair.row)
        )
        name = evidence.name(case)
        rows.append(
            [name, case.heading, str(evidence.board(case, tuned=True).setup.trials), *steps, change]
        )
    return grid(["data", "metric", "trials", "`rope`", "`siren-rope`", "change, both tuned"], rows)


def core(evidence: Evidence) -> str:
    columns = [(FEED, False), (CHECK_INS, False), *((case, True) for case in _MOVIES)]
    others = [name for name in COMPARED if name != ROPE]
    found = changes({
        (name, case): against_rope(evidence, case, encoding=name, tuned=tuned)
        for name in others
        for case, tuned in columns
    })  # fmt: skip
    titles = [
        f"{evidence.name(case)}{', tuned' * tuned}, {case.heading}" for case, tuned in columns
    ]
    rows = [[f"`{name}`", *(found[name, case] for case, _ in columns)] for name in others]
    return grid(["against `rope`", *titles], rows)


def sensitivity(evidence: Evidence) -> str:
    study = evidence.study("sensitivity")
    arms = {arm: _row(board.rows, SIREN) for arm, board in study.arms.items()}
    defaults, metric = next(iter(arms.values())), study.first.primary.name
    found = changes({
        arm: compare(row, defaults, metric) for arm, row in arms.items() if row is not defaults
    })  # fmt: skip
    usual = {"omega0": 10, "width": 64}
    cells = {
        (options["omega0"], options["width"]): found.get(arm, f"{row.mean(metric):.4f}")
        for arm, row in arms.items()
        if "clamp" not in (options := usual | row.records[0].spec.options)
    }
    widths = sorted({width for _, width in cells})
    rows = [
        [f"ω₀ = {omega:g}", *(cells[key] for key in own)]
        for omega, own in grouped(sorted(cells), lambda key: key[0]).items()
    ]
    clamped = found["long-range time clamped"]
    rows.append(["clamped", *(clamped * (width == usual["width"]) for width in widths)])
    return grid([study.first.primary.heading, *(f"width {width}" for width in widths)], rows)


def _against_first_arm(
    evidence: Evidence, name: str
) -> tuple[dict[str, str], dict[tuple[str, str], str]]:
    """Each encoding's mean in the first arm, and its change in each arm that concerns it."""
    study = evidence.study(name)
    metric = study.first.primary.name
    first = {each: _row(study.first.rows, each) for each in study.encodings}
    family = {
        (each, arm): compare(_row(study.arms[arm].rows, each), first[each], metric)
        for each, arm in study.changed
    }
    return {each: f"{row.mean(metric):.4f}" for each, row in first.items()}, changes(family)


def order(evidence: Evidence) -> str:
    means, found = _against_first_arm(evidence, "order")
    first, *arms = evidence.study("order").arms
    rows = [[f"`{name}`", means[name], *(found[name, arm] for arm in arms)] for name in means]
    return grid(["encoding", first, *arms], rows)


def length(evidence: Evidence) -> str:
    means, found = _against_first_arm(evidence, "length")
    rows = []
    for name in means:
        rows.append([f"`{name}`", means[name], found[name, "2×"], found[name, "4×"]])
        for scaling in ("linear", "ntk", "yarn") * (name == ROPE):
            cells = (found[name, f"{times}, {scaling}"] for times in ("2×", "4×"))
            rows.append([f"`{name}`, {scaling}", "", *cells])
    return grid(["encoding", "1×", "2×", "4×"], rows)


def _row(rows: list[Row], encoding: str) -> Row:
    return next(row for row in rows if row.method == encoding)
