"""What MLflow should hold, as plain data."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bench.analysis.comparison import Board, Row
from bench.experiment.records import RunRecord
from bench.report.contents import Contents
from bench.report.files import plot_path
from bench.report.kernel_tables import KernelRow, kernel_tables
from bench.report.leaderboard import row_note
from bench.storage import digest
from bench.tasks.catalogue import TASKS, lower_is_better

VIEW = "leaderboard"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"


@dataclass(frozen=True)
class Experiment:
    name: str
    view: str
    """The state of the run table that makes it a leaderboard."""


@dataclass(frozen=True)
class Entry:
    """One MLflow run. `key` says which; `version` changes with its content."""

    experiment: Experiment
    key: str
    name: str
    tags: Mapping[str, object]
    params: Mapping[str, object] = field(default_factory=dict)
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    curves: Mapping[str, list[float | None]] = field(default_factory=dict)
    texts: Mapping[str, str] = field(default_factory=dict)
    picture: Path | None = None
    failed: bool = False
    ended: float | None = None
    seconds: float = 0.0

    @property
    def version(self) -> str:
        drawn = self.picture.stat().st_size if self.picture and self.picture.exists() else 0
        return digest(self.tags, self.metrics, self.texts, self.failed, drawn)


def safe_key(name: str) -> str:
    """A name that MLflow accepts. A hash keeps changed names apart."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:200]
    return name if safe == name else f"{safe}_{digest(name)[:4]}"


def _view(kind: str, order: str, ascending: bool, metrics: list[str], tags: list[str]) -> str:
    columns = [*(f"metrics.`{m}`" for m in metrics), *(f"tags.`{t}`" for t in tags)]
    state = {"searchFilter": f"tags.kind = '{kind}'", "orderByKey": f"metrics.`{order}`"}
    return json.dumps(state | {"orderByAsc": ascending, "selectedColumns": columns})


def _experiment(dataset: str, synthetic: bool, task: str) -> Experiment:
    info = TASKS[task]
    shown = [*info.metrics, f"delta_{info.primary}", "encoding_parameters", "train_targets_per_s"]
    tags = ["verdict", "seeds", "setup", "note"]
    view = _view("summary", info.primary, lower_is_better(info.primary), shown, tags)
    return Experiment(f"{dataset}{' (synthetic)' * synthetic} · {task}", view)


KERNELS = Experiment(
    "kernels",
    _view(
        "kernel",
        "tokens_per_s",
        False,
        ["median_ms", "tokens_per_s", "ratio"],
        ["benchmark", "shape", "pass"],
    ),
)


def entries(contents: Contents, out: Path) -> Iterator[Entry]:
    """Leaderboards first, so that the UI is useful early in a long import."""
    plainest: dict[tuple[str, str], str] = {}
    for board in contents.boards:
        # Set-ups share an experiment, where a placebo's row must not pass for the real one.
        first = plainest.setdefault((board.dataset, board.task), board.setup)
        suffix = "" if board.setup == first else f" ({board.setup.removeprefix(first + '+')})"
        yield from (_summary(board, row, suffix) for row in board.rows if row.finished)
    for board in contents.boards:
        yield Entry(
            _experiment(board.dataset, board.synthetic, board.task),
            key=f"tables-{digest(board.setup)}",
            name=f"tables ({board.setup})",
            tags={"kind": "tables", "setup": board.setup},
            texts={"leaderboard.md": contents.leaderboard(board).markdown()},
            picture=plot_path(out, board.title),
        )
    if contents.kernels:
        text = "\n".join(table.markdown() for table in kernel_tables(contents.kernels))
        yield Entry(KERNELS, "tables", "tables", {"kind": "tables"}, texts={"kernels.md": text})
    yield from map(_run, contents.store.finals() + contents.store.trials())
    yield from map(_kernel, contents.kernels)


def _summary(board: Board, row: Row, suffix: str) -> Entry:
    metrics = {
        name: column[row.encoding].value.mean
        for name in board.metrics
        if row.encoding in (column := board.column(name))
    }
    cell = board.column(board.primary).get(row.encoding)
    if cell:
        metrics["ci_low"], metrics["ci_high"] = cell.value.interval
    if cell and cell.delta:
        metrics |= {f"delta_{board.primary}": cell.delta.mean, "p_value": cell.p_value}
        metrics["delta_low"], metrics["delta_high"] = cell.delta.interval
    spec = row.records[0].spec
    return Entry(
        _experiment(board.dataset, board.synthetic, board.task),
        key=f"summary-{digest(board.setup, spec.variant, board.baseline)}",
        name=row.encoding + suffix,
        tags={
            "kind": "summary",
            "encoding": row.encoding,
            "setup": board.setup,
            "verdict": cell.verdict if cell else "",
            "seeds": len(row.finished),
            "trials": row.trials,
            "note": row_note(row),
        },
        params=_parameters(row.records[0]),
        # The run table clips long numbers.
        metrics={k: round(v, 0 if v > 100 else 4) for k, v in metrics.items() if not math.isnan(v)},
    )


def _parameters(record: RunRecord) -> dict[str, object]:
    spec = record.spec
    settings = {} if spec.trivial else asdict(spec.settings)
    options = {f"option_{name}": value for name, value in spec.options.items()}
    return {"encoding": spec.encoding, "data_fingerprint": spec.fingerprint, **settings, **options}


def _run(record: RunRecord) -> Entry:
    spec = record.spec
    return Entry(
        _experiment(spec.dataset, spec.synthetic, spec.task),
        key=record.run_id,
        name=spec.title.removeprefix(f"{spec.dataset} {spec.task} "),
        tags={
            "kind": "run" if spec.trial is None else "trial",
            "run_id": record.run_id,
            "encoding": spec.encoding,
            "setup": spec.setup,
            "status": record.status,
            "reason": record.reason,
            "undertrained": record.undertrained,
            **record.environment,
        },
        params=_parameters(record) | {"seed": spec.seed},
        metrics={
            **record.metrics,
            "best_validation": record.validation,
            "best_epoch": record.best_epoch,
        },
        curves=record.curves,
        failed=record.status == "failed",
        ended=record.created,
        seconds=record.seconds,
    )


def _kernel(row: KernelRow) -> Entry:
    metrics = {name: round(value, 3) for name, value in row.items() if isinstance(value, float)}
    tags = {name: value for name, value in row.items() if name not in metrics}
    return Entry(
        KERNELS,
        f"kernel-{digest(row)}",
        row["implementation"],
        {"kind": "kernel", **tags},
        metrics=metrics,
    )
