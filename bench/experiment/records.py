"""Run records: the truth from which every table is derived. Each is one JSON file."""

import base64
import json
import time
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bench.errors import InputError
from bench.experiment.settings import Settings
from bench.experiment.spec import RunSpec, distinct_name
from bench.storage import write_text
from bench.tasks.catalogue import TASKS, as_loss
from bench.terminal import say

FORMAT_VERSION = 1


@dataclass(frozen=True)
class RunRecord:
    """A final run or a tuning trial. A trial has no test metrics."""

    run_id: str
    spec: RunSpec
    status: Literal["finished", "failed", "not applicable"] = "finished"
    reason: str = ""
    traceback: str = ""
    metrics: dict[str, float | None] = field(default_factory=dict)
    """Test metrics and costs; None where undefined."""
    validation: float | None = None
    """The primary metric at the best epoch."""
    curves: dict[str, list[float | None]] = field(default_factory=dict)
    best_epoch: int = 0
    undertrained: bool = False
    """It met the epoch limit while still improving."""
    slices: dict[str, float] = field(default_factory=dict)
    slice_targets: dict[str, int] = field(default_factory=dict)
    influence: dict[str, np.ndarray] = field(default_factory=dict)
    """Per metric and slice, the targets' influences summed per bucket of users."""
    encoding_state: dict[str, np.ndarray] = field(default_factory=dict)
    dims: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    created: float = field(default_factory=time.time)
    requested: float = field(default_factory=time.time)
    """When it was last asked for. Of two versions of a table's row, the later is shown."""


@dataclass(frozen=True)
class Finding:
    """A record of something other than training."""

    run_id: str
    kind: Literal["audit", "kernels", "ablation", "probe"]
    content: dict[str, Any]
    created: float = field(default_factory=time.time)


Record = RunRecord | Finding


def in_order(trials: Iterable[RunRecord]) -> list[RunRecord]:
    """One study's trials by number; of two with one number, the later."""
    latest = {trial.spec.trial or 0: trial for trial in sorted(trials, key=lambda t: t.requested)}
    return [latest[number] for number in sorted(latest)]


def best_trial(trials: Sequence[RunRecord]) -> RunRecord | None:
    losses = [
        (as_loss(TASKS[trial.spec.task].primary, trial.validation), index)
        for index, trial in enumerate(trials)
        if trial.validation is not None
    ]
    return trials[min(losses)[1]] if losses else None


def to_json(record: Record) -> str:
    body = asdict(record)
    if isinstance(record, RunRecord):
        body = {"kind": "run" if record.spec.trial is None else "trial", **body}
        for name in ("influence", "encoding_state"):
            body[name] = {key: _pack(array) for key, array in body[name].items()}
    return json.dumps({"format_version": FORMAT_VERSION, **body}, allow_nan=False) + "\n"


def from_json(text: str, where: str = "A record") -> Record:
    body = json.loads(text)
    if body.pop("format_version") > FORMAT_VERSION:
        raise InputError(f"{where} was written by a newer Clockwise. Upgrade this one to read it.")
    if body["kind"] not in ("run", "trial"):
        return Finding(**body)
    del body["kind"]
    for name in ("influence", "encoding_state"):
        body[name] = {key: _unpack(packed) for key, packed in body[name].items()}
    body["spec"] = RunSpec(**body["spec"] | {"settings": Settings(**body["spec"]["settings"])})
    return RunRecord(**body)


def _pack(array: np.ndarray) -> dict[str, Any]:
    data = base64.b64encode(zlib.compress(array.tobytes())).decode()
    return {"dtype": array.dtype.str, "shape": array.shape, "zlib_base64": data}


def _unpack(packed: dict[str, Any]) -> np.ndarray:
    data = zlib.decompress(base64.b64decode(packed["zlib_base64"]))
    return np.frombuffer(data, packed["dtype"]).reshape(packed["shape"])


class RecordStore:
    """The `runs` folder of an output folder, read once and then kept in step."""

    def __init__(self, out: Path) -> None:
        self.folder = out / "runs"
        self._records: dict[str, Record] = {}
        self._by_result: dict[str, RunRecord] = {}
        for path in sorted(self.folder.glob("*.json")):
            try:
                self._remember(from_json(path.read_text(), str(path)))
            except InputError:
                raise
            except (ValueError, KeyError, TypeError, AttributeError, zlib.error):
                say(f"{path} is damaged and is left out. The command that made it will redo it.")

    def _remember(self, record: Record) -> None:
        self._records[record.run_id] = record
        if isinstance(record, RunRecord) and record.status != "failed":
            self._by_result[record.spec.result_key] = record

    def add(self, record: Record) -> None:
        write_text(self.folder / f"{record.run_id}.json", to_json(record))
        self._remember(record)

    def merge(self, other: "RecordStore") -> int:
        """Take the records that are new here, or that failed here. Returns how many."""
        taken = 0
        specs = (record.spec for record in self.finals() + self.trials())
        names = {(spec.dataset, spec.origin, spec.fingerprint) for spec in specs}
        for record in other.all():
            if isinstance(record, RunRecord):
                spec = record.spec
                name = distinct_name(spec.dataset, spec.origin, spec.fingerprint, names)
                spec = replace(spec, dataset=name)
                record = replace(record, spec=spec, run_id=spec.run_id)
            own = self.get(record.run_id)
            if own is None or (isinstance(own, RunRecord) and own.status == "failed"):
                self.add(record)
                taken += 1
        return taken

    def get(self, run_id: str) -> Record | None:
        return self._records.get(run_id)

    def result_for(self, spec: RunSpec) -> RunRecord | None:
        """A record that already holds this run's result, perhaps under another set-up's name."""
        own = self.get(spec.run_id)
        # A trial that diverged would do so again, and stays in its study's record.
        if isinstance(own, RunRecord) and (
            own.status != "failed" or (own.spec.study and own.reason.startswith("Diverged"))
        ):
            return own
        return self._by_result.get(spec.result_key)

    def all(self) -> list[Record]:
        return list(self._records.values())

    def finals(self) -> list[RunRecord]:
        return [r for r in self.all() if isinstance(r, RunRecord) and r.spec.trial is None]

    def trials(self) -> list[RunRecord]:
        return [r for r in self.all() if isinstance(r, RunRecord) and r.spec.trial is not None]

    def findings(self, kind: str) -> list[Finding]:
        """Oldest first."""
        found = (r for r in self.all() if isinstance(r, Finding) and r.kind == kind)
        return sorted(found, key=lambda finding: finding.created)
