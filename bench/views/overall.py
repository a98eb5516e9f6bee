"""The overall ranking for people: its answer in words, its tables, and its two plots."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.results.leaderboard import Leaderboard
from bench.results.overall import FEWEST_LOGS, Overall, Standing
from bench.views.numbers import gain_in_words, gain_text, number, p_value_text
from bench.views.plots import NEUTRAL, VERDICT_COLOURS, Picture, as_gain
from bench.views.table import Table

_NAMED = 8
"""In a plot of many, so many of the best have their names."""


def logs_text(ranking: Overall) -> str:
    count, kind = len(ranking.boards), "synthetic " * ranking.first.name.synthetic
    return f"{count} {kind}log{'s' * (count > 1)}"


def overall_title(ranking: Overall) -> str:
    name = ranking.first.name
    return f"Overall, on {logs_text(ranking)} · {name.task} · {name.setup_title}"


def _gain(entry: Standing) -> str:
    return gain_in_words(entry.gain, entry.interval, over="logs")


def overall_answers(ranking: Overall) -> dict[str, str]:
    baseline = ranking.first.baseline
    logs = len(ranking.boards)
    metric = ranking.first.primary.title
    contenders = ranking.contenders
    if len(contenders) < 2:
        return {"Which is best?": f"No two encodings have a result on all {logs} of these logs."}
    best, second, *_ = contenders
    if best.kind == "baseline":
        which = f"{baseline}, the baseline. Next is {second.method}: {_gain(second)} in {metric}."
    else:
        which = f"{best.method}. It gains {_gain(best)} in {metric} over {baseline}."
    return {
        "Which is best?": which,
        "How sure is that?": _how_sure(ranking, best, second),
        "At what cost?": _cost(best, baseline),
        "Is counting as good?": _against_rivals(ranking, best),
    }


def _how_sure(ranking: Overall, best: Standing, second: Standing) -> str:
    logs = len(ranking.boards)
    if logs < FEWEST_LOGS:
        return f"Not at all: that takes {FEWEST_LOGS} logs or more. Each has its own answer below."
    words, baseline, has_won = [], ranking.first.baseline, best.verdict == "better"
    if best.kind != "baseline":
        ahead = f"It is ahead of {baseline} on {best.win_rate * logs:g} of {logs} logs"
        clear = "and clearly better overall" if has_won else "which is no clear win"
        is_corrected = not has_won and best.interval[0] > 0
        words.append(f"{ahead}, {clear}{' once all the entries are allowed for' * is_corrected}.")
    if second.kind != "baseline":
        is_clear = ranking.lead(best, second) == "better"
        words.append(f"Its lead over {second.method} is {'clear' if is_clear else 'not clear'}.")
    return " ".join(words)


def _cost(entry: Standing, baseline: str) -> str:
    if entry.kind == "baseline":
        return "Keeping the baseline costs nothing."
    if math.isnan(entry.training_cost):
        return "Its training has not been timed beside the baseline's."
    return f"A training step takes {entry.training_cost:.2f}× the time of {baseline}'s."


def _against_rivals(ranking: Overall, best: Standing) -> str:
    rival = ranking.strongest_rival
    if not rival:
        return "No rival has a result on all these logs."
    answers = {"better": "No", "worse": "It is better", "unclear": "It may be"}
    answer = answers[ranking.lead(best, rival)]
    gain = f"{rival.gain:+.2%} against {ranking.first.baseline}"
    return f"{answer}: the best rival on all logs, {rival.method}, is at {gain}."


def place_sentence(ranking: Overall, method: str) -> str:
    names, task = [entry.method for entry in ranking.contenders], ranking.first.name.task
    entry = next((entry for entry in ranking.standings if entry.method == method), None)
    if not entry or method not in names:
        tables = f"{len(entry.on_tables) if entry else 0} of {len(ranking.boards)} tables"
        return f"{method} has no place at {task}: it is incomplete, with results on {tables}."
    missing = len(ranking.missing_logs)
    logs = logs_text(ranking) + f", without {missing} of the suite's" * bool(missing)
    return (
        f"{method} takes place {names.index(method) + 1} of {len(names)} at {task}, on {logs}. It "
        f"gains {_gain(entry)} over {ranking.first.baseline}: {entry.verdict}."
    )


def overall_table(ranking: Overall) -> Table:
    baseline, places = ranking.first.baseline, [entry.method for entry in ranking.contenders]
    rows = []
    for entry in ranking.standings:
        has_interval = entry.kind != "baseline" and not math.isnan(entry.interval[0])
        rows.append([
            entry.method,
            str(places.index(entry.method) + 1) if entry.method in places else "",
            number(entry.gain, "+.2%"),
            "[{:+.2%}, {:+.2%}]".format(*entry.interval) if has_interval else "",
            p_value_text(entry.p_value),
            entry.verdict,
            number(entry.win_rate, ".0%"),
            number(entry.training_cost, ".2f"),
            str(len(entry.on_tables)),
            entry.kind if entry.kind in ("rival", "control") else "",
        ])  # fmt: skip
    columns = ["encoding", "place", f"gain over {baseline}", "95% interval", "p", "verdict"]
    columns += ["win rate", "training cost", "tables", "note"]
    notes = [
        f"Over {', '.join(board.name.dataset for board in ranking.boards)}. The gain is that of "
        f"the geometric mean of the ratios of {ranking.first.primary.title}, and its interval is "
        f"over logs. The win rate is against {baseline}, and the cost is a step's time over "
        f"{baseline}'s."
    ]
    if ranking.missing_logs:
        notes.append(f"Still without the suite's {', '.join(ranking.missing_logs)}.")
    return Table(overall_title(ranking), columns, rows, notes).without_empty_columns()


def by_log_table(ranking: Overall, boards: list[Leaderboard], title: str) -> Table:
    def cell(board: Leaderboard, method: str) -> str:
        found = board.cells.get(method)
        return gain_text(found.gain, found.verdict) if found else ""

    methods = (entry.method for entry in ranking.standings if entry.kind != "baseline")
    rows = [[method, *(cell(board, method) for board in boards)] for method in methods]
    note = f"Gains over {ranking.first.baseline}, with each table's own 95% interval and verdict."
    columns = ["encoding", *(board.name.dataset for board in boards)]
    return Table(f"{title} · {ranking.first.name.task}", columns, rows, [note])


def overall_tables(ranking: Overall) -> Iterator[Table]:
    yield overall_table(ranking)
    if ranking.sealed and len(ranking.standings) > 1:
        title = "The sealed logs, which had no part in any design"
        yield by_log_table(ranking, ranking.sealed, title)


def overall_pictures(ranking: Overall) -> list[Picture]:
    gains = [[found.gain.mean for found in s.on_tables.values()] for s in ranking.standings]
    content = repr(overall_table(ranking)), gains
    plots = {"cost": cost_plot, "logs": grid_plot} if len(ranking.standings) > 1 else {}
    task = ranking.first.name.task
    return [
        Picture(f"overall-{task}-{n}", content, partial(draw, ranking)) for n, draw in plots.items()
    ]


def cost_plot(ranking: Overall) -> Figure:
    """Gain against training cost. A rival has no such cost, so it is a line."""
    figure = Figure(figsize=(5.6, 3.2))
    axes, complete = figure.subplots(), [s for s in ranking.standings if s.is_complete]
    timed = [s for s in complete if s.kind != "rival" and not math.isnan(s.training_cost)]
    untimed = [s for s in complete if s.kind != "rival" and math.isnan(s.training_cost)]
    right = 1.15 * max([1.2, *(entry.training_cost for entry in timed)])
    named = []
    for place, entry in enumerate([*timed, *untimed]):
        cost = entry.training_cost if entry in timed else right
        is_control = entry.kind == "control"
        colour = "#999999" if is_control else VERDICT_COLOURS.get(entry.verdict, NEUTRAL)
        axes.plot(cost, entry.gain, "s" if is_control else "o", color=colour, ms=4)
        if place < _NAMED or entry.kind in ("baseline", "control"):
            axes.plot((cost, cost), entry.interval, color=colour, lw=0.8, alpha=0.4, scaley=False)
            label = entry.method + " (control)" * is_control
            named.append((entry.gain, cost, label, colour))
    if rival := ranking.strongest_rival:
        axes.plot((0.9, right), (rival.gain,) * 2, "--", color="#b8860b", linewidth=1)
        named.append((rival.gain, right, f"{rival.method} (best rival)", "#b8860b"))
    _frame(axes, [s for s in complete if s.kind != "rival" or s is rival])
    _name_at_the_side(axes, named)
    if untimed:
        ticks = [tick for tick in axes.get_xticks() if 0.9 <= tick <= right / 1.12]
        axes.set_xticks([*ticks, right], [*(f"{tick:.3g}" for tick in ticks), "not timed"])
    axes.axhline(0, color="#999999", linewidth=0.8, zorder=0)
    axes.yaxis.set_major_formatter(as_gain)
    baseline = ranking.first.baseline
    axes.set(xlabel=f"training time over {baseline}'s", ylabel=f"gain over {baseline}")
    axes.set_title(f"Gain against cost · {ranking.first.name.task}")
    return figure


def _frame(axes: Axes, entries: list[Standing]) -> None:
    """All the gains, and the intervals as far as they leave those readable."""
    gains = [0.0, *(s.gain for s in entries)]
    ends = [0.0, *(end for s in entries for end in s.interval)]
    span = max(max(gains) - min(gains), 0.002)
    low, high = max(np.nanmin(ends), min(gains) - span), min(np.nanmax(ends), max(gains) + span)
    axes.set_ylim(min(low, min(gains)) - span / 10, max(high, max(gains)) + span / 10)


def _name_at_the_side(axes: Axes, points: list[tuple[float, float, str, str]]) -> None:
    """In a column, in the order of their gains, so that no two names overlap."""
    for place, (gain, cost, label, colour) in enumerate(sorted(points, reverse=True)):
        at = 1.03, 1 - (place + 0.5) / len(points)
        line = {"arrowstyle": "-", "color": colour, "alpha": 0.25, "relpos": (0, 0.5), "lw": 0.6}
        style: dict[str, Any] = {"va": "center", "size": 8, "color": colour}
        axes.annotate(label, (cost, gain), at, "data", "axes fraction", line, **style)


def grid_plot(ranking: Overall) -> Figure:
    """Each entry's gain on each log."""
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
    logs = [board.name.dataset + " (sealed)" * (board in ranking.sealed) for board in boards]
    axes.set_xticks(range(len(boards)), logs, rotation=25, ha="left", size=8)
    axes.xaxis.tick_top()
    marked = (s.method + f" ({s.kind})" * (s.kind != "encoding") for s in entries)
    axes.set_yticks(range(len(entries)), list(marked), size=8)
    axes.set_title(f"Gain over {ranking.first.baseline} by log; bold is clear")
    return figure
