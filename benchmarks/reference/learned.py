"""The table of what SIREN-RoPE learned: its gate, and its score over time."""

from collections.abc import Callable
from functools import partial
from statistics import fmean

import numpy as np

from bench.clock import DAY
from bench.records.findings import Response
from bench.results.comparison import Row
from bench.tools.probe import responses_of
from benchmarks.reference.cases import PROBED_CONTROLS, PROBED_LOGS, RHYTHM, Case
from benchmarks.reference.evidence import Evidence, grid
from benchmarks.reference.plan import ROPE, SIREN

_PERIOD_HOURS = {"a day": 24, "a week": 168, "a month": 720}
_COLUMNS = ["log", "task", "λ (range over seeds)", *_PERIOD_HOURS, "fall over a year"]


def learned(evidence: Evidence) -> str:
    """Return the table of SIREN-RoPE's λ and its score's amplitudes, on the real logs."""
    return grid(_COLUMNS, [_row(evidence, case) for case in PROBED_LOGS])


def learned_on_controls(evidence: Evidence) -> str:
    """Return the same table on synthetic logs, beside the λ of a RoPE that reads no timestamps."""
    rows = [_row(evidence, case) for case in PROBED_CONTROLS]
    gated = RHYTHM.with_settings({"rope.gated": True})
    control = f"{evidence.name(gated)}, with `{ROPE}` and no timestamps"
    rows.append([control, gated.task, _gate(evidence.required(gated, ROPE)), "", "", "", ""])
    return grid(_COLUMNS, rows)


def _row(evidence: Evidence, case: Case) -> list[str]:
    """Return the cells of one table: λ, and each measure of the score before and after training."""
    row = evidence.required(case, SIREN)
    probes = [responses_of(record) for record in row.finished if record.encoding_state]
    peaks = (_change(probes, partial(_amplitude, hours)) for hours in _PERIOD_HOURS.values())
    return [evidence.name(case), case.task, _gate(row), *peaks, _change(probes, _fall_in_a_year)]


def _gate(row: Row) -> str:
    values = [run.curves["encoding_lambda"][run.best_epoch - 1] or 0.0 for run in row.finished]
    return f"{fmean(values):z.2f} ({min(values):z.2f} to {max(values):z.2f})"


def _change(probes: list[tuple[Response, Response]], measure: Callable[[Response], float]) -> str:
    """Return a measure's mean over seeds before training and after it, as in `0.01 → 0.20`."""
    before = fmean(measure(untrained) for untrained, _ in probes)
    after = fmean(measure(trained) for _, trained in probes)
    return f"{before:z.2f} → {after:z.2f}"


def _amplitude(hours: int, measured: Response) -> float:
    nearest = np.abs(np.log(np.array(measured.period_hours) / hours)).argmin()
    return float(measured.amplitude[nearest])


def _fall_in_a_year(measured: Response) -> float:
    """Return the mean score at gaps of under a week, less that in the last week of a year."""
    year = measured.sweeps["year"]
    week = 7 * DAY // year.step_s
    return fmean(year.score[:week]) - fmean(year.score[-week:])
