"""The results of ablations, compared across their arms, and of tuning."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bench.records.records import RunRecord, Study, best_trial, parameters_of
from bench.records.setup import MetricInfo, SetUp
from bench.results.comparison import Comparison, Contribution, compare, judge
from bench.results.leaderboard import Leaderboard, TableName, usual_metrics
from bench.storage import digest
from bench.tasks.metric import primary_metric


@dataclass(frozen=True, eq=False)
class Ablation:
    """The results of one study on one data set and task, with a leaderboard for each arm."""

    study: Study
    arms: dict[str, Leaderboard]
    mark: str = ""
    """A suffix that tells this study from a later one with the same name but other arms."""

    @property
    def id(self) -> str:
        return digest(self.study.name, [(arm, board.setup.id) for arm, board in self.arms.items()])

    @property
    def first_arm(self) -> str:
        """The name of the first arm, with which the other arms are compared."""
        return next(iter(self.arms))

    @property
    def first(self) -> Leaderboard:
        """The leaderboard of the first arm."""
        return self.arms[self.first_arm]

    @property
    def name(self) -> str:
        return self.study.name + self.mark

    @property
    def title(self) -> str:
        return f"Study {self.name}: {self.first.name.title}"

    @property
    def encodings(self) -> list[str]:
        """The names of the encodings that have a row in any arm, in the order the study gives."""
        present = [row.method for board in self.arms.values() for row in board.encodings]
        ordered = dict.fromkeys([*self.study.encodings, *present])
        return [name for name in ordered if name in present]

    @property
    def along_curve(self) -> list[tuple[float, Leaderboard]]:
        """Each arm's value of the study's `curve` setting with its leaderboard, smallest first."""
        setting = self.study.curve
        points = [(getattr(board.setup.settings, setting), board) for board in self.arms.values()]
        return sorted(points, key=lambda point: point[0])

    @cached_property
    def changed(self) -> list[tuple[str, str]]:
        """The pairs `(encoding, arm)` in which a later arm changes an encoding of the first arm.

        An arm that does not affect an encoding has the same runs as an earlier arm. Such a pair is
        left out, because it would only make Holm's correction stricter.
        """
        pairs = []
        seen_variants = {row.variant for row in self.first.rows}
        for arm, board in list(self.arms.items())[1:]:
            for row in board.encodings:
                if self.first.row(row.method) and row.variant not in seen_variants:
                    seen_variants.add(row.variant)
                    pairs.append((row.method, arm))
        return pairs

    @cached_property
    def against_first_arm(self) -> dict[tuple[str, str], Comparison]:
        """The comparison of each changed `(encoding, arm)` with that encoding in the first arm.

        The verdicts are under Holm's correction over all these comparisons.
        """
        family = {}
        for encoding, arm in self.changed:
            row, reference = self.arms[arm].row(encoding), self.first.row(encoding)
            assert row and reference
            family[encoding, arm] = compare(row, reference, self.first.primary.name)
        return judge(family)


MIN_TRIALS_FOR_IMPORTANCE = 5


@dataclass(frozen=True)
class SearchResult:
    """The trials of one encoding's hyperparameter search."""

    trials: list[RunRecord]
    """The trials in the order of their numbers. The first one uses the default settings."""

    @property
    def best(self) -> RunRecord | None:
        """The trial with the best validation score, or None if all trials have failed."""
        return best_trial(self.trials)

    @property
    def winning_parameters(self) -> dict[str, Any]:
        return parameters_of(self.best)

    @property
    def best_so_far(self) -> list[float]:
        """The best validation score after each trial. It is NaN until a trial has succeeded."""
        values = np.array([trial.validation for trial in self.trials], float)
        lower_is_better = primary_metric(self.trials[0].spec.task).lower_is_better
        better_of = np.fmin if lower_is_better else np.fmax
        return list(better_of.accumulate(values))

    @property
    def importances(self) -> dict[str, float]:
        """Each searched parameter's importance in a random forest fitted to the validation scores.

        The importances are shares of 1. The result is empty if too few trials have a score.
        """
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
    """The latest hyperparameter search of each encoding in one set-up."""

    contributions: list[Contribution]
    name: TableName
    searches: dict[str, SearchResult]

    @property
    def setup(self) -> SetUp:
        return self.contributions[-1].listing.setup

    @property
    def metric(self) -> MetricInfo:
        """The task's primary metric, by which the trials are scored."""
        return usual_metrics(self.setup.task)[0]

    @property
    def title(self) -> str:
        return f"Tuning {self.name.title}"
