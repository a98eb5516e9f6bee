"""What tuning trials show: the winner, progress, and which parameters mattered."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.records.records import RunRecord, best_trial, parameters_of
from bench.records.setup import MetricInfo, SetUp
from bench.results.leaderboard import usual_metrics
from bench.results.naming import TableName
from bench.results.rows import Asked
from bench.tasks.metric import primary_metric

MIN_TRIALS_FOR_IMPORTANCE = 5


@dataclass(frozen=True)
class SearchResult:
    trials: list[RunRecord]
    """In order."""

    @property
    def best(self) -> RunRecord | None:
        return best_trial(self.trials)

    @property
    def winning_parameters(self) -> dict[str, Any]:
        return parameters_of(self.best)

    @property
    def best_so_far(self) -> list[float]:
        values = np.array([trial.validation for trial in self.trials], float)
        lower_is_better = primary_metric(self.trials[0].spec.task).lower_is_better
        return list((np.fmin if lower_is_better else np.fmax).accumulate(values))

    @property
    def importances(self) -> dict[str, float]:
        """Each varied parameter's share of a random forest's fit to the validation results."""
        scored = [t for t in self.trials if t.validation is not None and parameters_of(t)]
        if len(scored) + 1 < MIN_TRIALS_FOR_IMPORTANCE:  # the defaults' trial sets no parameter
            return {}
        from sklearn.ensemble import RandomForestRegressor

        names = list(parameters_of(scored[-1]))
        columns = ([parameters_of(trial)[name] for trial in scored] for name in names)
        ranks = np.stack([np.unique(column, return_inverse=True)[1] for column in columns], axis=1)
        forest = RandomForestRegressor(32, random_state=0)
        forest.fit(ranks, [trial.validation for trial in scored])
        return dict(zip(names, forest.feature_importances_.tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class Tuning:
    """The latest search of each encoding in one set-up."""

    asked: list[Asked]
    name: TableName
    searches: dict[str, SearchResult]

    @property
    def setup(self) -> SetUp:
        return self.asked[-1].listing.setup

    @property
    def metric(self) -> MetricInfo:
        return usual_metrics(self.setup.task)[0]

    @property
    def title(self) -> str:
        return f"Tuning {self.name.title}"
