"""What tuning trials show: the winner, progress, and which parameters mattered."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.analysis.leaderboard import usual_metrics
from bench.analysis.naming import TableName
from bench.analysis.rows import Asked
from bench.store.records import RunRecord
from bench.store.setup import MetricInfo, SetUp
from bench.tasks.metrics import as_loss, primary_metric

MIN_TRIALS_FOR_IMPORTANCE = 5


@dataclass(frozen=True)
class SearchResult:
    trials: list[RunRecord]
    """In order."""

    @property
    def _lower_is_better(self) -> bool:
        return primary_metric(self.trials[0].spec.task).lower_is_better

    @property
    def best(self) -> RunRecord | None:
        """Of equals, the earliest."""
        scored = [trial for trial in self.trials if trial.validation is not None]
        if not scored:
            return None
        return min(scored, key=lambda t: as_loss(t.validation or 0.0, self._lower_is_better))

    @property
    def winning_parameters(self) -> dict[str, Any]:
        return _parameters(self.best) if self.best else {}

    @property
    def best_so_far(self) -> list[float]:
        values = np.array([trial.validation for trial in self.trials], float)
        return list((np.fmin if self._lower_is_better else np.fmax).accumulate(values))

    @property
    def importances(self) -> dict[str, float]:
        """Each varied parameter's share of a random forest's fit to the validation results."""
        scored = [t for t in self.trials if t.validation is not None and _parameters(t)]
        if len(scored) + 1 < MIN_TRIALS_FOR_IMPORTANCE:  # the defaults' trial sets no parameter
            return {}
        from sklearn.ensemble import RandomForestRegressor

        names = list(_parameters(scored[-1]))
        columns = ([_parameters(trial)[name] for trial in scored] for name in names)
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


def _parameters(trial: RunRecord) -> dict[str, Any]:
    assert trial.spec.trial
    return trial.spec.trial.parameters
