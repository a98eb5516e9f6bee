"""`export`: train one run again, and write its model to a folder that stands alone."""

from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import bench
from bench.clock import MICRO
from bench.data.events import Vocabulary
from bench.data.features import Feature, Scaling
from bench.data.knowledge import NEVER
from bench.data.live import EXPERTS
from bench.data.split import Split
from bench.data.windows import evaluation_stride
from bench.errors import InputError, NotApplicable
from bench.nn.torch_state import torch_state
from bench.plugins.deadline import SLOW, deadline
from bench.records.setup import RunSpec, SetUp
from bench.records.store import Store
from bench.results.render.table import Table, assignments, escape_markdown, number
from bench.results.tracking.store import import_mlflow
from bench.runner.environment import devices_for
from bench.runner.job import origin_tasks, train_and_test
from bench.runner.options import Options
from bench.runner.plan import Run, adapted, plan
from bench.runner.resolve import resolve
from bench.runner.screening import Unsound
from bench.runner.training import Trainer, time_allowance
from bench.serving.folder import Description, Vocabularies, write_folder
from bench.serving.mlflow_model import write_mlflow_model
from bench.serving.model import ExportedModel
from bench.serving.network import require_onnx, write_onnx
from bench.storage import atomic_folder, cache_folder, has_files
from bench.tasks.metric import Diverged
from bench.tasks.task import Task
from bench.terminal import say


def export_model(options: Options, to: Path, onnx: bool) -> str:
    """Returns the model's card. The output folder is read for tuned settings, and not written."""
    if has_files(to) or (to.exists() and not to.is_dir()):
        raise InputError(f"{to} already exists. Remove it, or choose another --to.")
    if onnx:
        require_onnx()
    run, setup = _the_run(options)
    table, spec = run.table, run.spec
    vocabulary = Vocabulary.open(table.data.folder)
    codes = {"encoding": run.method.code, "backbone": table.other_code[0]}
    plugins = {
        kind: code.identity if code.portable else ""
        for kind, code in codes.items()
        if code.users_modules or not code.portable
    }
    checkpoint = cache_folder() / "exports" / f"{spec.model_key}.pt"
    files = {file for code in codes.values() for file in code.files}
    task = origin_tasks(table.data.log, spec.task, spec.settings)[-1]
    with atomic_folder(to) as folder:  # first, so that a bad place costs no training
        with torch_state(spec.settings.threads), deadline(SLOW * time_allowance(task), files):
            trainer, predictions = _trained(spec, task, options.device, checkpoint)
        about = _about_data(run, setup)
        description = description_of(trainer, predictions, spec, vocabulary, about, plugins)
        vocabularies = vocabularies_of(trainer, vocabulary, description.counted_until)
        weights, card = trainer.model.state_dict(), model_card(description)
        write_mlflow_model(import_mlflow(), folder)
        write_folder(folder, description, vocabularies, weights)
        (folder / "README.md").write_text(card, encoding="utf-8")
        if onnx:
            network = ExportedModel(description, vocabularies, weights).network
            traced_on, tried_on = _example(trainer, 3, 5), _example(trainer, 2, 8)
            write_onnx(network, traced_on, tried_on, folder / "model.onnx")
    checkpoint.unlink(missing_ok=True)
    return card


def _the_run(options: Options) -> tuple[Run, SetUp]:
    if len(options.datasets) != 1 or len(options.encodings) != 1:
        raise InputError("export makes one model. Give --datasets and --encodings one name each.")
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


def _trained(
    spec: RunSpec, task: Task, device: str, checkpoint: Path
) -> tuple[Trainer, np.ndarray]:
    where = torch.device(devices_for(device)[0])
    try:
        return train_and_test(spec, task, where, checkpoint, lambda epoch: say(f"Epoch {epoch}."))
    except (NotApplicable, Diverged, Unsound) as reason:
        raise InputError(f"{spec.method} is not exported: {str(reason).rstrip('.')}.") from reason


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
    timed = rows, shape[1] + task.steps_ahead
    arrays = {
        "time": dims.time_origin + np.sort(rng.integers(dims.time_span, size=timed)),
        "fraction": np.zeros(timed, np.float32),
        "utc_offset": np.zeros(timed, np.int64),
        "item": rng.integers(dims.items, size=shape),
        "category": rng.integers(max(1, dims.categories), size=shape),
    }
    widths = {"features": dims.features}
    if task.shows_labels:
        arrays["visible"] = np.tile(np.arange(shape[1]), (rows, 1))
        widths["labels"] = len(task.split.log.label_names)
        widths["counted"] = (2 + 3 * widths["labels"]) * trainer.model.reads_counts
    arrays |= {name: rng.random((*shape, n), np.float32) for name, n in widths.items() if n}
    if trainer.model.reads_counts and not task.shows_labels:
        arrays["live"] = rng.random((rows, EXPERTS, len(task.live.codes)), np.float32)
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def description_of(
    trainer: Trainer,
    predictions: np.ndarray,
    spec: RunSpec,
    vocabulary: Vocabulary,
    data: dict[str, Any],
    plugins: dict[str, str],
) -> Description:
    task, settings = trainer.task, spec.settings
    split, log, length = task.split, task.split.log, settings.test_length or settings.max_length
    return Description(
        task=spec.task,
        encoding=spec.method,
        options=spec.options,
        settings=vars(settings),
        dims=asdict(trainer.model.encoding.dims),
        plugins=plugins,
        excludes_seen=task.excludes_seen,
        label_window=log.label_window / MICRO if task.shows_labels else 0.0,
        test_start=split.cuts[1] if split.cuts else None,
        stride=evaluation_stride(split, "test", task.steps_ahead, length),
        timezone=vocabulary.reading["timezone"],
        has_utc_offsets=log.utc_offset is not None,
        has_fractions=log.microsecond is not None,
        data=data,
        metrics=task.score(task.targets("test"), predictions).metrics,
        clockwise=bench.__version__,
        hides="nothing" if split.rule.shows_earlier_rows else "a second",
        counted_until=_last_moment(split),
    )


def _last_moment(split: Split) -> int:
    """Up to which the log's events, and their labels, are complete."""
    log, counted_at = split.log, split.knowledge.counted_at
    if split.closed_ends and log.label_times is not None:
        return int(log.label_times[1]) - log.label_window
    return int(counted_at[counted_at < NEVER].max())


def vocabularies_of(trainer: Trainer, vocabulary: Vocabulary, time: int) -> Vocabularies:
    """With the live counts as they stood at `time`, for a model that reads them."""
    live, split, reads_counts = trainer.task.live, trainer.task.split, trainer.model.reads_counts
    size = len(live.codes) if reads_counts else split.items
    categories = np.zeros(len(live.codes) + 1, np.int64)
    for events in (np.arange(len(split.log)), split.events("train")):  # training's are written last
        categories[live.item[events]] = split.category(events)
    has_trends = reads_counts and not trainer.task.shows_labels
    known = sorted(np.flatnonzero(split.category_numbers), key=split.category_numbers.item)
    features, scalings = _with_known_values(split.log.feature_columns, split.scalings)
    return Vocabularies(
        items=[vocabulary.items[code] for code in live.codes[:size]],
        item_categories=categories[1 : size + 1].tolist(),
        item_counts=np.bincount(split.training_events.item)[1:].tolist(),
        item_rates=live.item_rates_at(time)[: size + 1].tolist(),
        categories=[vocabulary.categories[code] for code in known],
        labels={name: vocabulary.label_rules[name] for name in split.log.label_names},
        features=list(map(asdict, features)),
        scalings=list(map(asdict, scalings)),
        trends=live.trend_at(time).counts.tolist() if has_trends else [],
    )


def _with_known_values(
    features: list[Feature], scalings: list[Scaling]
) -> tuple[list[Feature], list[Scaling]]:
    """Of a category's values, only those that have a column are the model's to keep."""
    kept, scalings, column = [], list(scalings), 0
    for feature in features:
        if (codes := scalings[column].one_hot) is not None:
            feature = replace(feature, values=[feature.values[code] for code in codes])
            scalings[column] = Scaling(one_hot=list(range(len(codes))))
        kept.append(feature)
        column += feature.width
    return kept, scalings


_CALLS = {
    "next-item": "recommend(history, at=now, k=10)",
    "engagement": "predict(history, items, at=now)",
}


def model_card(description: Description) -> str:
    data, settings = description.data, description.settings
    facts = {
        "task": description.task,
        "encoding": f"{description.encoding} {assignments(description.options, '', ' ')}".strip(),
        "backbone": settings["backbone"],
        "set-up": data["setup"],
        "data": data["name"] + " (synthetic)" * data["synthetic"],
        "data version": f"{data['fingerprint']}, {data['events']:,} events to {data['last_day']}",
        "data licence": data["licence"],
        "Clockwise": description.clockwise,
    }
    for name, value in description.metrics.items():
        facts[f"test {name}"] = number(value) or "undefined"
    table = Table("", ["fact", "value"], [[name, value] for name, value in facts.items() if value])
    return (
        f"# Model card\n\n{table.grid(escape_markdown)}\n\n"
        "The metrics are this one seed's. The weights are from the log's training part alone. "
        "They were measured with counts that were live at each request; any counts in this folder "
        "stand at the log's end, and later items are unknown.\n\n"
        f"```python\nbench.load_model(folder).{_CALLS[description.task]}\n```\n"
    )
