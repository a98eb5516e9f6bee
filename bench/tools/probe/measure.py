"""What an encoding does to the attention score of one fixed query and key as time passes.

The query sits at the end of the training span and the key moves into the past. Both are all ones,
so a rotation's score is the mean cosine of the difference in angle. Terms on the input do not show.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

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
from bench.results.leaderboard import Leaderboard
from bench.runner.options import Options
from bench.runner.training import reseed
from bench.terminal import say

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


def scores(encoding: Encoding, gaps: np.ndarray, distance: int = 1) -> np.ndarray:
    """The logit, averaged over heads and scaled to 1 for no encoding, at each gap in seconds."""
    dims = encoding.dims
    now = dims.time_origin + dims.time_span
    tokens = Tokens.from_times(np.stack([now - gaps, np.full(len(gaps), now)], axis=1), dims)
    tokens = replace(tokens, position=torch.tensor([0, distance]).expand(len(gaps), 2))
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
    heat = [
        scores(encoding, heat_gaps, n).round(3).tolist() for n in range(min(dims.max_length, 50))
    ]
    # Whole weeks put a day and a week on exact frequencies; the span keeps to times it has seen.
    weeks = min(_MAX_WEEKS, max(_MIN_WEEKS, dims.time_span // WEEK))
    series = scores(encoding, np.arange(0, weeks * WEEK, _SPECTRUM_STEP))
    return {"sweeps": sweeps, "heat": {"step_s": _HEAT_STEP, "score": heat}, **spectrum_of(series)}


def spectrum_of(series: np.ndarray) -> dict[str, Any]:
    window = np.hanning(len(series))
    amplitude = np.abs(np.fft.rfft((series - series.mean()) * window))[2:] * 2 / window.sum()
    period = 1 / np.fft.rfftfreq(len(series), _SPECTRUM_STEP)[2:]
    inner = amplitude[1:-1]
    is_peak = (
        (inner > amplitude[:-2]) & (inner >= amplitude[2:]) & (inner > max(1e-4, inner.max() / 20))
    )
    tallest = sorted(np.flatnonzero(is_peak) + 1, key=lambda at: -amplitude[at])[:4]
    return {
        "period_hours": (period / HOUR).round(3).tolist(),
        "amplitude": amplitude.round(5).tolist(),
        "peaks": [
            {
                "name": _name(period[at]),
                "hours": period[at] / HOUR,
                "amplitude": round(amplitude[at], 4),
            }
            for at in tallest
        ],
    }


def _name(period: float) -> str:
    named = (name for name, known in _NAMED.items() if abs(period / known - 1) < 0.02)
    return next(named, f"{period / HOUR:.1f} hours")


_CURVE = f"encoding_{PROBED_SCALAR}"


def probe_folder(options: Options, folder: OutputFolder) -> list[Finding]:
    """Probe the first seed of each selected row; by default, of every row with a λ and a clock."""
    candidates = list(_first_seeds(options, folder.tables().leaderboards))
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


def _first_seeds(
    options: Options, boards: list[Leaderboard]
) -> Iterator[tuple[Leaderboard, RunRecord]]:
    datasets = {str(source) for _, source in options.datasets}
    datasets |= {Path(source).name for source in datasets}
    for board in boards:
        if datasets and board.name.dataset not in datasets:
            continue
        if not options.tasks or board.name.task in options.tasks:
            yield from ((board, row.finished[0]) for row in board.encodings if row.finished)


def _is_control(record: RunRecord) -> bool:
    return bool(record.spec.options.get(PROBE_CONTROL_OPTION))


def _gates(record: RunRecord, controls: list[RunRecord]) -> dict[str, object]:
    """λ over training, beside that of each control on the same data and settings."""
    if _CURVE not in record.curves:
        return {}
    spec = record.spec
    runs = {spec.method: record}
    for control in controls:
        other = control.spec
        is_alike = (other.fingerprint, other.task, other.settings) == (
            spec.fingerprint,
            spec.task,
            spec.settings,
        )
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
