"""A probe as a table."""

from typing import Any

from bench.report.table import Table

STATES = ("untrained", "trained")


def probe_table(probe: dict[str, Any]) -> Table:
    rows = []
    for state in STATES:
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
