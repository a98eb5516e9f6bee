"""Pictures, as bytes. Figures are built without pyplot, so no global state is touched."""

import io
import textwrap
import warnings
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.analysis.ablation import Ablation
from bench.analysis.leaderboard import Cell, Leaderboard
from bench.analysis.tuning import Tuning
from bench.report.audit_text import WEEKDAYS

_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # users' names may hold dollar signs
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
_UNDATED: Any = {"png": {"Software": None}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}
_ARTICLE_INCHES = 4.7
_COLOURS = {"better": "#1b7837", "worse": "#b2182b", "baseline": "#000000"}
_NEUTRAL = "#4a6f96"

Arguments = ParamSpec("Arguments")


def rendered(draw: Callable[[], Figure], form: str) -> bytes:
    stream = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw().savefig(stream, format=form, dpi=110, metadata=_UNDATED[form])
    return stream.getvalue()


def picture(draw: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    @wraps(draw)
    def render(*args: Arguments.args, **kwargs: Arguments.kwargs) -> bytes:
        return rendered(partial(draw, *args, **kwargs), "png")

    return render


def forest_figure(board: Leaderboard, names: list[str], inches: float = _ARTICLE_INCHES) -> Figure:
    """These rows' differences from the baseline."""
    cells = {name: cell for name, cell in board.cells.items() if name in names}
    figure = Figure(figsize=(inches, max(1.8, 1.1 + 0.16 * len(cells))))
    axes, compared = figure.subplots(), board.baseline in board.cells
    _forest(axes, cells, compared)
    title = board.primary.heading
    axes.set_xlabel(f"{title}, minus {board.baseline}'s" if compared else title)
    return figure


@picture
def board_plot(board: Leaderboard) -> Figure:
    figure = forest_figure(board, [row.method for row in board.encodings], inches=7)
    # Matplotlib's own wrapping would read dollar signs as mathematics.
    figure.suptitle(textwrap.fill(board.name.title, 100), fontsize=9, x=0.01, ha="left")
    return figure


@picture
def ablation_plot(ablation: Ablation) -> Figure:
    """Each arm's difference from the first arm; with one arm, each encoding's from the baseline."""
    first = ablation.first
    cells = {}
    for name in ablation.encodings:
        for arm in ablation.arms:
            if change := ablation.against_first_arm.get((name, arm)):
                seeds = len(change.row.finished)
                cells[f"{name}: {arm}"] = Cell(
                    seeds, change.delta, change.delta, verdict=change.verdict
                )
    against = f"the same encoding's under “{ablation.first_arm}”"
    if not cells:
        cells = {name: first.cells[name] for name in ablation.encodings if name in first.cells}
        against = f"{first.baseline}'s"
    figure = Figure(figsize=(8, max(2.0, 1.1 + 0.22 * len(cells))))
    axes = figure.subplots()
    _forest(axes, cells, compared=True)
    axes.set_xlabel(f"{first.primary.heading}, minus {against}")
    figure.suptitle(ablation.title, fontsize=10, x=0.01, ha="left")
    return figure


def _forest(axes: Axes, cells: Mapping[str, Cell], compared: bool) -> None:
    for place, cell in enumerate(cells.values()):
        colour, shown = _COLOURS.get(cell.verdict, _NEUTRAL), cell.delta if compared else cell.value
        if shown:
            axes.plot(shown.interval, (place, place), color=colour, linewidth=1.5)
        if shown or cell.verdict == "baseline":
            axes.plot(shown.mean if shown else 0, place, "o", color=colour, markersize=4)
    axes.set_yticks(range(len(cells)), list(cells))
    axes.set_ylim(len(cells) - 0.4, -0.6)
    axes.grid(axis="y", color="#eeeeee")
    axes.locator_params(axis="x", nbins=5)
    if compared:
        axes.axvline(0, color="#999999", linewidth=0.8, zorder=0)
    one_seed = all(cell.seeds <= 1 for cell in cells.values())
    axes.set_title("One seed: no intervals" if one_seed else "Means with 95% intervals")


def period_axis(axes: Axes) -> None:
    """Ticks for an axis that shows the logarithm of a period in hours."""
    limits = axes.get_xlim()
    marks = {"3 h": 3, "8 h": 8, "day": 24, "week": 168, "30 d": 720}
    axes.set_xticks(np.log(list(marks.values())), list(marks))
    axes.set(xlim=limits, xlabel="period")


@picture
def audit_plot(audit: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(10, 5.6))
    (gaps, hours, days), (spectrum, hour_rates, day_rates) = figure.subplots(2, 3)
    gaps.barh(list(audit["gaps"]), list(audit["gaps"].values()), color=_NEUTRAL)
    gaps.invert_yaxis()
    gaps.set(title="Gaps between a user's events", xlabel="share")
    zone = "local" if audit["local_time"] else "UTC, or as written"
    for activity, rates, key, slots, title in (
        (hours, hour_rates, "by_hour", range(24), f"hour ({zone})"),
        (days, day_rates, "by_weekday", WEEKDAYS, "weekday"),
    ):
        activity.bar(slots, audit[key]["activity"], color=_NEUTRAL)
        activity.set(title=f"Activity by {title}", ylabel="share")
        rates.set_title(f"Label rate by {title.partition(' ')[0]}")
        for name, values in audit[key]["label_rates"].items():
            rates.plot(slots, np.array(values, float), ".-", label=f" {name}")
        if audit["labels"]:
            rates.set_ylim(0, 1.25 * rates.get_ylim()[1])
            rates.set_xlim(activity.get_xlim())
            rates.legend(ncols=3, fontsize=7, loc="upper left", columnspacing=0.8)
        else:
            rates.text(0.5, 0.5, "no labels", ha="center")
            rates.set(xticks=[], yticks=[])
    for name, each in audit["spectrum"].items():
        spectrum.plot(np.log(each["period_hours"]), each["strength"], linewidth=0.8, label=name)
    period_axis(spectrum)
    spectrum.set(title="Users' spectrum", ylabel="power over its surroundings")
    spectrum.set_ylim(0, max(2.5, 1.15 * spectrum.get_ylim()[1]))
    spectrum.legend(ncols=2, fontsize=7, loc="upper left")
    figure.suptitle(audit["name"] + " (synthetic)" * audit["synthetic"], x=0.01, ha="left")
    return figure


@picture
def tuning_plot(tuning: Tuning) -> Figure:
    best_so_far = {name: search.best_so_far for name, search in tuning.searches.items()}
    importances = {name: search.importances for name, search in tuning.searches.items()}
    figure = Figure(figsize=(10, max(3.4, 1.6 + 0.2 * len(best_so_far))))
    curves, grid = figure.subplots(1, 2)
    for index, (name, values) in enumerate(best_so_far.items()):
        style = ("-", "--", ":", "-.")[index // 10 % 4]
        curves.step(range(1, len(values) + 1), values, "." + style, where="post", label=name)
    curves.set(title="Best so far", xlabel="trials", ylabel=f"validation {tuning.metric.heading}")
    curves.locator_params(axis="x", integer=True)
    figure.legend(loc="outside left center", fontsize=7)
    parameters = list(dict.fromkeys(name for each in importances.values() for name in each))
    grid.set_title("Parameter importance")
    if parameters:
        shares = np.array(
            [[each.get(p, np.nan) for p in parameters] for each in importances.values()]
        )
        figure.colorbar(grid.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto"))
        grid.set_xticks(range(len(parameters)), parameters, rotation=45, ha="right")
        grid.set_yticks(range(len(importances)), list(importances))
        for row, column in np.argwhere(np.isfinite(shares)):
            share = shares[row, column]
            colour = "white" if share > 0.6 else "black"
            grid.text(column, row, f"{share:.2f}", ha="center", va="center", size=6, color=colour)
    else:
        grid.text(0.5, 0.5, "needs five trials or more", ha="center")
        grid.set(xticks=[], yticks=[])
    figure.suptitle(tuning.title, fontsize=10, x=0.01, ha="left")
    return figure
