"""The tests that were declared in advance, and the tables that give their results."""

from bench.errors import InputError
from bench.grouping import grouped
from bench.results.comparison import Comparison, judge
from bench.results.render.leaderboards import p_value_text
from bench.tasks.metric import as_loss
from benchmarks.reference.cases import TUNED, Case
from benchmarks.reference.declaration import SEEDS, TESTS, DeclaredTest
from benchmarks.reference.evidence import MAKE, RIVAL_COLUMN, Evidence, change_text, grid, quoted
from benchmarks.reference.plan import FADE, ROPE, SIREN


def _case(test: DeclaredTest) -> Case:
    return Case(test.dataset, test.task).tuned


def _comparison(evidence: Evidence, test: DeclaredTest) -> Comparison | None:
    """A test is read on the declared seeds or not at all: no stopping once it looks good."""
    case = _case(test)
    for name in (test.encoding, test.baseline):
        seeds = sorted(evidence.required(case, name).by_seed(case.metric))
        if seeds != list(range(SEEDS)):
            raise InputError(
                f"{name} on {test.dataset} has {len(seeds)} seeds, and {SEEDS} are declared. {MAKE}"
            )
    return evidence.compare(case, test.encoding, test.baseline)


def results(evidence: Evidence) -> dict[DeclaredTest, Comparison]:
    """With Holm's correction within each family."""
    found: dict[DeclaredTest, Comparison] = {}
    for family in grouped(TESTS, lambda test: test.family).values():
        found |= judge({test: _comparison(evidence, test) for test in family})
    return found


def headline(evidence: Evidence) -> str:
    names = (ROPE, SIREN, FADE)
    of_siren = {
        test.dataset: result for test, result in results(evidence).items() if test.encoding == SIREN
    }
    rows = [
        [
            evidence.name(case),
            case.heading,
            evidence.rival_cell(case),
            *(evidence.value(case, name) for name in names),
            change_text(of_siren[case.dataset]),
        ]
        for case in TUNED
    ]
    columns = ["log", "metric", RIVAL_COLUMN, *quoted(*names), f"`{SIREN}` against `{ROPE}`"]
    return grid(columns, rows)


def declared_tests(evidence: Evidence) -> str:
    rows = []
    for test, result in results(evidence).items():
        case = _case(test)
        lower_is_better = evidence.board(case).primary.lower_is_better
        rows.append([
            test.family,
            f"{evidence.name(case)}, {case.heading}",
            f"`{test.encoding}` against `{test.baseline}`",
            change_text(result),
            p_value_text(result.p_value),
            f"{_seeds_ahead(result, lower_is_better)} of {SEEDS}",
            evidence.value(case, test.encoding),
            evidence.rival_cell(case),
        ])  # fmt: skip
    columns = ["family", "log", "test", "change", "p", "seeds ahead", "its mean", RIVAL_COLUMN]
    return grid(columns, rows)


def _seeds_ahead(result: Comparison, lower_is_better: bool) -> int:
    own, other = result.row.by_seed(result.metric), result.reference.by_seed(result.metric)
    return sum(as_loss(own[seed].value - other[seed].value, lower_is_better) < 0 for seed in own)
