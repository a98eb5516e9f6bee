"""MLflow's experiments, and the saved views that make their run tables leaderboards."""

import json
from dataclasses import dataclass
from urllib.parse import quote

from bench.grouping import grouped
from bench.records.setup import SetUp
from bench.results.leaderboard import Leaderboard
from bench.results.tables import Tables

MAIN_VIEW = "leaderboard"
VIEW_PREFIX = "mlflow.sharedViewState."
VIEW_TAG = VIEW_PREFIX + MAIN_VIEW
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
    """One per table. An experiment's largest table has its main view."""
    views = []
    for experiment, boards in grouped(
        tables.leaderboards, lambda b: experiment_of(b.setup)
    ).items():
        main = max(boards, key=_prominence)
        for board in sorted(boards, key=lambda board: board is not main):
            key = MAIN_VIEW if board is main else f"{MAIN_VIEW}-{board.setup.id}"
            views.append(View(experiment, key, board.name.title, _board_state(board)))
    return views


def link_to_runs(text: str, tag: str, value: str) -> str:
    """Markdown. `value` is a hash, so it needs no quoting within the filter."""
    search = quote(f"tags.{tag} = '{value}'")
    return f"[{text}]({_runs_page(EXPERIMENT_ID, f'searchFilter={search}')[1:]})"


def _runs_page(experiment_id: str, query: str) -> str:
    return f"/#/experiments/{experiment_id}/runs?{query}&workflowType=machine_learning"


def _prominence(board: Leaderboard) -> tuple[int, bool, bool, int]:
    return (
        board.setup.protocol,
        not board.name.is_outdated,
        board.setup.settings.placebo == "none",
        len(board.rows),
    )


def _board_state(board: Leaderboard) -> str:
    primary = board.primary
    more = [f"delta_{primary.name}"]
    return view_state(
        "summary", board.setup.id, primary.name, primary.lower_is_better, more, ["verdict"]
    )


def view_state(
    kind: str, table: str, order: str, ascending: bool, metrics: list[str], tags: list[str]
) -> str:
    """Few columns, since more would push the metric and the verdict off a laptop's screen."""
    columns = [f"metrics.`{name}`" for name in (order, *metrics)] + [f"tags.`{t}`" for t in tags]
    return json.dumps(
        {
            "searchFilter": f"tags.kind = '{kind}' and tags.table_id = '{table}'",
            "orderByKey": f"metrics.`{order}`",
            "orderByAsc": ascending,
            "selectedColumns": columns,
        }
    )
