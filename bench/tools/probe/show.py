"""A probe as a table and a picture."""

import json
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bench.clock import DAY
from bench.records.records import Finding
from bench.results.render.chapter import Chapter, Exhibit
from bench.results.render.plots import Picture, period_axis
from bench.results.render.table import Table
from bench.results.tables import Tables
from bench.storage import file_stem

_STATES = {"untrained": "#b0b0b0", "trained": "#2b5c8f"}


def probe_table(probe: dict[str, Any]) -> Table:
    rows = []
    for state in _STATES:
        peaks = (f"{peak['name']} ({peak['amplitude']:.3f})" for peak in probe[state]["peaks"])
        rows.append([state, ", ".join(peaks) or "none"])
    notes = [
        "The score is of one fixed query and key. Day and week features go into some encodings, "
        "so a peak means something only where training has raised it."
    ]
    notes += [
        f"λ of {name} at the best epoch: {gate['best']:.3f}."
        for name, gate in probe["gates"].items()
    ]
    if len(probe["gates"]) == 1:
        notes.append("`ablate gate` on the same data adds the control for λ.")
    return Table(probe["title"], ["encoding", "spectral peaks (amplitude)"], rows, notes)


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


def probe_picture(probe: Finding) -> Picture:
    content = probe.content
    stem = file_stem(content["title"], content["run_id"])
    return Picture(stem, (content["title"], probe.created), partial(probe_plot, content))


def probe_chapter(tables: Tables) -> Chapter:
    """Of two probes of one run, the later; each under the name that its table now has."""
    probes = {probe.content["run_id"]: probe for probe in tables.store.findings("probe")}
    for board in reversed(tables.leaderboards):
        for record in (record for record in board.records if record.id in probes):
            probe = probes[record.id]
            title = f"Probe of {record.spec.method}: {board.name.title}"
            probes[record.id] = replace(probe, content=probe.content | {"title": title})
    pictures = [(probe.content, probe_picture(probe)) for probe in probes.values()]
    numbers = {f"plots/{picture.stem}.json": json.dumps(content) for content, picture in pictures}
    exhibits = [Exhibit(probe_table(content), picture) for content, picture in pictures]
    return Chapter("Probes", numbers, exhibits)
