"""The tests that were declared in advance, and the tables of the sealed logs."""

from bench.errors import InputError
from bench.results.comparison import Comparison, judge
from bench.results.overall import overall_of
from bench.results.render.leaderboards import p_value_text
from bench.results.render.table import number
from bench.tasks.metric import as_loss
from benchmarks.reference.cases import SEALED, Case
from benchmarks.reference.declaration import SEEDS, TESTS, TRIALS, DeclaredTest
from benchmarks.reference.evidence import MAKE, RIVAL_COLUMN, Evidence, gain_cell, grid, quoted
from benchmarks.reference.plan import DECLARED, ROPE


def _case(test: DeclaredTest) -> Case:
    return Case(test.dataset, test.task, trials=TRIALS)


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
    """With Holm's correction over them all."""
    return judge({test: _comparison(evidence, test) for test in TESTS})


def scores(evidence: Evidence) -> str:
    rows = [
        [
            evidence.name(case),
            case.heading,
            *(evidence.value(case, name) for name in DECLARED),
            evidence.rival_cell(case),
        ]
        for case in SEALED
    ]
    return grid(["log", "metric", *quoted(*DECLARED), RIVAL_COLUMN], rows)


def declared_tests(evidence: Evidence) -> str:
    rows = []
    for test, result in results(evidence).items():
        case = _case(test)
        lower_is_better = evidence.board(case).primary.lower_is_better
        rows.append([
            f"`{test.encoding}` against `{test.baseline}`" * (case == SEALED[0]),
            evidence.name(case),
            gain_cell(result),
            p_value_text(result.p_value),
            f"{_seeds_ahead(result, lower_is_better)} of {SEEDS}",
            evidence.rival_cell(case),
        ])  # fmt: skip
    return grid(["test", "log", "gain", "p", "seeds ahead", RIVAL_COLUMN], rows)


def _seeds_ahead(result: Comparison, lower_is_better: bool) -> int:
    own, other = result.row.by_seed(result.metric), result.reference.by_seed(result.metric)
    return sum(as_loss(own[seed].value - other[seed].value, lower_is_better) < 0 for seed in own)


def sealed_ranking(evidence: Evidence) -> str:
    """The encodings, and the first of the rivals."""
    boards = [evidence.board(case) for case in SEALED]
    rows = []
    for ranking in overall_of(boards, evidence.tables.store.findings("cost")):
        rival = next(entry for entry in ranking.standings if entry.kind == "rival")
        shown = [entry for entry in ranking.standings if entry.kind != "rival" or entry is rival]
        for entry in shown:
            low, high = (number(end, "+.2%") for end in entry.interval)
            is_judged = entry.kind != "baseline"
            rows.append([
                ranking.first.name.task * (entry is shown[0]),
                f"`{entry.method}`" + f", the {RIVAL_COLUMN}" * (entry is rival),
                f"{entry.gain:+.2%}" * is_judged,
                f"{low} to {high}" * bool(low and is_judged),
                f"{entry.win_rate * len(ranking.boards):g} of {len(ranking.boards)}" * is_judged,
                number(entry.training_cost, ".2f"),
            ])  # fmt: skip
    columns = [f"gain over `{ROPE}`", "95% interval over logs", "logs ahead"]
    return grid(["task", "entry", *columns, f"a step's time ÷ `{ROPE}`'s"], rows)
