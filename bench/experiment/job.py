"""One run from its spec to its record. This needs torch and NumPy, and no tracking library."""

import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import torch

from bench.data.events import EventLog
from bench.data.placebo import Placebo, with_placebo
from bench.data.split import Split, SplitKind
from bench.errors import NotApplicable, describe
from bench.experiment.environment import describe_environment
from bench.experiment.records import RunRecord
from bench.experiment.spec import RunSpec
from bench.experiment.training import TASK_CLASSES, Trainer
from bench.model.encoding import Encoding, count_parameters
from bench.model.registry import ENCODINGS, is_portable, lineage
from bench.plugins import file_of, load_source, source_of
from bench.tasks.task import Task


@dataclass(frozen=True)
class ClassSource:
    """An encoding as plain text, so that a worker needs none of the driver's files."""

    name: str
    modules: tuple[tuple[str, str, str], ...]
    """The name, file and text of each module in its lineage, parents first."""

    @classmethod
    def of(cls, encoding: type[Encoding]) -> "ClassSource | None":
        if not is_portable(encoding):
            return None
        names = dict.fromkeys(each.__module__ for each in lineage(encoding))
        return cls(encoding.__name__, tuple((n, file_of(n), source_of(n) or "") for n in names))

    def load(self) -> type[Encoding]:
        ENCODINGS.discover()
        stale = False
        for name, file, text in self.modules:
            if stale := stale or source_of(name) != text:
                load_source(name, file, text)
        home = next(
            m for name, _, _ in self.modules[::-1] if hasattr(m := sys.modules[name], self.name)
        )
        encoding: type[Encoding] = getattr(home, self.name)
        return encoding


@dataclass(frozen=True)
class Job:
    spec: RunSpec
    data: Path
    source: ClassSource | None = None
    """None for a trivial baseline, or a class that only the driving process has."""
    checkpoint: Path | None = None
    keep_model: bool = False
    """Leave the trained model in the checkpoint, for a later job to test."""


def run_job(job: Job, device: str, on_epoch: Callable[[int], None] | None = None) -> RunRecord:
    """Never raises for a fault of the run: that becomes the record's status."""
    spec, started = job.spec, time.perf_counter()
    record = RunRecord(spec.run_id, spec)
    try:
        record = replace(record, environment=describe_environment(torch.device(device)))
        task = open_task(job.data, spec.settings.split, spec.task, spec.settings.placebo)
        with torch_state(spec.settings.threads):
            if spec.trivial:
                events = task.targets("test")
                scores = task.score(events, task.predict_trivially(spec.encoding, events))
                record = replace(record, **vars(scores))
            else:
                record = _train(record, job, task, torch.device(device), on_epoch)
    except NotApplicable as reason:
        record = replace(record, status="not applicable", reason=str(reason))
    except Exception as error:
        record = failed(record, describe(error), traceback.format_exc())
    return replace(record, seconds=time.perf_counter() - started)


def failed(record: RunRecord, reason: str, details: str = "") -> RunRecord:
    return replace(record, status="failed", reason=reason, traceback=details)


@lru_cache(maxsize=2)
def _open_split(folder: Path, kind: SplitKind, placebo: Placebo) -> Split:
    return with_placebo(Split.of(EventLog.open(folder), kind), placebo)


@lru_cache(maxsize=2)
def open_task(folder: Path, split: SplitKind, task: str, placebo: Placebo) -> Task:
    """Cached, so that a worker prepares a task once for all its runs."""
    return TASK_CLASSES[task](_open_split(folder, split, placebo))


@contextmanager
def torch_state(threads: int) -> Iterator[None]:
    """Set what results depend on, and put it back for a caller in the same process."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # tiny probabilities would take the CPU's slow path
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)


def _train(
    record: RunRecord,
    job: Job,
    task: Task,
    device: torch.device,
    on_epoch: Callable[[int], None] | None,
) -> RunRecord:
    spec = job.spec
    cls = job.source.load() if job.source else ENCODINGS.get(spec.encoding)
    trainer = Trainer(task, partial(cls, **spec.options), spec.settings, spec.seed, device)
    trainer.fit(job.checkpoint, on_epoch)
    if job.checkpoint and job.keep_model:
        trainer.save(job.checkpoint)
    progress, encoding = trainer.progress, trainer.model.encoding
    record = replace(
        record,
        validation=progress.best,
        curves=progress.curves,
        best_epoch=progress.best_epoch,
        undertrained=not trainer.ran_out_of_patience and progress.epoch - progress.best_epoch <= 1,
        dims=asdict(encoding.dims),
    )
    if spec.trial is not None:
        return record
    state = {
        name: (value.float() if value.dtype == torch.bfloat16 else value).cpu().numpy().copy()
        for name, value in encoding.state_dict().items()
        if isinstance(value, torch.Tensor)
    }
    length = spec.settings.test_length or spec.settings.max_length
    if length > spec.settings.max_length:
        encoding.stretch(length / spec.settings.max_length)
    scores = task.score(*trainer.predict("test", length))
    scores.metrics |= {
        "parameters": count_parameters(trainer.model),
        "encoding_parameters": count_parameters(encoding),
        "train_targets_per_s": progress.targets / progress.training_seconds,
    }
    return replace(record, encoding_state=state, **vars(scores))
