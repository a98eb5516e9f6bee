"""`probe`: choosing trained encodings from a folder, and storing what they have learned."""

from collections.abc import Iterator
from pathlib import Path

from bench.analysis.leaderboard import Leaderboard
from bench.analysis.probe import probe
from bench.defaults import PROBE_CONTROL_OPTION, PROBED_SCALAR
from bench.errors import InputError
from bench.model.registry import ENCODINGS
from bench.plugins.identity import code_of
from bench.plugins.watchdog import watched
from bench.store.former_code import former_code
from bench.store.records import Finding, RunRecord
from bench.terminal import say
from bench.workflow.folder import OutputFolder
from bench.workflow.methods import stored_code
from bench.workflow.options import Options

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
    code = code_of(ENCODINGS, spec.method, spec.options.values())
    if spec.code not in (stored_code(code), former_code(ENCODINGS.get(spec.method))):
        say(f"The code of {spec.method} has changed since it was trained.")
    with watched(code.files):
        return probe(record)
