"""What tuning trials show: progress, and which parameters mattered."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bench.analysis.comparison import grouped
from bench.experiment.records import RunRecord, best_trial, in_order
from bench.tasks.catalogue import TASKS, lower_is_better

MIN_TRIALS_FOR_IMPORTANCE = 5


@dataclass(frozen=True)
class StudyResult:
    trials: list[RunRecord]
    """In order."""

    @property
    def metric(self) -> str:
        return TASKS[self.trials[0].spec.task].primary

    @property
    def best(self) -> RunRecord | None:
        return best_trial(self.trials)

    @property
    def best_so_far(self) -> list[float]:
        values = np.array([trial.validation for trial in self.trials], float)
        return list((np.fmin if lower_is_better(self.metric) else np.fmax).accumulate(values))

    @property
    def importances(self) -> dict[str, float]:
        """Each varied parameter's share of a random forest's fit to the validation results."""
        scored = [t for t in self.trials if t.validation is not None and t.spec.parameters]
        if len(scored) + 1 < MIN_TRIALS_FOR_IMPORTANCE:  # the defaults' trial sets no parameter
            return {}
        from sklearn.ensemble import RandomForestRegressor

        names = list(scored[-1].spec.parameters)
        columns = ([trial.spec.parameters[name] for trial in scored] for name in names)
        ranks = np.stack([np.unique(column, return_inverse=True)[1] for column in columns], axis=1)
        forest = RandomForestRegressor(32, random_state=0).fit(
            ranks, [t.validation for t in scored]
        )
        return dict(zip(names, forest.feature_importances_.tolist(), strict=True))


def studies(trials: Iterable[RunRecord]) -> list[dict[str, StudyResult]]:
    """For each data set, task and set-up, the latest study of each encoding."""
    tables = []
    for _, own in sorted(
        grouped(trials, lambda r: (r.spec.dataset, r.spec.task, r.spec.setup)).items()
    ):
        table = {}
        for name, records in sorted(grouped(own, lambda r: r.spec.encoding).items()):
            latest = max(records, key=lambda r: r.requested).spec.study
            table[name] = StudyResult(in_order(r for r in records if r.spec.study == latest))
        tables.append(table)
    return tables
