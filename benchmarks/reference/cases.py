"""The leaderboards that the documentation's tables quote, by name."""

from dataclasses import dataclass, replace
from typing import Any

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

    @property
    def tuned(self) -> "Case":
        return replace(self, trials=declaration.TRIALS)

    def with_settings(self, settings: dict[str, Any]) -> "Case":
        return replace(self, settings=tuple(sorted((dict(self.settings) | settings).items())))

    def describes(self, setup: SetUp) -> bool:
        return (
            (setup.data.name, setup.task) == (self.dataset, self.task)
            and (setup.profile, setup.trials) == (self.profile, self.trials)
            and setup.departures == dict(self.settings)
        )


UNTUNED = [Case(dataset, task) for dataset, task in declaration.TASK_OF_LOG.items()]
TUNED = [case.tuned for case in UNTUNED]
EVERY_ENCODING = Case(plan.MEMPHIS, "engagement")
NEXT_ALBUM = Case(plan.MUSIC, "next-item")
PAPER_SIZE = Case(plan.KUAIRAND, "engagement", profile="paper")

RATINGS = [
    Case(dataset, task)
    for task in ("engagement", "next-item")
    for dataset in (plan.MOVIES, plan.MUSIC)
]
NEXT_FILM = Case(plan.MORE_MOVIES, "next-item", profile="standard")
LARGER = [replace(NEXT_FILM, task="engagement"), NEXT_FILM]
RHYTHM = Case(plan.RHYTHM, "engagement")
NULL = Case(plan.NULL, "engagement")
HIDDEN = Case(plan.HIDDEN, "engagement")
FORGETTING = Case(plan.FORGETTING, "engagement")

PROBED = [*TUNED, PAPER_SIZE, RHYTHM, NULL]
