"""One run from its spec to its record. This needs torch and NumPy, and no tracking library."""

import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch

from bench.data.events import EventLog
from bench.data.placebo import with_placebo
from bench.data.split import Split
from bench.errors import NotApplicable, describe
from bench.experiment.environment import describe_environment
from bench.experiment.screening import screen
from bench.experiment.training import TASK_CLASSES, Trainer
from bench.model.encoding import count_parameters
from bench.model.registry import ENCODINGS
from bench.model.torch_state import torch_state
from bench.plugins.identity import Code
from bench.plugins.loading import load_texts
from bench.plugins.modules import Module
from bench.plugins.watchdog import SLOW, watched
from bench.store.records import RunRecord
from bench.store.settings import Settings
from bench.store.spec import RunSpec
from bench.tasks.metrics import Metric, metric_named
from bench.tasks.rival import RIVALS
from bench.tasks.task import Task

OnEpoch = Callable[[int], None]

_EVENTS_PER_LIMIT = 1_000_000
"""In a larger log, a call into a plug-in may take longer in proportion."""


@dataclass(frozen=True)
class Job:
    spec: RunSpec
    title: str
    data: Path
    method_code: Code
    other_code: tuple[Code, ...] = ()
    """Of the backbone and the metrics."""
    given_options: dict[str, Any] = field(default_factory=dict)
    """The encoding's options before tuning, with which it is checked."""
    checkpoint: Path | None = None
    keep_model: bool = False
    """Leave the trained model in the checkpoint, for a later job to test."""

    @property
    def portable(self) -> bool:
        return all(code.portable for code in (self.method_code, *self.other_code))

    @property
    def modules(self) -> list[Module]:
        """As text, so that a worker needs none of the driver's files."""
        codes = (self.method_code, *self.other_code)
        return list(dict.fromkeys(module for code in codes for module in code.modules))


def run_job(
    job: Job, device: str, on_epoch: OnEpoch | None = None, load_code: bool = False
) -> RunRecord:
    """Never raises for a fault of the run: that becomes the record's status."""
    spec, started = job.spec, time.perf_counter()
    record = RunRecord(spec)
    try:
        if load_code:
            load_texts(job.modules)
        record = replace(record, environment=describe_environment(torch.device(device)))
        task = open_task(job.data, spec.task, spec.settings.without_the_model())
        size = max(1, len(task.split.log) / _EVENTS_PER_LIMIT)
        files = [file for code in (job.method_code, *job.other_code) for file in code.files]
        with torch_state(spec.settings.threads), watched(files, SLOW * size):
            if spec.is_rival:
                record = _run_rival(record, task)
            elif fault := screen(spec, task, job.given_options):
                record = record.failed(fault)
            else:
                with watched(job.method_code.files, size, slow_calls=["fit"]):
                    record = _train(record, job, task, torch.device(device), on_epoch)
    except NotApplicable as reason:
        record = replace(record, status="not applicable", reason=str(reason))
    except BaseException as error:  # a plug-in's `sys.exit` too; Ctrl-C reaches only the driver
        record = record.failed(describe(error), traceback.format_exc())
    return replace(record, seconds=time.perf_counter() - started)


def split_for(log: EventLog, settings: Settings) -> Split:
    split = Split.of(log, settings.split)
    return with_placebo(split, settings.placebo, keep_span=settings.placebo_span == "true")


@lru_cache(maxsize=2)
def open_task(folder: Path, task: str, settings: Settings) -> Task:
    """Cached, so that a worker prepares a task once for all its runs."""
    return TASK_CLASSES[task](split_for(EventLog.open(folder), settings))


def _more_metrics(settings: Settings) -> list[Metric]:
    return [metric_named(name) for name in settings.metrics.split(",") if name]


def _run_rival(record: RunRecord, task: Task) -> RunRecord:
    settings = record.spec.settings
    rival = task.fit_rival(RIVALS.get(record.spec.method), settings.query_time == "request")
    valid, test = task.targets("valid"), task.targets("test")
    validation = task.measure(valid, task.predict_by_rival(rival, valid))[task.metrics[0].name]
    scores = task.score(test, task.predict_by_rival(rival, test), _more_metrics(settings))
    return replace(record, validation=validation.value if validation else None, **vars(scores))


def _train(
    record: RunRecord, job: Job, task: Task, device: torch.device, on_epoch: OnEpoch | None
) -> RunRecord:
    spec = job.spec
    make_encoding = partial(ENCODINGS.get(spec.method), **spec.options)
    trainer = Trainer(task, make_encoding, spec.settings, spec.seed, device)
    trainer.fit(job.checkpoint, on_epoch)
    if job.checkpoint and job.keep_model:
        trainer.save(job.checkpoint)
    progress = trainer.progress
    record = replace(
        record,
        validation=progress.best,
        curves=progress.curves,
        best_epoch=progress.best_epoch,
        undertrained=not trainer.ran_out_of_patience and progress.epoch - progress.best_epoch <= 1,
        dims=asdict(trainer.model.encoding.dims),
    )
    return record if spec.trial else _test(record, trainer)


def _test(record: RunRecord, trainer: Trainer) -> RunRecord:
    settings, progress, encoding = trainer.settings, trainer.progress, trainer.model.encoding
    state = {
        name: (value.float() if value.dtype == torch.bfloat16 else value).cpu().numpy().copy()
        for name, value in encoding.state_dict().items()
        if isinstance(value, torch.Tensor)
    }
    length = settings.test_length or settings.max_length
    if length > settings.max_length:
        encoding.stretch(length / settings.max_length)
    scores = trainer.task.score(*trainer.predict("test", length), _more_metrics(settings))
    scores.metrics |= {
        "parameters": count_parameters(trainer.model),
        "encoding_parameters": count_parameters(encoding),
        "train_targets_per_s": progress.targets / progress.training_seconds,
    }
    return replace(record, encoding_state=state, **vars(scores))
