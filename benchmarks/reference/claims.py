"""The tables that answer the paper's claims about accuracy."""

from statistics import fmean

from benchmarks.reference.cases import PAPER_SIZE, SEALED, Case
from benchmarks.reference.evidence import RIVAL_COLUMN, Evidence, gains, grid
from benchmarks.reference.plan import KUAIRAND, ROPE, SIREN


def per_label(evidence: Evidence) -> str:
    """Return the table of SIREN-RoPE's gains over RoPE on each label of the sealed logs."""
    return _label_table(evidence, SEALED)


def at_paper_size(evidence: Evidence) -> str:
    """Return the table of SIREN-RoPE's gains over RoPE on each label, in the paper's own model."""
    return _label_table(evidence, [PAPER_SIZE])


def _label_table(evidence: Evidence, cases: list[Case]) -> str:
    labels = [(case, label) for case in cases for label in evidence.labels(case)]
    found = gains({
        (case, label, kind): evidence.compare(case, SIREN, ROPE, f"{kind}_{label}")
        for case, label in labels
        for kind in ("ne", "auc")
    })  # fmt: skip
    rows = [
        [
            evidence.name(case) if label == evidence.labels(case)[0] else "",
            f"`{label}`",
            found[case, label, "ne"],
            found[case, label, "auc"],
            f"{evidence.required(case, SIREN).mean(f'ne_{label}'):.4f}",
            evidence.rival_cell(case, f"ne_{label}"),
        ]
        for case, label in labels
    ]
    columns = ["gain in NE", "gain in AUC", f"NE of `{SIREN}`", f"NE of the {RIVAL_COLUMN}"]
    return grid(["log", "label", *columns], rows)


def paper_ablation(evidence: Evidence) -> str:
    """Return the paper's table as our runs give it, beside the paper's own gains in mean NE."""
    ablation = evidence.study("paper", KUAIRAND)
    setup = ablation.first.setup
    case = Case(setup.data.name, setup.task, profile=setup.profile)
    published = {name: fmean(values) for name, values in ablation.study.published["ne"].items()}
    others = [name for name in ablation.encodings if name != ROPE and evidence.row(case, name)]
    found = gains({name: evidence.compare(case, name, ROPE) for name in others})
    rows = [[f"`{ROPE}`", evidence.value(case, ROPE), "", ""]]
    for name in others:
        in_paper = 1 - published[name] / published[ROPE]
        rows.append([f"`{name}`", evidence.value(case, name), found[name], f"{in_paper:+.2%}"])
    rival = evidence.strongest_rival(case).method
    rows.append([f"`{rival}`, the {RIVAL_COLUMN}", evidence.value(case, rival), "", ""])
    return grid([evidence.name(case), case.heading, f"gain over `{ROPE}`", "in the paper"], rows)
