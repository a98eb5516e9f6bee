"""What MLflow should hold, as plain data: its runs, and the views that sort them."""

import json
import math
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from bench.grouping import grouped
from bench.records.records import RequestRecord, RunRecord, best_trial
from bench.records.setup import SetUp
from bench.results.comparison import Row
from bench.results.frames import overall_lines
from bench.results.leaderboard import Caveat, Leaderboard, caveats, main_table
from bench.results.tables import Tables
from bench.storage import digest
from bench.views.leaderboards import leaderboard_table, row_note
from bench.views.numbers import number
from bench.views.overall import overall_title
from bench.views.plots import leaderboard_picture

OVERALL = "overall"
MAIN_VIEW = "leaderboard"
VIEW_PREFIX = "mlflow.sharedViewState."
VIEW_TAG = VIEW_PREFIX + MAIN_VIEW
_OF_A_STANDING = ("gain", "gain_low", "gain_high", "win_rate", "training_cost", "tables")
EXPERIMENT_ID = "{experiment}"
"""In a link, where the store is to put the experiment's id."""


@dataclass(frozen=True)
class View:
    experiment: str
    key: str
    title: str
    state: str

    def path(self, experiment_id: str) -> str:
        return _runs_page(experiment_id, f"viewStateShareKey={self.key}")


def experiment_of(setup: SetUp) -> str:
    """All versions and set-ups of a data set share one."""
    return f"{setup.data.name}{' (synthetic)' * setup.data.synthetic} · {setup.task}"


def views_of(tables: Tables) -> list[View]:
    """The overall rankings, and then each table. An experiment's largest has its main view."""
    views: list[View] = []
    for ranking in tables.overall:
        task = ranking.first.name.task
        state = view_state(
            "overall", task, "gain", False, ["gain_low", "gain_high", "training_cost"], []
        )
        key = f"{MAIN_VIEW}-{task}" if views else MAIN_VIEW
        views.append(View(OVERALL, key, overall_title(ranking), state))
    by_experiment = grouped(tables.leaderboards, lambda board: experiment_of(board.setup))
    for experiment, boards in by_experiment.items():
        main = main_table(boards)
        for board in sorted(boards, key=lambda board: board is not main):
            key = MAIN_VIEW if board is main else f"{MAIN_VIEW}-{board.setup.id}"
            views.append(View(experiment, key, board.name.title, _board_state(board)))
    return views


def link_to_runs(text: str, tag: str, value: str, order: str = "") -> str:
    """Markdown. `value` is a hash, so it needs no quoting within the filter."""
    search = quote(f"tags.{tag} = '{value}'")
    return f"[{text}]({_runs_page(EXPERIMENT_ID, f'searchFilter={search}{order}')[1:]})"


def _runs_page(experiment_id: str, query: str) -> str:
    return f"/#/experiments/{experiment_id}/runs?{query}&workflowType=machine_learning"


def _board_state(board: Leaderboard) -> str:
    primary = board.primary
    order = primary.name, primary.lower_is_better
    return view_state("summary", board.setup.id, *order, ["gain"], ["verdict"])


def view_state(
    kind: str, table: str, order: str, ascending: bool, metrics: list[str], tags: list[str]
) -> str:
    """Few columns, since more would push the metric and the verdict off a laptop's screen."""
    columns = [f"metrics.`{name}`" for name in (order, *metrics)] + [f"tags.`{t}`" for t in tags]
    search = f"tags.kind = '{kind}' and tags.table_id = '{table}'"
    sorting = {"orderByKey": f"metrics.`{order}`", "orderByAsc": ascending}
    return json.dumps({"searchFilter": search, **sorting, "selectedColumns": columns})


@dataclass(frozen=True)
class Entry:
    """One MLflow run. `key` says which; `version` changes with its content."""

    experiment: str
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
    def is_result(self) -> bool:
        """A run or a trial, of which there are many; anything else shows a table."""
        return self.tags["kind"] in ("run", "trial")

    @property
    def version(self) -> str:
        drawn = self.picture.stat().st_size if self.picture and self.picture.exists() else 0
        return digest(self.name, self.tags, self.metrics, self.texts, self.failed, drawn)


def safe_key(name: str) -> str:
    """A name that MLflow accepts. A hash keeps changed names apart."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:200]
    return name if safe == name else f"{safe}_{digest(name)[:4]}"


def table_entries(tables: Tables, boards: Iterable[Leaderboard], out: Path) -> Iterator[Entry]:
    """The rows of these leaderboards, and each as a whole."""
    for board in boards:
        suffix = _suffix(board, tables.leaderboards)
        found = caveats(board)
        for row in board.rows:
            if row.finished:
                links = _links(board, row, tables)
                yield _summary(board, row, suffix, found.get(row.method), links)
        table = leaderboard_table(board, tables.audit_of(board.setup))
        yield Entry(
            experiment_of(board.setup),
            key=_table_key(board),
            name=f"tables ({_label(board)})",
            tags={"kind": "tables", "setup": board.name.setup},
            texts={"leaderboard.md": table.markdown()},
            picture=leaderboard_picture(board).path(out),
        )


def overall_entries(tables: Tables) -> Iterator[Entry]:
    for ranking in tables.overall:
        for line in overall_lines([ranking]):
            metrics = {name: line[name] for name in _OF_A_STANDING if not math.isnan(line[name])}
            tags = {key: line[key] for key in ("task", "encoding", "verdict", "setup", "protocol")}
            tags |= {"kind": "overall", "table_id": line["task"], "entry": line["kind"]}
            yield Entry(
                OVERALL,
                key=f"overall-{digest(line['task'], line['encoding'], list(metrics))}",
                name=_run_name(line["encoding"], line["kind"], line["verdict"]),
                tags=tags,
                metrics={name: round(value, 4) for name, value in metrics.items()},
            )


def _run_name(method: str, kind: str, verdict: str) -> str:
    """After a reload, a name is all that stays in sight, and a long one loses its end."""
    if kind in ("rival", "control"):
        verdict = f"{verdict} {kind}" if verdict in ("better", "worse") else kind
    return " · ".join(filter(None, [verdict, method]))


def run_entries(tables: Tables, only: Container[str] | None = None) -> Iterator[Entry]:
    """Each result once, under the first set-up that asked for it."""
    setups: dict[str, SetUp] = {}
    for request in tables.store.requests():
        for listing in request.listings:
            for run_id in tables.store.run_ids_of(listing):
                setups.setdefault(run_id, listing.setup)
    for run_id, setup in setups.items():
        record = tables.store.result(run_id)
        if record and (only is None or run_id in only):
            trial = record.spec.trial
            has_won = record is (trial and best_trial(tables.store.trials(trial.search)))
            yield _run(record, setup, tables.names[setup].setup, has_won)


def _label(board: Leaderboard) -> str:
    name = board.name
    return f"{name.setup}, {name.dataset}" if name.is_outdated else name.setup


def _table_key(board: Leaderboard) -> str:
    return f"tables-{digest(_label(board))}"


def _summary_key(board: Leaderboard, row: Row) -> str:
    return f"summary-{digest(_label(board), board.setup.id, row.variant, board.baseline)}"


def _suffix(board: Leaderboard, boards: list[Leaderboard]) -> str:
    """Set-ups share an experiment, where a placebo's row must not pass for the real one."""
    place = board.setup.data.name, board.setup.task
    plainest = next(other for other in boards if (other.setup.data.name, other.setup.task) == place)
    if board is plainest:
        return ""
    return f" ({_label(board).removeprefix(_label(plainest) + '+')})"


def _summary(board: Leaderboard, row: Row, suffix: str, caveat: Caveat | None, links: str) -> Entry:
    metrics = {name: row.mean(name) for name in board.metrics}
    cell = board.cells.get(row.method)
    if cell:
        metrics["ci_low"], metrics["ci_high"] = cell.value.interval
    if cell and cell.delta:
        metrics |= {f"delta_{board.primary.name}": cell.delta.mean, "p_value": cell.p_value}
        metrics["delta_low"], metrics["delta_high"] = cell.delta.interval
    if cell and cell.gain:
        metrics["gain"] = cell.gain.mean
    defined = {name: value for name, value in metrics.items() if not math.isnan(value)}
    return Entry(
        experiment_of(board.setup),
        key=_summary_key(board, row),
        name=_run_name(row.method + suffix, row.kind, cell.verdict if cell else ""),
        tags={
            "kind": "summary",
            "encoding": row.method,
            "setup": board.name.setup,
            "table_id": board.setup.id,
            "protocol": board.setup.protocol,
            "verdict": cell.verdict if cell else "",
            "seeds": len(row.finished),
            "trials": 0 if row.is_rival else board.setup.trials,
            "note": row_note(row, caveat),
            "mlflow.note.content": links,
            "entry": row.kind,
            # A reload drops the view's columns, and this is one that MLflow keeps.
            "mlflow.source.name": f"{cell.value.mean:.4f}" if cell else "",
        },
        params=_parameters(row.records[0]),
        # The run table clips long numbers.
        metrics={name: round(value, 0 if value > 100 else 4) for name, value in defined.items()},
        curves=row.finished[0].curves,
    )


def _links(board: Leaderboard, row: Row, tables: Tables) -> str:
    links = [link_to_runs("Its runs", "variant", row.variant)]
    for tuning in tables.tunings if board.setup.trials else ():
        if tuning.setup == board.setup.before_tuning() and row.method in tuning.searches:
            best_first = f"&orderByKey={quote('metrics.`best_validation`')}"
            best_first += f"&orderByAsc={str(board.primary.lower_is_better).lower()}"
            trial = tuning.searches[row.method].trials[0].spec.trial
            if trial:
                links.append(link_to_runs("Its trials", "search", trial.search, best_first))
    curves = f" The curves here are seed {row.finished[0].spec.seed}'s." * (not row.is_rival)
    return f"{'. '.join(links)}.{curves}"


def _parameters(record: RunRecord) -> dict[str, object]:
    spec = record.spec
    settings = {} if spec.is_rival else vars(spec.settings) | dict(spec.retired)
    options = {f"option_{name}": value for name, value in (record.options | spec.options).items()}
    return {"encoding": spec.method, "data_fingerprint": spec.fingerprint, **settings, **options}


def _run(record: RunRecord, setup: SetUp, setup_name: str, has_won: bool) -> Entry:
    spec, name = record.spec, record.spec.title + " (rival)" * record.spec.is_rival
    if spec.trial:
        name = f"{'winner, ' * has_won}{number(record.validation) or record.status} · {name}"
    best = {"best_validation": record.validation, "best_epoch": record.best_epoch}
    return Entry(
        experiment_of(setup),
        key=record.id,
        name=name,
        tags={
            "kind": "trial" if spec.trial else "run",
            "run_id": record.id,
            **({"search": spec.trial.search} if spec.trial else {"variant": spec.variant}),
            "encoding": spec.method,
            "setup": setup_name,
            "status": record.status,
            "reason": record.reason,
            "undertrained": record.undertrained,
            **record.environment,
        },
        params=_parameters(record) | {"seed": spec.seed},
        metrics=record.metrics | best,
        curves=record.curves,
        failed=record.status == "failed",
        ended=record.created,
        seconds=record.seconds,
    )


@dataclass(frozen=True)
class Update:
    news: list[Entry]
    """The command waits for these."""
    backlog: list[Entry]
    """Older ones, which the store may lack. They are imported while there is time."""
    current_keys: set[tuple[str, str]]
    """The experiment and key of every entry that shows a table. Any other such entry is stale."""
    views: list[View]


def update_of(
    tables: Tables, out: Path, more: list[Entry], more_views: list[View], everything: bool
) -> Update:
    """Of what this command has asked for and added, or of `everything`. `more` are the tools'."""
    more = [*overall_entries(tables), *more]
    keys = {(entry.experiment, entry.key) for entry in more}
    for board in tables.leaderboards:
        rows = (_summary_key(board, row) for row in board.rows if row.finished)
        keys |= {(experiment_of(board.setup), key) for key in (_table_key(board), *rows)}
    views = [*views_of(tables), *more_views]
    if everything:  # leaderboards first, so that the UI is useful early in a long import
        shown = table_entries(tables, tables.leaderboards, out)
        return Update([], [*shown, *more, *run_entries(tables)], keys, views)
    requests = [record for record in tables.store.added if isinstance(record, RequestRecord)]
    boards = dict.fromkeys(board for asked in requests for board in tables.leaderboards_of(asked))
    listings = (listing for request in requests for listing in request.listings)
    asked_for = {run_id for listing in listings for run_id in tables.store.run_ids_of(listing)}
    added = {record.id for record in tables.store.added}
    news = [*table_entries(tables, boards, out), *run_entries(tables, asked_for & added), *more]
    return Update(news, list(run_entries(tables, asked_for - added)), keys, views)
