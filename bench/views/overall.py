"""The overall ranking for people: its answer in words, its tables, and its two plots."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from bench.results.leaderboard import Leaderboard
from bench.results.over_logs import FEWEST_LOGS
from bench.results.overall import Overall, Standing
from bench.views.about import about_of
from bench.views.numbers import ends_text, gain_in_words, gain_text, number, p_value_text
from bench.views.plots import Picture, as_gain
from bench.views.table import Table

SECOND_HAND = "second-hand"
SECOND_HAND_MEANING = (
    "A second-hand encoding follows other people's accounts of its method, and may differ from its "
    "authors' version."
)
_NAMED = 8
"""In a plot of many entries, this many of the best are named."""


def logs_text(ranking: Overall) -> str:
    """Return the number of a ranking's logs in words, as in `3 synthetic logs`."""
    count = len(ranking.boards)
    noun = "log" if count == 1 else "logs"
    return f"{count} synthetic {noun}" if ranking.first.name.synthetic else f"{count} {noun}"


def overall_title(ranking: Overall) -> str:
    """Return the title of a ranking, with its task and its set-up."""
    name = ranking.first.name
    return f"Overall, on {logs_text(ranking)} · {name.task} · {name.setup_title}"


def ranked_gain(ranking: Overall, entry: Standing) -> tuple[float, tuple[float, float]]:
    """Return the gain by which an entry is ranked, and the interval of that gain."""
    if ranking.can_decide:
        return entry.duel.typical_gain, entry.duel.typical_interval
    return entry.gain, entry.interval


def ranked_gain_title(ranking: Overall) -> str:
    """Return the name of the gain by which entries are ranked, as in `mean gain over rope`."""
    return f"{ranking.kind_of_gain} gain over {ranking.first.baseline}"


def log_heading(ranking: Overall, board: Leaderboard) -> str:
    """Return the name of one of a ranking's logs, with a mark if that log is held out."""
    return board.name.dataset + (" (sealed)" if board in ranking.sealed else "")


def entry_note(entry: Standing) -> str:
    """Return `rival`, `control` or `second-hand` if the entry is one of these, or else ""."""
    if entry.kind in ("rival", "control"):
        return entry.kind
    rows = [comparison.row for comparison in entry.on_tables.values()]
    return SECOND_HAND if rows and about_of(rows).is_second_hand else ""


def noted_name(entry: Standing, quote: str = "") -> str:
    """Return an entry's name between two `quote` marks, and then any note in brackets."""
    name, note = f"{quote}{entry.method}{quote}", entry_note(entry)
    return f"{name} ({note})" if note else name


def _gain(ranking: Overall, entry: Standing) -> str:
    """Return the gain by which an entry is ranked, as words for a sentence."""
    words = gain_in_words(*ranked_gain(ranking, entry), over="logs")
    return f"typically {words}" if ranking.can_decide else f"on average {words}"


def overall_answers(ranking: Overall) -> dict[str, str]:
    """Return the questions that a ranking answers, each with its answer in sentences."""
    baseline = ranking.first.baseline
    logs = len(ranking.boards)
    metric = ranking.first.primary.title
    contenders = ranking.contenders
    if len(contenders) < 2:
        return {"Which is best?": f"No two encodings have a result on all {logs} of these logs."}
    best, second, *_ = contenders
    if best.kind == "baseline":
        gain = _gain(ranking, second)
        which = f"{baseline}, the baseline. Next is {second.method}: {gain} in {metric}."
    else:
        which = f"{best.method}. It gains {_gain(ranking, best)} in {metric} over {baseline}."
    return {
        "Which is best?": which,
        "How sure is that?": _how_sure(ranking, best, second),
        "At what cost?": _cost(best, baseline),
        "Is counting as good?": _against_rivals(ranking, best),
    }


def _how_sure(ranking: Overall, best: Standing, second: Standing) -> str:
    """Return sentences that say whether the best entry beats the baseline, and the second best."""
    if not ranking.can_decide:
        return f"There are too few logs: a verdict takes {FEWEST_LOGS}. Each log has its own below."
    sentences = []
    if best.kind != "baseline":
        if best.verdict == "better":
            clause = "and clearly better overall"
        elif best.duel.verdict == "better":
            clause = (
                "which is significant as a single test, but not after correcting for all entries"
            )
        else:
            clause = "which is not significant"
        wins = f"{best.duel.wins:g} of {len(ranking.boards)} logs"
        sentences.append(f"It is ahead of {ranking.first.baseline} on {wins}, {clause}.")
    if second.kind != "baseline":
        is_clear = ranking.duels[best.method, second.method].verdict == "better"
        clear = "clear" if is_clear else "not clear"
        sentences.append(f"As a single test, its lead over {second.method} is {clear}.")
    return " ".join(sentences)


def _cost(entry: Standing, baseline: str) -> str:
    """Return a sentence that compares an entry's training time with the baseline's."""
    if entry.kind == "baseline":
        return "Keeping the baseline costs nothing."
    if math.isnan(entry.training_cost):
        return "Its training has not been timed beside the baseline's."
    return f"A training step takes {entry.training_cost:.2f}× the time of {baseline}'s."


def _against_rivals(ranking: Overall, best: Standing) -> str:
    """Return a sentence that says whether the strongest rival is as good as the best encoding."""
    rival = ranking.strongest_rival
    if not rival:
        return "No rival has a result on all these logs."
    verdict = ranking.duels[best.method, rival.method].verdict
    answer = {"better": "No", "worse": "It is better"}.get(verdict, "It may be")
    gain = f"{ranked_gain(ranking, rival)[0]:+.2%} against {ranking.first.baseline}"
    return f"{answer}: the best rival on all logs, {rival.method}, is at {gain}."


def place_sentence(ranking: Overall, method: str) -> str:
    """Return sentences that give an entry's place in a ranking, or say why it has none."""
    task, baseline = ranking.first.name.task, ranking.first.baseline
    entry = next((entry for entry in ranking.standings if entry.method == method), None)
    if not entry or not entry.is_complete:
        tables = f"{len(entry.on_tables) if entry else 0} of {len(ranking.boards)} tables"
        return f"{method} has no place at {task}: it is incomplete, with all seeds on {tables}."
    missing = len(ranking.missing_logs)
    logs = logs_text(ranking) + (f", without {missing} of the suite's" if missing else "")
    names = [contender.method for contender in ranking.contenders]
    if method in names:
        words = (
            f"{method} takes place {names.index(method) + 1} of {len(names)} at {task}, on {logs}."
        )
    else:
        words = f"{method} is a {entry.kind} at {task}, on {logs}."
    if entry.kind == "baseline":
        return f"{words} It is the baseline."
    return f"{words} It gains {_gain(ranking, entry)} over {baseline}: {entry.verdict}."


def standing_sentences(ranking: Overall, entry: Standing) -> str:
    """Return sentences that give an entry's place in a ranking, and any encoding's cost."""
    words = place_sentence(ranking, entry.method)
    if entry.kind in ("baseline", "rival"):
        return words
    return f"{words} {_cost(entry, ranking.first.baseline)}"


def overall_table(ranking: Overall) -> Table:
    """Return a ranking as a table for people."""
    lines = [_standing_cells(ranking, entry) for entry in ranking.standings]
    rows = [list(line.values()) for line in lines]
    table = Table(overall_title(ranking), list(lines[0]), rows, _notes(ranking))
    return table.without_empty_columns()


def _standing_cells(ranking: Overall, entry: Standing) -> dict[str, str]:
    """Return the text of each cell in an entry's row, by the column's heading."""
    places = [contender.method for contender in ranking.contenders]
    gain, ends = ranked_gain(ranking, entry)
    return {
        "encoding": entry.method,
        "place": str(places.index(entry.method) + 1) if entry.method in places else "",
        ranked_gain_title(ranking): number(gain, "+.2%"),
        "95% interval": "" if entry.kind == "baseline" else ends_text(ends, "+.2%"),
        "p": p_value_text(entry.duel.corrected_p_value),
        "verdict": entry.verdict,
        "mean gain": number(entry.gain, "+.2%") if ranking.can_decide else "",
        "win rate": number(entry.win_rate, ".0%"),
        "training cost": number(entry.training_cost, ".2f"),
        "tables": str(len(entry.on_tables)),
        "seeds": str(entry.seeds or ""),
        "note": entry_note(entry),
    }


def _notes(ranking: Overall) -> list[str]:
    """Return the notes under a ranking, which name its logs and explain its columns."""
    baseline = ranking.first.baseline
    notes = [
        f"The logs are {', '.join(board.name.dataset for board in ranking.boards)}. Each gives "
        f"the ratio of an entry's {ranking.first.primary.title} to {baseline}'s. The mean gain is "
        f"from their geometric mean. The cost is a training step's time over {baseline}'s."
    ]
    if ranking.can_decide:
        notes.append(
            "The typical gain is Hodges and Lehmann's estimate, and p is from Wilcoxon's "
            "signed-rank test over the logs. Verdicts and p are corrected for all entries, to a "
            "false discovery rate of 5%. The intervals are not corrected."
        )
    else:
        notes.append(f"A verdict takes {FEWEST_LOGS} logs, so this order is only by the mean gain.")
    if SECOND_HAND in map(entry_note, ranking.standings):
        notes.append(SECOND_HAND_MEANING)
    if ranking.missing_logs:
        notes.append(f"Still without the suite's {', '.join(ranking.missing_logs)}.")
    return notes


def by_log_table(ranking: Overall, boards: list[Leaderboard], title: str) -> Table:
    """Return a table of each entry's gain over the baseline on each of these tables."""

    def cell(board: Leaderboard, method: str) -> str:
        found = board.cells.get(method)
        return gain_text(found.gain, found.verdict) if found else ""

    methods = (entry.method for entry in ranking.standings if entry.kind != "baseline")
    rows = [[method, *(cell(board, method) for board in boards)] for method in methods]
    note = f"Gains over {ranking.first.baseline}, with each table's own 95% interval and verdict."
    columns = ["encoding", *(board.name.dataset for board in boards)]
    return Table(f"{title} · {ranking.first.name.task}", columns, rows, [note])


def overall_tables(ranking: Overall) -> Iterator[Table]:
    """Yield a ranking's table, and then a table of its held-out logs if it has any."""
    yield overall_table(ranking)
    if ranking.sealed and len(ranking.standings) > 1:
        title = "The sealed logs, which had no part in any design"
        yield by_log_table(ranking, ranking.sealed, title)


def overall_pictures(ranking: Overall) -> list[Picture]:
    """Return the pictures of gain against cost and of the gain on each log."""
    gains = [[found.gain.mean for found in s.on_tables.values()] for s in ranking.standings]
    content = repr(overall_table(ranking)), gains
    plots = {"cost": cost_plot, "logs": grid_plot} if len(ranking.standings) > 1 else {}
    task = ranking.first.name.task
    return [
        Picture(f"overall-{task}-{n}", content, partial(draw, ranking)) for n, draw in plots.items()
    ]


def cost_plot(ranking: Overall) -> Figure:
    """Draw each timed encoding's gain against its training cost, and the best rival as a line.

    The best encodings and the baseline have colours of their own, which a legend names.
    """
    figure = Figure(figsize=(5.6, 3.2))
    axes = figure.subplots()
    encodings = (s for s in ranking.standings if s.is_complete and s.kind != "rival")
    for place, entry in enumerate(s for s in encodings if not math.isnan(s.training_cost)):
        gain, _ = ranked_gain(ranking, entry)
        if entry.kind == "baseline":
            axes.plot(entry.training_cost, gain, "s", color="black", ms=5, label=entry.method)
        elif place < _NAMED:
            axes.plot(entry.training_cost, gain, "o", ms=5, label=entry.method)
        else:
            axes.plot(entry.training_cost, gain, "o", color="#bbbbbb", ms=3, zorder=1)
    if rival := ranking.strongest_rival:
        gain, _ = ranked_gain(ranking, rival)
        axes.axhline(gain, linestyle="--", color="#b8860b", lw=1, label=f"{rival.method} (rival)")
    axes.axhline(0, color="#999999", linewidth=0.8, zorder=0)
    axes.yaxis.set_major_formatter(as_gain)
    baseline = ranking.first.baseline
    axes.set(xlabel=f"training time over {baseline}'s", ylabel=ranked_gain_title(ranking))
    axes.set_title(f"Gain against cost · {ranking.first.name.task}")
    figure.legend(loc="outside right center", fontsize=8)
    return figure


def grid_plot(ranking: Overall) -> Figure:
    """Draw a heat map of each entry's gain on each log."""
    entries, boards = [s for s in ranking.standings if s.kind != "baseline"], ranking.boards
    by_log = [{board: found.gain.mean for board, found in s.on_tables.items()} for s in entries]
    gains = np.array([[of_entry.get(board, np.nan) for board in boards] for of_entry in by_log])
    figure = Figure(figsize=(max(5.6, 2.2 + 0.55 * len(boards)), 1.7 + 0.19 * len(entries)))
    axes = figure.subplots()
    of_encodings = gains[[entry.kind != "rival" for entry in entries]]
    sizes = np.append(0, np.abs(of_encodings[np.isfinite(of_encodings)]))
    limit = max(0.005, float(np.quantile(sizes, 0.95)))
    axes.imshow(gains, cmap="PiYG", vmin=-1.6 * limit, vmax=1.6 * limit, aspect="auto")
    for row, column in np.argwhere(np.isfinite(gains)):
        cell = boards[column].cells.get(entries[row].method)
        weight = "bold" if cell and cell.verdict in ("better", "worse") else "normal"
        gain = gains[row, column]
        style = {"ha": "center", "va": "center", "size": 7, "weight": weight}
        colour = "white" if abs(gain) > limit else "black"
        axes.text(column, row, f"{gain:+.1%}", style, color=colour)
    logs = [log_heading(ranking, board) for board in boards]
    axes.set_xticks(range(len(boards)), logs, rotation=25, ha="left", size=8)
    axes.xaxis.tick_top()
    axes.set_yticks(range(len(entries)), [noted_name(entry) for entry in entries], size=8)
    axes.set_title(f"Gain over {ranking.first.baseline} by log; bold is clear")
    return figure
