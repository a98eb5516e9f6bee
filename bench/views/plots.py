"""The plots of leaderboards, ablations and tuning.

A plot is drawn again only when its file is out of date. No global state of pyplot is touched.
"""

import base64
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

DRAWING_VERSION = 5
"""The version of the drawing code. Increment it when the same results would give another plot."""
_CONTENT_HASH_KEY = "clockwise-content"
"""The key in a PNG file's metadata that holds the hash of what the picture was drawn from."""


@dataclass(frozen=True)
class Picture:
    """A plot that is drawn on demand, and kept as a PNG file in the output folder."""

    stem: str
    """The file's name, without its suffix."""
    content: object
    """Plain data that identifies all that the plot shows. If it changes, the plot is redrawn."""
    draw: Callable[[], Figure]

    def path(self, out: Path) -> Path:
        return out / "plots" / f"{self.stem}.png"

    def saved(self, out: Path) -> Path:
        """Return the path of the PNG file under `out`, after drawing it if missing or stale."""
        path = self.path(out)
        content_hash = digest(DRAWING_VERSION, self.content)
        with suppress(OSError), Image.open(path) as image:
            if image.info.get(_CONTENT_HASH_KEY) == content_hash:
                return path
        drawn = rendered(self.draw, "png")
        metadata = PngInfo()
        metadata.add_text(_CONTENT_HASH_KEY, content_hash)
        with Image.open(io.BytesIO(drawn)) as image, atomic(path) as stream:
            # A plot has few colours, and a palette makes its file a third of the size.
            small = image.convert("RGB").quantize(64, method=Image.Quantize.MAXCOVERAGE)
            small.save(stream, "png", pnginfo=metadata)
        return path

    def data_uri(self, out: Path) -> str:
        """Save the picture under `out`, and return it as a URI that a page can embed."""
        stream = io.BytesIO()
        with Image.open(self.saved(out)) as image:
            image.save(stream, "webp", lossless=True, method=2)  # a quarter smaller than the PNG
        return "data:image/webp;base64," + base64.b64encode(stream.getvalue()).decode()


def leaderboard_picture(board: Leaderboard) -> Picture:
    """Return the picture of each encoding's gain over the baseline, to be drawn on demand."""
    content = board.name.title, board.baseline, _record_versions(board.records)
    stem = file_stem(board.setup.stem, board.setup.id)
    return Picture(stem, content, partial(board_plot, board))


def ablation_picture(ablation: Ablation) -> Picture:
    """Return the picture of the gains in a study, to be drawn on demand."""
    arms = [_record_versions(board.records) for board in ablation.arms.values()]
    content = ablation.title, ablation.first.baseline, ablation.encodings, arms
    stem = file_stem(f"study {ablation.study.name} {ablation.first.setup.stem}", ablation.id)
    draw = curve_plot if ablation.study.curve else ablation_plot
    return Picture(stem, (content, ablation.study.curve), partial(draw, ablation))


def tuning_picture(tuning: Tuning) -> Picture:
    """Return the picture of a set-up's hyperparameter searches, to be drawn on demand."""
    content = tuning.title, [_record_versions(search.trials) for search in tuning.searches.values()]
    stem = file_stem(f"tuning {tuning.setup.stem}", tuning.setup.id)
    return Picture(stem, content, partial(tuning_plot, tuning))


def _record_versions(records: list[RunRecord]) -> list[tuple[str, float]]:
    """Return each record's id and time of creation, which change whenever the results do."""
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
_REPRODUCIBLE_METADATA: Any = {
    "png": {"Software": None},
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
}
"""For each file format, the metadata to leave out so that the same plot gives the same bytes."""
_ARTICLE_INCHES = 4.7
VERDICT_COLOURS = {"better": "#1b7837", "worse": "#b2182b", "baseline": "#000000"}
NEUTRAL = "#4a6f96"


def as_gain(value: float, place: object = None) -> str:
    """Return an axis tick's label as a signed percentage, such as `+2.5%`, or as `0`.

    Matplotlib passes the tick's position as `place`, which is not used.
    """
    if round(value, 8) == 0:
        return "0"
    return f"{round(100 * value, 6):+g}%"


def rendered(draw: Callable[[], Figure], form: str) -> bytes:
    """Call `draw` under the project's plot style, and return the figure as a file's bytes.

    `form` is the file's format: `png`, `pdf` or `svg`.
    """
    stream = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw().savefig(stream, format=form, dpi=110, metadata=_REPRODUCIBLE_METADATA[form])
    return stream.getvalue()


def forest_figure(board: Leaderboard, names: list[str], inches: float = _ARTICLE_INCHES) -> Figure:
    """Draw a forest plot, `inches` wide, of the named rows' gains over the baseline.

    If the baseline has no result, the plot shows the rows' own scores.
    """
    cells = {name: cell for name, cell in board.cells.items() if name in names}
    figure = Figure(figsize=(inches, max(1.8, 1.1 + 0.16 * len(cells))))
    axes = figure.subplots()
    has_baseline = board.baseline in board.cells
    _draw_forest(axes, cells, as_gains=has_baseline)
    if has_baseline:
        axes.set_xlabel(f"gain in {board.primary.title} over {board.baseline}")
    else:
        axes.set_xlabel(board.primary.heading)
    return figure


def board_plot(board: Leaderboard) -> Figure:
    """Draw a forest plot of all the encodings in a leaderboard, under the table's title."""
    figure = forest_figure(board, [row.method for row in board.encodings], inches=7)
    # Matplotlib's own wrapping would read dollar signs as mathematics.
    figure.suptitle(textwrap.fill(board.name.title, 100), fontsize=9, x=0.01, ha="left")
    return figure


def ablation_plot(ablation: Ablation) -> Figure:
    """Draw a forest plot of each encoding's gain in each later arm of a study over the first arm.

    If no arms can be compared, the plot shows each encoding's gain over the baseline.
    """
    first = ablation.first
    cells = {}
    for name in ablation.encodings:
        for arm in ablation.arms:
            if change := ablation.against_first_arm.get((name, arm)):
                seeds = len(change.row.finished)
                gain = change.gain
                cells[f"{name}: {arm}"] = Cell(seeds, gain, verdict=change.verdict, gain=gain)
    against = f"the same encoding under “{ablation.first_arm}”"
    if not cells:
        cells = {name: first.cells[name] for name in ablation.encodings if name in first.cells}
        against = first.baseline
    figure = Figure(figsize=(8, max(2.0, 1.1 + 0.22 * len(cells))))
    axes = figure.subplots()
    _draw_forest(axes, cells, as_gains=True)
    axes.set_xlabel(f"gain in {first.primary.title} over {against}")
    figure.suptitle(ablation.title, fontsize=10, x=0.01, ha="left")
    return figure


def curve_plot(ablation: Ablation) -> Figure:
    """Draw each encoding's gain over the baseline against the study's setting, with its band."""
    first = ablation.first
    figure = Figure(figsize=(5.6, 3.3))
    axes = figure.subplots()
    draw_curves(axes, ablation)
    axes.set_xlabel(ablation.study.curve)
    axes.set_ylabel(f"gain in {first.primary.title} over {first.baseline}")
    seeds = len(first.seeds)
    band = (
        f"{seeds} seeds, with 95% bands"
        if seeds > 1
        else "one seed, with 95% bands over users and days"
    )
    axes.set_title(f"{first.name.dataset_title} · {first.name.task}\n{band}", size=9)
    figure.legend(loc="outside right center", fontsize=8)
    return figure


def draw_curves(axes: Axes, ablation: Ablation) -> None:
    """Draw a study's curves and their bands on these axes, with no title and no legend."""
    values = [value for value, _ in ablation.along_curve]
    for name in ablation.encodings:
        cells = ((value, board.cells.get(name)) for value, board in ablation.along_curve)
        points = [(x, cell.gain) for x, cell in cells if cell and cell.gain]
        if points:
            xs = [x for x, _ in points]
            (line,) = axes.plot(xs, [gain.mean for _, gain in points], "o-", ms=4, label=name)
            low, high = np.array([gain.interval for _, gain in points]).T
            axes.fill_between(xs, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.axhline(0, color="#555555", linewidth=0.8, zorder=0, label=ablation.first.baseline)
    if min(values) > 0:
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(values, [f"{value:g}" for value in values])
    axes.yaxis.set_major_formatter(as_gain)


def _draw_forest(axes: Axes, cells: Mapping[str, Cell], as_gains: bool) -> None:
    """Draw each cell as a point with its interval, in the colour of its verdict.

    The points are the gains over a reference if `as_gains` is true, and otherwise the scores.
    """
    for place, cell in enumerate(cells.values()):
        colour = VERDICT_COLOURS.get(cell.verdict, NEUTRAL)
        shown = cell.gain if as_gains else cell.value
        if shown:
            axes.plot(shown.interval, (place, place), color=colour, linewidth=1.5)
            axes.plot(shown.mean, place, "o", color=colour, markersize=4)
        elif cell.verdict == "baseline":
            axes.plot(0, place, "o", color=colour, markersize=4)
    axes.set_yticks(range(len(cells)), list(cells))
    axes.set_ylim(len(cells) - 0.4, -0.6)
    axes.grid(axis="y", color="#eeeeee")
    axes.locator_params(axis="x", nbins=5)
    if as_gains:
        axes.axvline(0, color="#999999", linewidth=0.8, zorder=0)
        axes.xaxis.set_major_formatter(as_gain)
    one_seed = all(cell.seeds <= 1 for cell in cells.values())
    axes.set_title(
        "One seed: 95% intervals over users and days" if one_seed else "Means with 95% intervals"
    )


def period_axis(axes: Axes) -> None:
    """Label an x-axis that holds the logarithm of a period in hours, as in `day` and `week`."""
    limits = axes.get_xlim()
    marks = {"3 h": 3, "8 h": 8, "day": 24, "week": 168, "30 d": 720}
    axes.set_xticks(np.log(list(marks.values())), list(marks))
    axes.set(xlim=limits, xlabel="period")


def tuning_plot(tuning: Tuning) -> Figure:
    """Draw the progress of each encoding's search, beside the importance of each parameter."""
    figure = Figure(figsize=(10, max(3.4, 1.6 + 0.2 * len(tuning.searches))))
    curves, grid = figure.subplots(1, 2)
    _draw_best_so_far(curves, tuning)
    figure.legend(loc="outside left center", fontsize=7)
    _draw_importances(figure, grid, tuning)
    figure.suptitle(tuning.title, fontsize=10, x=0.01, ha="left")
    return figure


def _draw_best_so_far(axes: Axes, tuning: Tuning) -> None:
    """Draw each encoding's best validation score against the number of trials."""
    for index, (name, search) in enumerate(tuning.searches.items()):
        # The colours repeat after ten lines, so each ten get another style of line.
        style = ("-", "--", ":", "-.")[index // 10 % 4]
        values = search.best_so_far
        axes.step(range(1, len(values) + 1), values, "." + style, where="post", label=name)
    axes.set(title="Best so far", xlabel="trials", ylabel=f"validation {tuning.metric.heading}")
    axes.locator_params(axis="x", integer=True)


def _draw_importances(figure: Figure, axes: Axes, tuning: Tuning) -> None:
    """Draw a heat map of each hyperparameter's importance for each encoding."""
    importances = {name: search.importances for name, search in tuning.searches.items()}
    parameters = list(dict.fromkeys(name for shares in importances.values() for name in shares))
    axes.set_title("Parameter importance")
    if not parameters:
        axes.text(0.5, 0.5, "needs five trials or more", ha="center")
        axes.set(xticks=[], yticks=[])
        return
    shares = pd.DataFrame(list(importances.values()), columns=parameters).to_numpy()
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto"))
    axes.set_xticks(range(len(parameters)), parameters, rotation=45, ha="right")
    axes.set_yticks(range(len(importances)), list(importances))
    for row, column in np.argwhere(np.isfinite(shares)):
        share = shares[row, column]
        colour = "white" if share > 0.6 else "black"
        axes.text(column, row, f"{share:.2f}", ha="center", va="center", size=6, color=colour)
