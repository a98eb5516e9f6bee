"""The README's picture: each sealed log's gains over the baseline, by encodings and by rivals."""

from dataclasses import dataclass

from matplotlib.figure import Figure

from bench.results.render.plots import Picture, as_gain
from benchmarks.reference.cases import SEALED, Case
from benchmarks.reference.evidence import Evidence
from benchmarks.reference.plan import ROPE, TIME_AWARE

_LINES = [*TIME_AWARE, "counting, with the clock", "counting, without it"]
_ENCODING_COLOUR, _RIVAL_COLOUR = "#2166ac", "#d9730d"


@dataclass(frozen=True)
class Gain:
    """Relative to the baseline, and positive if better."""

    line: str
    mean: float
    reach: float


def gains(evidence: Evidence, case: Case) -> list[Gain]:
    headroom = evidence.headroom(case)
    names = [*TIME_AWARE, headroom.row.method, headroom.reference.method]
    found = []
    for line, name in zip(_LINES, names, strict=True):
        if comparison := evidence.compare(case, name, ROPE):
            # Rounded, so that another machine's last digits do not make the file stale.
            found.append(
                Gain(line, round(comparison.gain.mean, 5), round(comparison.gain.reach, 5))
            )
    return found


def overview(evidence: Evidence) -> Picture:
    panels = {
        f"{case.dataset}\n{case.task}, {evidence.board(case).primary.title}": gains(evidence, case)
        for case in SEALED
    }
    return Picture("overview", repr(panels), lambda: _draw(panels))


def _draw(panels: dict[str, list[Gain]]) -> Figure:
    figure = Figure(figsize=(12, 2.8))
    all_axes = figure.subplots(1, len(panels), sharey=True)
    for axes, (title, own) in zip(all_axes, panels.items(), strict=True):
        for gain in own:
            colour = _ENCODING_COLOUR if gain.line in TIME_AWARE else _RIVAL_COLOUR
            place = _LINES.index(gain.line)
            axes.errorbar(gain.mean, place, xerr=gain.reach, fmt="o", color=colour, markersize=5)
        axes.axvline(0, color="#555555", linewidth=0.8, zorder=0)
        axes.set_title(title)
        axes.set_yticks(range(len(_LINES)), _LINES)
        axes.set_ylim(len(_LINES) - 0.5, -0.5)
        axes.grid(axis="y", color="#eeeeee")
        axes.locator_params(axis="x", nbins=4)
        axes.xaxis.set_major_formatter(as_gain)
    figure.supxlabel(
        f"Gain over {ROPE}, with its 95% interval. Right of the line is better; scales differ.",
        fontsize=9,
    )
    return figure
