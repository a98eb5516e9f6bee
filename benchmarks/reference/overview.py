"""The README's picture: the overall ranking at each task, with the logs behind each gain."""

from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.results.overall import Overall, Standing
from bench.views.overall import noted_name
from bench.views.plots import Picture, as_gain
from benchmarks.reference.evidence import Evidence
from benchmarks.reference.plan import ROPE
from benchmarks.reference.ranking import shown_encodings, shown_standings

_COLOURS = {"encoding": "#2166ac", "control": "#777777", "rival": "#d9730d"}


@dataclass(frozen=True)
class Line:
    """One entry's gains over the baseline, as the picture shows them. A positive gain is better."""

    label: str
    kind: str
    typical: float
    interval: list[float]
    on_logs: list[float]


def _line(entry: Standing) -> Line:
    """Return what the picture shows of an entry."""
    # Rounded, so that another machine's last digits do not make the file stale.
    return Line(
        "best non-neural baseline" if entry.kind == "rival" else noted_name(entry),
        entry.kind,
        round(entry.duel.typical_gain, 4),
        [round(end, 4) for end in entry.duel.typical_interval],
        [round(comparison.gain.mean, 4) for comparison in entry.on_tables.values()],
    )


def _lines(ranking: Overall, names: list[str]) -> list[Line]:
    return [_line(entry) for entry in shown_standings(ranking, names) if entry.method != ROPE]


def overview(evidence: Evidence) -> Picture:
    rankings = evidence.rankings()
    names = shown_encodings(rankings)
    panels = {_title(ranking): _lines(ranking, names) for ranking in rankings}
    return Picture("overview", repr(panels), lambda: _draw(panels))


def _title(ranking: Overall) -> str:
    first = ranking.first
    return f"{first.name.task}: {first.primary.title} on {len(ranking.boards)} logs"


def _draw(panels: dict[str, list[Line]]) -> Figure:
    """Draw a panel of lines for each task, side by side."""
    figure = Figure(figsize=(10, 4.2))
    all_axes = figure.subplots(1, len(panels), sharey=True)
    for axes, (title, lines) in zip(all_axes, panels.items(), strict=True):
        axes.set_title(title)
        _draw_panel(axes, lines)
    figure.supxlabel(
        f"Gain over {ROPE}: the typical gain with its 95% interval, and each log as a faint dot.\n"
        "Right of the line is better. A triangle marks a log that is off the scale.",
        fontsize=9,
    )
    return figure


def _draw_panel(axes: Axes, lines: list[Line]) -> None:
    """Draw each line as a point with its interval, and a faint dot for each log.

    A rival's loss on one log can dwarf every encoding's gain, so the encodings and the intervals
    set the left edge. A log beyond that edge is drawn on it, as a triangle.
    """
    of_encodings = (line.on_logs for line in lines if line.kind != "rival")
    edge = 1.2 * min(map(min, [*of_encodings, *(line.interval for line in lines)]))
    for place, line in enumerate(lines):
        colour = _COLOURS[line.kind]
        for gain in line.on_logs:
            marker = "." if gain >= edge else "<"
            axes.plot(max(gain, edge), place, marker, color=colour, alpha=0.3)
        axes.plot(line.interval, [place, place], color=colour)
        axes.plot(line.typical, place, "o", color=colour, markersize=6)
    axes.axvline(0, color="#555555", linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(lines)), [line.label for line in lines])
    axes.set_ylim(len(lines) - 0.5, -0.5)
    axes.grid(axis="y", color="#eeeeee")
    axes.xaxis.set_major_formatter(as_gain)
