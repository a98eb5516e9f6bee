"""What an encoding does to the attention score of one fixed query and key as time passes.

The query sits at the end of the training span and the key moves into the past. Both are all ones,
so a rotation's score is the mean cosine of the difference in angle. Terms on the input do not show.
"""

import json
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from bench.clock import DAY, HOUR, MINUTE, WEEK
from bench.defaults import PROBE_CONTROL_OPTION, PROBED_SCALAR
from bench.errors import InputError
from bench.nn.attention import Attention
from bench.nn.encoding import Encoding
from bench.nn.tokens import Dims, Tokens
from bench.nn.torch_state import torch_state
from bench.plugins.deadline import SLOW, deadline
from bench.plugins.encodings import ENCODINGS, create_encoding
from bench.plugins.identity import code_of
from bench.records.records import Finding, RunRecord
from bench.results.folder import OutputFolder
from bench.results.render.files import Chapter, Exhibit
from bench.results.render.plots import Picture, period_axis
from bench.results.render.table import Table
from bench.results.tables import Tables
from bench.runner.options import Options
from bench.runner.training import reseed
from bench.storage import file_stem
from bench.terminal import say
from bench.tools.paper import chosen_boards

SWEEPS = {  # span and step, in seconds
    "day": (DAY, 10 * MINUTE),
    "week": (WEEK, HOUR),
    "month": (30 * DAY, 2 * HOUR),
    "year": (365 * DAY, 4 * HOUR),
}
_SPECTRUM_STEP, _MIN_WEEKS, _MAX_WEEKS = HOUR, 4, 26
_HEAT_DAYS, _HEAT_STEP = 14, 3 * HOUR
_NAMED = {
    "8 hours": 8 * HOUR,
    "12 hours": 12 * HOUR,
    "a day": DAY,
    "half a week": WEEK / 2,
    "a week": WEEK,
    "a month": 30 * DAY,
}


@torch_state(threads=1)
def probe(record: RunRecord) -> dict[str, Any]:
    """Plain data, for the trained encoding and for the same one as it was before training."""
    spec, dims = record.spec, Dims(**record.dims)
    reseed(spec.seed, "encoding")
    encoding = create_encoding(spec.method, dims, **spec.options).eval()
    untrained = _measure(encoding)
    try:
        encoding.load_state_dict({k: torch.tensor(v) for k, v in record.encoding_state.items()})
    except RuntimeError as error:
        raise InputError(f"{spec.title} has changed since it was trained. Run it again.") from error
    return {"untrained": untrained, "trained": _measure(encoding)}


def scores(encoding: Encoding, gaps: np.ndarray, distance: np.ndarray | int = 1) -> np.ndarray:
    """The logit, averaged over heads and scaled to 1 for no encoding, at each gap in seconds."""
    dims = encoding.dims
    now = dims.time_origin + dims.time_span
    tokens = Tokens.from_times(np.stack([now - gaps, np.full(len(gaps), now)], axis=1), dims)
    position = torch.from_numpy(np.broadcast_to(distance, len(gaps))[:, None] * np.arange(2))
    tokens = replace(tokens, position=position)
    ones = torch.ones(len(gaps), 2, dims.heads, dims.head)
    with torch.no_grad():
        attention = Attention(encoding, tokens, tokens, strict=False)
        logits = attention.logits(0, ones, ones, x=torch.ones(len(gaps), 2, dims.model))
    values: np.ndarray = logits[:, :, 1, 0].mean(dim=1).double().numpy() / dims.head**0.5
    return values


def _measure(encoding: Encoding) -> dict[str, Any]:
    dims = encoding.dims
    sweeps = {}
    for name, (span, step) in SWEEPS.items():
        gaps = np.arange(0, span + 1, step)
        sweeps[name] = {"step_s": step, "score": scores(encoding, gaps).round(4).tolist()}
    heat_gaps = np.arange(0, _HEAT_DAYS * DAY + 1, _HEAT_STEP)
    grid, distances = np.meshgrid(heat_gaps, np.arange(min(dims.max_length, 50)))
    heat = scores(encoding, grid.ravel(), distances.ravel()).reshape(grid.shape).round(3).tolist()
    # Whole weeks put a day and a week on exact frequencies; the span keeps to times it has seen.
    weeks = min(_MAX_WEEKS, max(_MIN_WEEKS, dims.time_span // WEEK))
    series = scores(encoding, np.arange(0, weeks * WEEK, _SPECTRUM_STEP))
    return {"sweeps": sweeps, "heat": {"step_s": _HEAT_STEP, "score": heat}, **spectrum_of(series)}


def spectrum_of(series: np.ndarray) -> dict[str, Any]:
    window = np.hanning(len(series))
    amplitude = np.abs(np.fft.rfft((series - series.mean()) * window))[2:] * 2 / window.sum()
    period = 1 / np.fft.rfftfreq(len(series), _SPECTRUM_STEP)[2:]
    inner = amplitude[1:-1]
    is_tall = inner > max(1e-4, inner.max() / 20)
    is_peak = is_tall & (inner > amplitude[:-2]) & (inner >= amplitude[2:])
    tallest = sorted(np.flatnonzero(is_peak) + 1, key=lambda at: -amplitude[at])[:4]
    return {
        "period_hours": (period / HOUR).round(3).tolist(),
        "amplitude": amplitude.round(5).tolist(),
        "peaks": [_peak(period[at], amplitude[at]) for at in tallest],
    }


def _peak(period: float, amplitude: float) -> dict[str, Any]:
    named = (name for name, known in _NAMED.items() if abs(period / known - 1) < 0.02)
    name = next(named, f"{period / HOUR:.1f} hours")
    return {"name": name, "hours": period / HOUR, "amplitude": round(amplitude, 4)}


_CURVE = f"encoding_{PROBED_SCALAR}"


def probe_folder(options: Options, folder: OutputFolder) -> list[Finding]:
    """Probe the first seed of each selected row; by default, of every row with a λ and a clock."""
    boards = chosen_boards(folder.tables().leaderboards, options)
    candidates = [(b, row.finished[0]) for b in boards for row in b.encodings if row.finished]
    controls = [record for _, record in candidates if _is_control(record)]
    findings: dict[str, Finding] = {}
    for board, record in candidates:
        name = record.spec.method
        is_usual = _CURVE in record.curves and not _is_control(record)
        is_chosen = name in options.encodings if options.encodings else is_usual
        if not is_chosen or record.id in findings:
            continue
        title = f"Probe of {name}: {board.name.title}"
        if record.metrics["encoding_parameters"] and not record.encoding_state:
            say(f"{name} ({board.name.title}) is stored without its weights, so it is not probed.")
            continue
        content = {"title": title, "run_id": record.id, "gates": _gates(record, controls)}
        findings[record.id] = Finding(f"probe-{record.id}", "probe", content | _measured(record))
        folder.store.add(findings[record.id])
    if not findings:
        raise InputError(
            f"{folder.path} holds no finished run to probe. Train one with `run`, or name its "
            "encoding with --encodings."
        )
    return list(findings.values())


def _is_control(record: RunRecord) -> bool:
    return bool(record.spec.options.get(PROBE_CONTROL_OPTION))


def _gates(record: RunRecord, controls: list[RunRecord]) -> dict[str, object]:
    """λ over training, beside that of each control on the same data and settings."""
    if _CURVE not in record.curves:
        return {}
    spec = record.spec
    runs, work = {spec.method: record}, attrgetter("fingerprint", "task", "settings")
    for control in controls:
        other = control.spec
        is_alike = work(other) == work(spec)
        if is_alike and _CURVE in control.curves:
            runs[f"{other.method}, {PROBE_CONTROL_OPTION}"] = control
    return {
        label: {"curve": run.curves[_CURVE], "best": run.curves[_CURVE][run.best_epoch - 1]}
        for label, run in runs.items()
    }


def _measured(record: RunRecord) -> dict[str, object]:
    spec = record.spec
    code = code_of(ENCODINGS, spec.method)
    if spec.code != code.identity:
        say(f"{spec.method} was trained with other code, or under an earlier protocol.")
    with deadline(SLOW, code.files):
        return probe(record)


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
    for name, gate in probe["gates"].items():
        notes.append(f"λ of {name} at the best epoch: {gate['best']:.3f}.")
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
        measured = probe[state]
        for name, sweep in measured["sweeps"].items():
            days = np.arange(len(sweep["score"])) * sweep["step_s"] / DAY
            width = 0.4 if name == "year" else 1
            axes[name].plot(days, sweep["score"], color=colour, linewidth=width)
            axes[name].set(title=f"Score over a {name}", xlabel="gap in days")
        periods = np.log(measured["period_hours"])
        axes["spectrum"].plot(periods, measured["amplitude"], color=colour, label=state)
        heat = np.array(measured["heat"]["score"])
        extent = (0, (heat.shape[1] - 1) * measured["heat"]["step_s"] / DAY, -0.5, len(heat) - 0.5)
        image = axes[state].imshow(heat, origin="lower", aspect="auto", extent=extent)
        image.set_clim(limits.min(), limits.max())
        axes[state].set(title=f"Score, {state}", xlabel="gap in days", ylabel="gap in events")
    figure.colorbar(image, ax=axes["trained"])
    peaks = probe["trained"]["peaks"]
    # Lesser peaks crowd together; the table names them.
    for peak in (tall for tall in peaks if tall["amplitude"] > peaks[0]["amplitude"] / 3):
        place = np.log(peak["hours"]), peak["amplitude"]
        style: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "size": 8}
        axes["spectrum"].annotate(peak["name"], place, (0, 3), **style)
    period_axis(axes["spectrum"])
    axes["spectrum"].set(title="Spectrum of the score", ylabel="amplitude")
    axes["spectrum"].margins(y=0.12)
    axes["spectrum"].legend(loc="upper left")
    axes["gate"].set(title="λ over training", xlabel="epoch")
    for name, gate in probe["gates"].items():
        epochs = range(1, len(gate["curve"]) + 1)
        axes["gate"].plot(epochs, np.array(gate["curve"], float), ".-", label=name)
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
