"""The tables of what SIREN-RoPE learned: its gate, and its score over time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bench.clock import DAY
from bench.results.comparison import Row
from bench.tools.probe import probe
from benchmarks.reference.cases import PROBED
from benchmarks.reference.evidence import Evidence, grid
from benchmarks.reference.plan import ROPE, SIREN

_PERIOD_HOURS = {"a day": 24, "a week": 168, "a month": 720}


def gates(evidence: Evidence) -> str:
    rows = [
        [
            evidence.name(case),
            _gate(evidence.row(case, SIREN)),
            _gate(evidence.row(case.with_settings({"rope.gated": True}), ROPE)),
        ]
        for case in PROBED
    ]
    return grid(["data", "λ of `siren-rope`", "λ of gated `rope`"], rows)


def _gate(row: Row | None) -> str:
    if not row:
        return ""
    return _spread([r.curves["encoding_lambda"][r.best_epoch - 1] or 0.0 for r in row.finished])


def _spread(values: Sequence[float]) -> str:
    return f"{np.mean(values):z.2f} ({min(values):z.2f} to {max(values):z.2f})"


def scores(evidence: Evidence) -> str:
    rows = []
    for case in PROBED:
        probes = [probe(r) for r in evidence.required(case, SIREN).finished if r.encoding_state]
        for state in ("untrained", "trained"):
            seeds = [each[state] for each in probes]
            peaks = (
                np.mean([_amplitude(s, hours) for s in seeds]) for hours in _PERIOD_HOURS.values()
            )
            ends = zip(*map(_first_and_last_week, seeds), strict=True)
            name = evidence.name(case) * (state == "untrained")
            rows.append([name, state, *(f"{peak:.2f}" for peak in peaks), *map(_spread, ends)])
    return grid(["data", "network", *_PERIOD_HOURS, "score, first week", "a year on"], rows)


def _amplitude(measured: dict[str, Any], hours: int) -> float:
    nearest = np.abs(np.log(np.array(measured["period_hours"]) / hours)).argmin()
    return float(measured["amplitude"][nearest])


def _first_and_last_week(measured: dict[str, Any]) -> tuple[float, float]:
    year = measured["sweeps"]["year"]
    week = 7 * DAY // year["step_s"]
    return float(np.mean(year["score"][:week])), float(np.mean(year["score"][-week:]))
