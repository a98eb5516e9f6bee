"""The tables that answer the paper's claims about accuracy, and those of the further studies."""

from statistics import fmean

from bench.results.comparison import compare
from benchmarks.reference.cases import (
    FORGETTING,
    HIDDEN,
    NULL,
    PAPER_SIZE,
    RATINGS,
    RHYTHM,
    TUNED,
    UNTUNED,
    Case,
)
from benchmarks.reference.evidence import RIVAL_COLUMN, Evidence, changes, grid
from benchmarks.reference.plan import AUTHORS, RELU_BRANCH, ROPE, SINE_BRANCH, SIREN, TIME_AWARE


def per_label(evidence: Evidence) -> str:
    labels = [(case, label) for case in TUNED for label in evidence.labels(case)]
    found = changes({
        (case, label, kind): evidence.compare(case, SIREN, ROPE, f"{kind}_{label}")
        for case, label in labels
        for kind in ("ne", "auc")
    })  # fmt: skip
    rows = [
        [
            evidence.name(case),
            f"`{label}`",
            found[case, label, "ne"],
            found[case, label, "auc"],
            f"{evidence.required(case, SIREN).mean(f'ne_{label}'):.4f}",
            evidence.rival_cell(case, f"ne_{label}"),
        ]
        for case, label in labels
    ]
    return grid(["log", "label", "NE ↓", "AUC ↑", "its NE", f"{RIVAL_COLUMN}'s NE"], rows)


def paper_size(evidence: Evidence) -> str:
    """The paper's own model: the mean NE, and then each label's."""
    names = (SIREN, AUTHORS)
    titles = {"ne": "mean"} | {f"ne_{label}": f"`{label}`" for label in evidence.labels(PAPER_SIZE)}
    found = changes({
        (metric, name): evidence.compare(PAPER_SIZE, name, ROPE, metric)
        for metric in titles
        for name in names
    })  # fmt: skip
    rows = [
        [
            title,
            *(found.get((metric, name), "") for name in names),
            f"{evidence.required(PAPER_SIZE, ROPE).mean(metric):.4f}",
            evidence.rival_cell(PAPER_SIZE, metric),
        ]
        for metric, title in titles.items()
    ]
    gains = [f"`{name}` against `{ROPE}`" for name in names]
    return grid(["NE ↓", *gains, f"`{ROPE}`", RIVAL_COLUMN], rows)


def _pairs_table(evidence: Evidence, cases: list[Case], pairs: dict[str, tuple[str, str]]) -> str:
    """A column per pair of encodings. A cell is empty where either has not run."""
    found = changes({
        (case, title): evidence.compare(case, name, reference)
        for case in cases
        for title, (name, reference) in pairs.items()
    })  # fmt: skip
    rows = []
    for case in cases:
        cells = [found.get((case, title), "") for title in pairs]
        if any(cells):
            name = f"{evidence.name(case)}, {case.heading}"
            rows.append([name, *cells, evidence.value(case, SIREN), evidence.rival_cell(case)])
    return grid(["data", *pairs, f"`{SIREN}`", RIVAL_COLUMN], rows)


def alternatives(evidence: Evidence) -> str:
    others = ("time-features", "to-rope", "clock-rope")
    pairs = {f"against `{name}`": (SIREN, name) for name in others}
    return _pairs_table(evidence, [*UNTUNED, *RATINGS, RHYTHM], pairs)


def branches(evidence: Evidence) -> str:
    pairs = {"sine branch alone": (SINE_BRANCH, SIREN), "ReLU branch alone": (RELU_BRANCH, SIREN)}
    return _pairs_table(evidence, [*UNTUNED, *RATINGS, HIDDEN], pairs)


def paper_ablation(evidence: Evidence) -> str:
    """The rows of the paper's table in our runs, beside its own change in the mean NE."""
    ablation = evidence.study("paper")
    case = Case(ablation.first.setup.data.name, ablation.first.setup.task)
    published = {name: fmean(values) for name, values in ablation.study.published["ne"].items()}
    others = [name for name in ablation.encodings if name != ROPE]
    found = changes({name: evidence.compare(case, name, ROPE) for name in others})
    rows = [[f"`{ROPE}`", evidence.value(case, ROPE), "", ""]]
    for name in others:
        in_paper = published[name] / published[ROPE] - 1
        rows.append([f"`{name}`", evidence.value(case, name), found[name], f"{in_paper:+.2%}"])
    rival = evidence.strongest_rival(case).method
    rows.append([f"`{rival}`, the {RIVAL_COLUMN}", evidence.value(case, rival), "", ""])
    return grid(["encoding", case.heading, f"against `{ROPE}`", "in the paper"], rows)


def controls(evidence: Evidence) -> str:
    found = changes({
        (case, name): evidence.compare(case, name, ROPE)
        for case in (RHYTHM, NULL, HIDDEN, FORGETTING)
        for name in (*TIME_AWARE, SINE_BRANCH, RELU_BRANCH, "spectral-rope")
    })  # fmt: skip
    rows = []
    for (case, name), change in found.items():
        rope, row = evidence.required(case, ROPE), evidence.required(case, name)
        values = [sample.value for sample in row.by_seed("ne").values()]
        rows.append([
            f"`{case.dataset}`",
            f"{rope.mean('oracle_ne'):.4f}",
            evidence.rival_cell(case),
            evidence.value(case, ROPE),
            f"`{name}`",
            f"{row.mean('ne'):.4f} ({min(values):.2f} to {max(values):.2f})",
            change,
        ])  # fmt: skip
    columns = ["synthetic data", "oracle", RIVAL_COLUMN, f"`{ROPE}`", "encoding"]
    return grid([*columns, "NE (range over seeds)", f"against `{ROPE}`"], rows)


def length(evidence: Evidence) -> str:
    study = evidence.study("length")
    metric = study.first.primary.name
    rows_of = {
        (row.method, arm): row for arm, board in study.arms.items() for row in board.encodings
    }
    found = changes({
        (name, arm): compare(rows_of[name, arm], rows_of[name, study.first_arm], metric)
        for name, arm in study.changed
    })  # fmt: skip
    rows = []
    for name in study.encodings:
        mean = rows_of[name, study.first_arm].mean(metric)
        rows.append([f"`{name}`", f"{mean:.4f}", found[name, "2×"], found[name, "4×"]])
        scalings = ("linear", "ntk", "yarn") if name == ROPE else ()
        for scaling in scalings:
            cells = (found[name, f"{times}, {scaling}"] for times in ("2×", "4×"))
            rows.append([f"`{name}`, {scaling}", "", *cells])
    return grid(["encoding", "1×", "2×", "4×"], rows)
