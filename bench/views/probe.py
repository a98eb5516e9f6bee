"""A probe as a table, as plots, and as a chapter of the report."""

import json
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bench.clock import DAY
from bench.records.findings import Probe, Response
from bench.results.tables import Tables
from bench.storage import file_stem
from bench.views.chapter import Chapter, Exhibit
from bench.views.plots import Picture, period_axis
from bench.views.table import Table

_COLOURS = {"untrained": "#b0b0b0", "trained": "#2b5c8f"}


def probe_table(probe: Probe) -> Table:
    rows = []
    for state, response in _responses(probe).items():
        peaks = (f"{peak.name} ({peak.amplitude:.3f})" for peak in response.peaks)
        rows.append([state, ", ".join(peaks) or "none"])
    notes = [
        "The score is of one fixed query and key. Day and week features go into some encodings, "
        "so a peak means something only where training has raised it."
    ]
    for name, gate in probe.gates.items():
        notes.append(f"λ of {name} at the best epoch: {gate.best:.3f}.")
    if len(probe.gates) == 1:
        notes.append("`ablate gate` on the same data adds the control for λ.")
    return Table(probe.title, ["encoding", "spectral peaks (amplitude)"], rows, notes)


def probe_plot(probe: Probe) -> Figure:
    figure = Figure(figsize=(11, 7.6))
    grid = figure.subplot_mosaic("ABCD;EEFF;GGHH")
    names = ("day", "week", "month", "year", "spectrum", "gate", *_COLOURS)
    axes = {name: grid[letter] for name, letter in zip(names, "ABCDEFGH", strict=True)}
    limits = np.array([probe.untrained.heat.score, probe.trained.heat.score])
    for state, measured in _responses(probe).items():
        colour = _COLOURS[state]
        for name, sweep in measured.sweeps.items():
            days = np.arange(len(sweep.score)) * sweep.step_s / DAY
            width = 0.4 if name == "year" else 1
            axes[name].plot(days, sweep.score, color=colour, linewidth=width)
            axes[name].set(title=f"Score over a {name}", xlabel="gap in days")
        periods = np.log(measured.period_hours)
        axes["spectrum"].plot(periods, measured.amplitude, color=colour, label=state)
        heat = np.array(measured.heat.score)
        extent = (0, (heat.shape[1] - 1) * measured.heat.step_s / DAY, -0.5, len(heat) - 0.5)
        image = axes[state].imshow(heat, origin="lower", aspect="auto", extent=extent)
        image.set_clim(limits.min(), limits.max())
        axes[state].set(title=f"Score, {state}", xlabel="gap in days", ylabel="gap in events")
    figure.colorbar(image, ax=axes["trained"])
    peaks = probe.trained.peaks
    # Lesser peaks crowd together; the table names them.
    for peak in (tall for tall in peaks if tall.amplitude > peaks[0].amplitude / 3):
        place = np.log(peak.hours), peak.amplitude
        style: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "size": 8}
        axes["spectrum"].annotate(peak.name, place, (0, 3), **style)
    period_axis(axes["spectrum"])
    axes["spectrum"].set(title="Spectrum of the score", ylabel="amplitude")
    axes["spectrum"].margins(y=0.12)
    axes["spectrum"].legend(loc="upper left")
    axes["gate"].set(title="λ over training", xlabel="epoch")
    for name, gate in probe.gates.items():
        epochs = range(1, len(gate.curve) + 1)
        axes["gate"].plot(epochs, np.array(gate.curve, float), ".-", label=name)
    if probe.gates:
        axes["gate"].legend()
        axes["gate"].locator_params(axis="x", integer=True)
    else:
        axes["gate"].text(0.5, 0.5, "this encoding has no λ", ha="center")
        axes["gate"].set(xticks=[], yticks=[])
    figure.suptitle(probe.title, fontsize=10, x=0.01, ha="left")
    return figure


def probe_picture(probe: Probe) -> Picture:
    stem = file_stem(probe.title, probe.run_id)
    return Picture(stem, (probe.title, probe.created), partial(probe_plot, probe))


def probe_chapter(tables: Tables) -> Chapter:
    """Return the latest probe of each run, under the name that the run's table now has."""
    probes = {probe.run_id: probe for probe in tables.store.findings(Probe)}
    for board in reversed(tables.leaderboards):
        for record in board.records:
            if record.id in probes:
                title = f"Probe of {record.spec.method}: {board.name.title}"
                probes[record.id] = replace(probes[record.id], title=title)
    files, exhibits = {}, []
    for probe in probes.values():
        picture = probe_picture(probe)
        files[f"plots/{picture.stem}.json"] = json.dumps(probe.as_plain_data())
        exhibits.append(Exhibit(probe_table(probe), picture))
    return Chapter("Probes", files, exhibits)


def _responses(probe: Probe) -> dict[str, Response]:
    return {"untrained": probe.untrained, "trained": probe.trained}
