"""`ablate` and `probe`: studies whose findings are stored as records."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from bench.analysis.probe import probe
from bench.errors import InputError
from bench.experiment.ablation import Ablation
from bench.experiment.records import Finding, RunRecord
from bench.model.registry import ENCODINGS, source_digest
from bench.storage import digest
from bench.terminal import say
from bench.workflow.folder import OutputFolder
from bench.workflow.request import Request
from bench.workflow.selection import Selection
from bench.workflow.sweep import make_executor, sweep_arms

_GATE = "encoding_lambda"


def arm_selections(ablation: Ablation, request: Request) -> dict[str, Selection]:
    """Each arm, checked. The command's own `--encodings` and `--tasks` replace the study's."""
    if clash := [key for key in ablation.sets if key in request.settings]:
        raise InputError(f"The study {ablation.name} sets {', '.join(clash)} itself. Leave it out.")
    request = replace(
        request,
        encodings=request.encodings or ablation.encodings,
        tasks=request.tasks or ablation.tasks,
        trials=0,  # every arm has the same, untuned, settings
    )
    return {
        name: Selection(replace(request, settings={**request.settings, **settings}))
        for name, settings in ablation.arms.items()
    }


def ablate(ablation: Ablation, arms: dict[str, Selection], folder: OutputFolder) -> list[RunRecord]:
    records = sweep_arms(arms, make_executor(*arms.values()), folder, trials=0, finals=True)
    places = {(r.spec.dataset, r.spec.task, r.spec.setup) for r in next(iter(records.values()))}
    for dataset, task, setup in sorted(places):
        ids = {
            name: [r.run_id for r in own if (r.spec.dataset, r.spec.task) == (dataset, task)]
            for name, own in records.items()
        }
        record_id = f"ablation-{digest(ablation.name, dataset, task, setup)}"
        content = asdict(ablation) | {"arms": ids, "sets": ablation.sets}
        folder.store.add(Finding(record_id, "ablation", content))
    return [record for own in records.values() for record in own]


def probe_folder(request: Request, folder: OutputFolder) -> list[dict[str, Any]]:
    """Probe the first seed of each selected row; by default, of every row with a λ and a clock."""
    datasets = {str(source) for _, source in request.datasets}
    datasets |= {Path(source).name for source in datasets}
    rows = [
        row.finished[0]
        for board in folder.contents().boards
        if (not datasets or board.dataset in datasets)
        and board.task in (request.tasks or [board.task])
        for row in board.rows
        if row.finished and not row.trivial
    ]
    controls = [record for record in rows if record.spec.options.get("gated")]
    probes = {}
    for record in rows:
        spec = record.spec
        usual = _GATE in record.curves and not spec.options.get("gated")
        if not (spec.encoding in request.encodings if request.encodings else usual):
            continue
        if spec.result_key in probes:  # the same run, shown in another set-up
            continue
        if record.metrics["encoding_parameters"] and not record.encoding_state:
            say(f"{spec.title} ({spec.setup}) is stored without its weights, so it is not probed.")
            continue
        if source_digest(ENCODINGS.get(spec.encoding)) != spec.source:
            say(f"The source of {spec.encoding} has changed since {spec.title} was trained.")
        like = (
            c
            for c in controls
            if (c.spec.fingerprint, c.spec.task, c.spec.settings)
            == (spec.fingerprint, spec.task, spec.settings)
        )
        gated = {spec.encoding: record} | {f"{c.spec.encoding}, gated": c for c in like}
        name = f"{spec.dataset}{' (synthetic)' * spec.synthetic} · {spec.task} · {spec.setup}"
        probes[spec.result_key] = content = {
            "title": f"Probe of {spec.encoding}: {name}",
            "run_id": record.run_id,
            "gates": {
                label: {
                    "curve": each.curves[_GATE],
                    "best": each.curves[_GATE][each.best_epoch - 1],
                }
                for label, each in gated.items()
                if _GATE in record.curves and _GATE in each.curves
            },
            **probe(record),
        }
        folder.store.add(Finding(f"probe-{digest(content['title'])}", "probe", content))
    if not probes:
        raise InputError(
            f"{folder.path} holds no finished run to probe. Train one with `run`, or name its "
            "encoding with --encodings."
        )
    return list(probes.values())
