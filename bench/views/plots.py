"""Pictures, each drawn again only once its file is stale. No global state of pyplot is touched."""

import io
import textwrap
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from bench.records.records import RunRecord
from bench.results.leaderboard import Cell, Leaderboard
from bench.results.studies import Ablation, Tuning
from bench.storage import atomic, digest, file_stem

DRAWING_VERSION = 3
"""Goes up when the same results would give another picture."""
_STAMP = "clockwise-content"


@dataclass(frozen=True)
class Picture:
    stem: str
    content: object
    """All that it is drawn from, as plain data."""
    draw: Callable[[], Figure]

    def path(self, out: Path) -> Path:
        return out / "plots" / f"{self.stem}.png"

    def saved(self, out: Path) -> Path:
        path, stamp = self.path(out), digest(DRAWING_VERSION, self.content)
        with suppress(OSError), Image.open(path) as image:
            if image.info.get(_STAMP) == stamp:
                return path
        drawn = rendered(self.draw, "png")
        about = PngInfo()
        about.add_text(_STAMP, stamp)
        with Image.open(io.BytesIO(drawn)) as image, atomic(path) as stream:
            # A plot has few colours, and a palette makes its file a third of the size.
            small = image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
            small.save(stream, "png", pnginfo=about)
        return path


def leaderboard_picture(board: Leaderboard) -> Picture:
    content = board.name.title, board.baseline, _versions(board.records)
    stem = file_stem(board.setup.stem, board.setup.id)
    return Picture(stem, content, partial(board_plot, board))


def ablation_picture(ablation: Ablation) -> Picture:
    arms = [_versions(board.records) for board in ablation.arms.values()]
    content = ablation.title, ablation.first.baseline, ablation.encodings, arms
    stem = file_stem(f"study {ablation.study.name} {ablation.first.setup.stem}", ablation.id)
    return Picture(stem, content, partial(ablation_plot, ablation))


def tuning_picture(tuning: Tuning) -> Picture:
    content = tuning.title, [_versions(search.trials) for search in tuning.searches.values()]
    stem = file_stem(f"tuning {tuning.setup.stem}", tuning.setup.id)
    return Picture(stem, content, partial(tuning_plot, tuning))


def _versions(records: list[RunRecord]) -> list[tuple[str, float]]:
    return [(record.id, record.created) for record in records]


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
VERDICT_COLOURS = {"better": "#1b7837", "worse": "#b2182b", "baseline": "#000000"}
NEUTRAL = "#4a6f96"


def as_gain(value: float, place: object = None) -> str:
    return f"{round(100 * value, 6):+g}%" if round(value, 8) else "0"


def rendered(draw: Callable[[], Figure], form: str) -> bytes:
    stream = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw().savefig(stream, format=form, dpi=110, metadata=_UNDATED[form])
    return stream.getvalue()


def forest_figure(board: Leaderboard, names: list[str], inches: float = _ARTICLE_INCHES) -> Figure:
    """These rows' gains over the baseline."""
    cells = {name: cell for name, cell in board.cells.items() if name in names}
    figure = Figure(figsize=(inches, max(1.8, 1.1 + 0.16 * len(cells))))
    axes, compared = figure.subplots(), board.baseline in board.cells
    _forest(axes, cells, compared)
    title = board.primary.heading
    axes.set_xlabel(f"gain in {board.primary.title} over {board.baseline}" if compared else title)
    return figure


def board_plot(board: Leaderboard) -> Figure:
    figure = forest_figure(board, [row.method for row in board.encodings], inches=7)
    # Matplotlib's own wrapping would read dollar signs as mathematics.
    figure.suptitle(textwrap.fill(board.name.title, 100), fontsize=9, x=0.01, ha="left")
    return figure


def ablation_plot(ablation: Ablation) -> Figure:
    """Each arm's gain over the first arm; with one arm, each encoding's over the baseline."""
    first = ablation.first
    cells = {}
    for name in ablation.encodings:
        for arm in ablation.arms:
            if change := ablation.against_first_arm.get((name, arm)):
                seeds, gain = len(change.row.finished), change.gain
                cells[f"{name}: {arm}"] = Cell(seeds, gain, verdict=change.verdict, gain=gain)
    against = f"the same encoding under “{ablation.first_arm}”"
    if not cells:
        cells = {name: first.cells[name] for name in ablation.encodings if name in first.cells}
        against = first.baseline
    figure = Figure(figsize=(8, max(2.0, 1.1 + 0.22 * len(cells))))
    axes = figure.subplots()
    _forest(axes, cells, compared=True)
    axes.set_xlabel(f"gain in {first.primary.title} over {against}")
    figure.suptitle(ablation.title, fontsize=10, x=0.01, ha="left")
    return figure


def _forest(axes: Axes, cells: Mapping[str, Cell], compared: bool) -> None:
    for place, cell in enumerate(cells.values()):
        colour = VERDICT_COLOURS.get(cell.verdict, NEUTRAL)
        shown = cell.gain if compared else cell.value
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
        axes.xaxis.set_major_formatter(as_gain)
    one_seed = all(cell.seeds <= 1 for cell in cells.values())
    axes.set_title("One seed: no intervals" if one_seed else "Means with 95% intervals")


def period_axis(axes: Axes) -> None:
    """Ticks for an axis that shows the logarithm of a period in hours."""
    limits = axes.get_xlim()
    marks = {"3 h": 3, "8 h": 8, "day": 24, "week": 168, "30 d": 720}
    axes.set_xticks(np.log(list(marks.values())), list(marks))
    axes.set(xlim=limits, xlabel="period")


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
    parameters = list(dict.fromkeys(name for shares in importances.values() for name in shares))
    grid.set_title("Parameter importance")
    if parameters:
        shares = pd.DataFrame(list(importances.values()), columns=parameters).to_numpy()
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
