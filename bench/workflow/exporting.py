"""`export`: train one run again, and write its model to a folder that stands alone."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.data.events import Vocabulary
from bench.errors import InputError, NotApplicable
from bench.experiment.environment import devices_for
from bench.experiment.origins import origin_tasks
from bench.experiment.screening import screen
from bench.experiment.training import Trainer
from bench.model.registry import ENCODINGS
from bench.model.torch_state import torch_state
from bench.plugins.watchdog import SLOW, watched
from bench.report.model_card import model_card
from bench.report.tracking.store import import_mlflow
from bench.serving.description import description_of, vocabularies_of
from bench.serving.folder import write_folder
from bench.serving.mlflow_model import write_mlflow_model
from bench.serving.model import ExportedModel
from bench.serving.onnx_model import require_onnx, write_onnx
from bench.storage import atomic_folder, cache_folder
from bench.store.setup import SetUp
from bench.store.store import Store
from bench.tasks.metrics import Diverged
from bench.terminal import say
from bench.workflow.options import Options
from bench.workflow.plan import Run, adapted, plan
from bench.workflow.resolve import resolve


def export(options: Options, to: Path, onnx: bool) -> str:
    """Returns the model's card. The output folder is read for tuned settings, and not written."""
    if to.exists() and (not to.is_dir() or any(to.iterdir())):
        raise InputError(f"{to} already exists. Remove it, or choose another --to.")
    if onnx:
        require_onnx()
    run, setup = _the_run(options)
    table, spec = run.table, run.spec
    vocabulary = Vocabulary.open(table.data.folder)
    codes = {"encoding": run.method.code, "backbone": table.other_code[0]}
    plugins = {
        kind: code.identity
        for kind, code in codes.items()
        if not code.portable or not all(module.is_built_in for module in code.modules)
    }
    checkpoint = cache_folder() / "exports" / f"{spec.model_key}.pt"
    files = [file for code in codes.values() for file in code.files]
    with torch_state(spec.settings.threads), watched(files, SLOW):
        trainer = _trained(run, torch.device(devices_for(options.device)[0]), checkpoint)
        description = description_of(trainer, spec, vocabulary, _about_data(run, setup), plugins)
    vocabularies = vocabularies_of(trainer.task.split, vocabulary)
    weights, card = trainer.model.state_dict(), model_card(description)
    with atomic_folder(to) as folder:
        write_mlflow_model(import_mlflow(), folder)
        write_folder(folder, description, vocabularies, weights)
        (folder / "README.md").write_text(card, encoding="utf-8")
        if onnx:
            network = ExportedModel(description, vocabularies, weights).network
            write_onnx(
                network, _example(trainer, 3, 5), _example(trainer, 2, 8), folder / "model.onnx"
            )
    checkpoint.unlink(missing_ok=True)
    return card


def _the_run(options: Options) -> tuple[Run, SetUp]:
    if len(options.datasets) != 1 or len(options.encodings) != 1:
        raise InputError(
            "export makes one model. Give one name each to --datasets and --encodings."
        )
    request = resolve(replace(options, seeds=1, rivals=[], study=None, scheduler=None))
    if len(request.tables) != 1:
        raise InputError("export makes one model. Choose --tasks engagement or --tasks next-item.")
    if request.tables[0].setup.settings.placebo != "none":
        raise InputError("A model of fake events is not for serving. Leave out --set placebo.")
    store = Store(request.out)
    planned = plan(adapted(replace(request, trials=0), store), store)
    (run,), (listing,) = planned.finals, planned.finals_record.listings
    for notice in planned.notices:
        say(notice)
    trials = listing.setup.trials
    say(f"Training {run.title}, " + (f"as tuned in {trials} trials." if trials else "untuned."))
    return run, listing.setup


def _trained(run: Run, device: torch.device, checkpoint: Path) -> Trainer:
    """Of a rolling split, on the last origin."""
    spec = run.spec
    task = origin_tasks(run.table.data.log, spec.task, spec.settings)[-1]
    try:
        if fault := screen(spec, task, dict(run.method.options)):
            raise InputError(f"{spec.method} is not exported: {fault}")
        make = partial(ENCODINGS.get(spec.method), **spec.options)
        trainer = Trainer(task, make, spec.settings, spec.seed, device)
        trainer.fit(checkpoint, lambda epoch: say(f"Epoch {epoch}."))
    except (NotApplicable, Diverged) as reason:
        raise InputError(f"{spec.method} cannot be trained here: {reason}.") from reason
    return trainer


def _about_data(run: Run, setup: SetUp) -> dict[str, Any]:
    data = run.table.data
    return {
        "name": setup.data.name,
        "fingerprint": setup.data.fingerprint,
        "synthetic": data.synthetic,
        "events": len(data.log),
        "last_day": f"{datetime.fromtimestamp(setup.data.last_time, UTC):%Y-%m-%d}",
        "licence": data.dataset.licence if data.dataset else "",
        "setup": setup.name,
    }


def _example(trainer: Trainer, rows: int, length: int) -> dict[str, Tensor]:
    """Made-up inputs of a `Network`."""
    dims, task, rng = trainer.model.encoding.dims, trainer.task, np.random.default_rng(rows)
    shape = rows, min(length, dims.max_length)
    timed = rows, shape[1] + task.ahead
    arrays = {
        "time": dims.time_origin + np.sort(rng.integers(dims.time_span, size=timed)),
        "fraction": np.zeros(timed, np.float32),
        "utc_offset": np.zeros(timed, np.int64),
        "item": rng.integers(dims.items, size=shape),
        "category": rng.integers(max(1, dims.categories), size=shape),
    }
    widths = {"features": dims.features}
    if not task.ahead:
        arrays["visible"] = np.tile(np.arange(shape[1]), (rows, 1))
        counted = trainer.model.counted(task, training=False)
        widths["labels"] = len(task.split.log.label_names)
        widths["counted"] = 0 if counted is None else counted.shape[1]
    arrays |= {name: rng.random((*shape, n), np.float32) for name, n in widths.items() if n}
    return {name: torch.from_numpy(each) for name, each in arrays.items()}
