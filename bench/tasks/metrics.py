"""Metrics, each with every target's influence on it.

To first order a metric's sampling error is the sum of its targets' influences. Summed per user,
they give the noise of test users for any metric, and for any paired difference of two runs.
"""

from dataclasses import dataclass

import numpy as np


class Diverged(ArithmeticError):
    """A loss or a score is not finite."""


@dataclass(frozen=True)
class Measure:
    value: float
    influence: np.ndarray


def require_finite(scores: np.ndarray) -> None:
    if not np.isfinite(scores).all():
        raise Diverged("scores are not finite; try a lower learning rate, as in --set lr=0.001")


def mean(values: np.ndarray) -> Measure:
    average = float(values.mean())
    return Measure(average, (values - average) / len(values))


def mean_of(measures: list[Measure]) -> Measure:
    return Measure(
        float(np.mean([each.value for each in measures])),
        np.mean([each.influence for each in measures], axis=0),
    )


def normalised_entropy(labels: np.ndarray, logits: np.ndarray) -> Measure | None:
    """Log loss over the entropy of the labels' own rate; None if they have one class."""
    require_finite(logits)
    rate = float(labels.mean())
    if rate in (0.0, 1.0):
        return None
    loss = np.logaddexp(0, np.where(labels, -1.0, 1.0) * logits.astype(np.float64))
    entropy = -np.log(np.where(labels, rate, 1 - rate))
    value = float(loss.sum() / entropy.sum())
    return Measure(value, (loss - value * entropy) / entropy.sum())


def auc(labels: np.ndarray, scores: np.ndarray) -> Measure | None:
    """The area under the ROC curve; influences are DeLong's placements, centred."""
    require_finite(scores)
    positive = labels.astype(bool)
    if positive.all() or not positive.any():
        return None
    wins = _share_below(scores[positive], scores[~positive])
    losses = 1 - _share_below(scores[~positive], scores[positive])
    influence = np.empty(len(labels))
    influence[positive], influence[~positive] = mean(wins).influence, mean(losses).influence
    return Measure(float(wins.mean()), influence)


def _share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    others = np.sort(others)
    doubled = np.searchsorted(others, scores, "left") + np.searchsorted(others, scores, "right")
    share: np.ndarray = doubled / (2 * len(others))
    return share


def ranking(ranks: np.ndarray) -> dict[str, Measure]:
    """From each target's rank, 1 for the top."""
    hit = ranks <= 10
    return {
        "ndcg_at_10": mean(hit / np.log2(ranks + 1.0)),
        "hr_at_10": mean(hit.astype(np.float64)),
        "mrr": mean(1 / ranks),
    }
