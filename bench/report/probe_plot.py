"""A probe as a picture."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bench.data.clock import DAY
from bench.report.plots import period_axis, picture

_STATES = {"untrained": "#b0b0b0", "trained": "#2b5c8f"}


@picture
def probe_plot(probe: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(11, 7.6))
    grid = figure.subplot_mosaic("ABCD;EEFF;GGHH")
    names = ("day", "week", "month", "year", "spectrum", "gate", *_STATES)
    axes = {name: grid[letter] for name, letter in zip(names, "ABCDEFGH", strict=True)}
    limits = np.array([probe[state]["heat"]["score"] for state in _STATES])
    for state, colour in _STATES.items():
        own = probe[state]
        for name, sweep in own["sweeps"].items():
            days = np.arange(len(sweep["score"])) * sweep["step_s"] / DAY
            axes[name].plot(
                days, sweep["score"], color=colour, linewidth=0.4 if name == "year" else 1
            )
            axes[name].set(title=f"Score over a {name}", xlabel="gap in days")
        axes["spectrum"].plot(
            np.log(own["period_hours"]), own["amplitude"], color=colour, label=state
        )
        heat = np.array(own["heat"]["score"])
        extent = (0, (heat.shape[1] - 1) * own["heat"]["step_s"] / DAY, -0.5, len(heat) - 0.5)
        image = axes[state].imshow(
            heat, origin="lower", aspect="auto", extent=extent, vmin=limits.min(), vmax=limits.max()
        )
        axes[state].set(title=f"Score, {state}", xlabel="gap in days", ylabel="gap in events")
    figure.colorbar(image, ax=axes["trained"])
    peaks = probe["trained"]["peaks"]
    # Lesser peaks crowd together; the table names them.
    for peak in (each for each in peaks if each["amplitude"] > peaks[0]["amplitude"] / 3):
        place = np.log(peak["hours"]), peak["amplitude"]
        axes["spectrum"].annotate(
            peak["name"], place, (0, 3), textcoords="offset points", ha="center", size=8
        )
    period_axis(axes["spectrum"])
    axes["spectrum"].set(title="Spectrum of the score", ylabel="amplitude")
    axes["spectrum"].margins(y=0.12)
    axes["spectrum"].legend(loc="upper left")
    axes["gate"].set(title="λ over training", xlabel="epoch")
    for name, gate in probe["gates"].items():
        axes["gate"].plot(
            range(1, len(gate["curve"]) + 1), np.array(gate["curve"], float), ".-", label=name
        )
    if probe["gates"]:
        axes["gate"].legend()
        axes["gate"].locator_params(axis="x", integer=True)
    else:
        axes["gate"].text(0.5, 0.5, "this encoding has no λ", ha="center")
        axes["gate"].set(xticks=[], yticks=[])
    figure.suptitle(probe["title"], fontsize=10, x=0.01, ha="left")
    return figure
