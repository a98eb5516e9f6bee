"""The leaderboards that the documentation's tables quote, by name."""

from dataclasses import dataclass, replace
from typing import Any

from bench.defaults import PROFILES
from bench.records.setup import Pairs, SetUp
from bench.results.leaderboard import usual_metrics
from benchmarks.reference import declaration, plan


@dataclass(frozen=True)
class Case:
    """One task on one data set."""

    dataset: str
    task: str
    settings: Pairs = ()
    trials: int = 0
    profile: str = declaration.PROFILE

    @property
    def metric(self) -> str:
        return usual_metrics(self.task)[0].name

    @property
    def heading(self) -> str:
        return usual_metrics(self.task)[0].heading

    def with_settings(self, settings: dict[str, Any]) -> "Case":
        return replace(self, settings=tuple(sorted((dict(self.settings) | settings).items())))

    def describes(self, setup: SetUp) -> bool:
        return (
            (setup.data.name, setup.task) == (self.dataset, self.task)
            and (setup.profile, setup.trials) == (self.profile, self.trials)
            and setup.departures == dict(self.settings)
        )


SEALED = [Case(dataset, task, trials=declaration.TRIALS) for dataset, task in declaration.TABLES]
SUITE = [Case(log, task) for task, logs in PROFILES["suite"].tables.items() for log in logs]
WITH_PAGES = [Case(log, task) for task, logs in plan.WITH_PAGES.items() for log in logs]
PAPER_SIZE = Case(plan.KUAIRAND, "engagement", profile="paper")

RHYTHM, NULL, HIDDEN, FORGETTING = (
    Case(dataset, "engagement", profile="quick")
    for dataset in (plan.RHYTHM, plan.NULL, plan.HIDDEN, plan.FORGETTING)
)

PROBED_LOGS = [*SEALED, Case(plan.CHECK_INS, "next-item"), PAPER_SIZE]
PROBED_CONTROLS = [RHYTHM, NULL]
PROBED = [*PROBED_LOGS, *PROBED_CONTROLS]
