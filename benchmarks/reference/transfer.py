"""Whether the overall ranking carries over to other backbones."""

import numpy as np

from bench.defaults import CONTROL_ENCODING
from bench.errors import InputError
from bench.results.agreement import agreements_of
from bench.results.over_logs import typical_over_logs
from bench.results.overall import Overall
from bench.results.pairwise import gain_of, log_ratio
from bench.results.studies import Ablation
from bench.views.overall import noted_name
from benchmarks.reference.evidence import MAKE, RIVAL_COLUMN, Evidence, grid, marked
from benchmarks.reference.plan import ROPE
from benchmarks.reference.ranking import shown_encodings, shown_standings, standing


def backbones(evidence: Evidence) -> str:
    """Return the table of the core encodings' typical gains at each task, on each backbone."""
    rankings = evidence.rankings()
    studies = {each.first.name.task: _study_on_logs_of(each, evidence) for each in rankings}
    names = [name for name in shown_encodings(rankings) if name not in (ROPE, CONTROL_ENCODING)]
    headings = [
        *(noted_name(standing(rankings[0], name), quote="`") for name in names),
        f"the {RIVAL_COLUMN}",
        f"this backbone over `strong`, both with `{ROPE}`",
        "rank correlation with `strong`",
    ]
    columns = {
        f"{task}, `{arm}`": arm_column(on_logs, arm, names)
        for task, on_logs in studies.items()
        for arm in on_logs[0].arms
    }
    rows = [list(row) for row in zip(headings, *columns.values(), strict=True)]
    return grid([f"typical gain over `{ROPE}`", *columns], rows)


def _study_on_logs_of(ranking: Overall, evidence: Evidence) -> list[Ablation]:
    """Return the study on each of a ranking's tables. Raise `InputError` if one lacks it."""
    task = ranking.first.name.task
    found = [
        study
        for study in evidence.tables.ablations
        if (study.name, study.first.name.task) == ("backbone", task)
    ]
    if len(found) != len(ranking.boards):
        raise InputError(f"{evidence.folder} lacks the study backbone on some logs. {MAKE}")
    return found


def arm_column(on_logs: list[Ablation], arm: str, names: list[str]) -> list[str]:
    """Return the cells of one backbone, from the study on each log.

    They are the gains of the named encodings and of the strongest rival. Then come the baseline's
    gain over itself in the first arm, and the rank correlation with the first arm.
    """
    ranking = Overall([study.arms[arm] for study in on_logs], {})
    cells = [
        marked(f"{entry.duel.typical_gain:+z.2%}", entry.verdict)
        for entry in shown_standings(ranking, names)
    ]
    first_arm = on_logs[0].first_arm
    if arm == first_arm:
        return [*cells, "", ""]
    (spearman,) = (
        agreement.spearman
        for agreement in agreements_of(on_logs)
        if len(agreement.ablations) == len(on_logs)
        and (agreement.arm, agreement.other_arm) == (first_arm, arm)
    )
    return [*cells, f"{_baselines_gain(on_logs, arm):+z.2%}", f"{spearman:.2f}"]


def _baselines_gain(on_logs: list[Ablation], arm: str) -> float:
    """Return the typical gain of the baseline in this arm, over the baseline in the first."""
    ratios = [
        log_ratio(study.arms[arm].cells[ROPE].value.mean, study.first.cells[ROPE].value.mean)
        for study in on_logs
    ]
    (typical,) = typical_over_logs(np.array([ratios]))
    return gain_of(typical.value, on_logs[0].first.primary.lower_is_better)
