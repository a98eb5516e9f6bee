"""The suite's overall ranking, with both tasks in one table."""

from statistics import fmean

from bench.defaults import CONTROL_ENCODING, CORE_ENCODINGS
from bench.results.overall import Overall, Standing
from bench.views.numbers import number
from benchmarks.reference.declaration import LOGS_OF_TASK
from benchmarks.reference.evidence import RIVAL_COLUMN, Evidence, grid, marked


def standing(ranking: Overall, name: str) -> Standing:
    return next(entry for entry in ranking.standings if entry.method == name)


def shown_encodings(rankings: list[Overall]) -> list[str]:
    """Return the core encodings and the control, by their typical gains at the two tasks."""

    def gain(name: str) -> float:
        return fmean(standing(ranking, name).duel.typical_gain for ranking in rankings)

    return sorted((*CORE_ENCODINGS, CONTROL_ENCODING), key=gain, reverse=True)


def shown_standings(ranking: Overall, names: list[str]) -> list[Standing]:
    """Return the standings of these encodings, and then that of the strongest rival."""
    assert ranking.strongest_rival
    return [*(standing(ranking, name) for name in names), ranking.strongest_rival]


def overall_ranking(evidence: Evidence) -> str:
    """Return the table of the core encodings' typical gains and costs at both tasks."""
    rankings = evidence.rankings()
    names = shown_encodings(rankings)
    columns = ["entry"]
    rows = [[f"`{name}`"] for name in names] + [[f"the {RIVAL_COLUMN}"]]
    for ranking in rankings:
        held_out = [
            board for board in ranking.boards if board.name.dataset in LOGS_OF_TASK[board.name.task]
        ]
        sealed = Overall(held_out, ranking.costs)
        task = ranking.first.name.task
        columns += [
            f"{task}, {len(ranking.boards)} logs",
            f"mean of {len(held_out)} sealed",
            "cost",
        ]
        for row, entry in zip(rows, shown_standings(ranking, names), strict=True):
            row += _cells(entry, standing(sealed, entry.method))
    return grid(columns, rows)


def _cells(entry: Standing, on_sealed: Standing) -> list[str]:
    """Return an entry's cells at one task: its gain, its gain on the sealed logs, and its cost."""
    cost = number(entry.training_cost, ".2f")
    if entry.kind == "baseline":
        return ["", "", cost]
    gain = "{:+.2%} ({:+.1%} to {:+.1%})".format(
        entry.duel.typical_gain, *entry.duel.typical_interval
    )
    name = f" `{entry.method}`" if entry.kind == "rival" else ""
    return [marked(gain, entry.verdict) + name, f"{on_sealed.gain:+.2%}", cost]
