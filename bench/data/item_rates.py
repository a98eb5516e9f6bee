"""Each item's rate of each label in training, as a model or a rival may know it."""

import numpy as np

FOLDS = 5
PRIOR_EVENTS = 10
"""How many events the smoothing toward the overall rate is worth."""


def overall_rates(labels: np.ndarray) -> np.ndarray:
    """Smoothed, so that a label with one class has finite odds."""
    rates: np.ndarray = (labels.sum(axis=0) + 0.5) / (len(labels) + 1)
    return rates


def item_rates(item: np.ndarray, labels: np.ndarray, fold: np.ndarray, items: int) -> np.ndarray:
    """`[FOLDS + 1, items + 1, labels]`, from training events and their users' folds.

    Row f leaves out fold f, and is for that fold's own training events: a rate that held an
    event's own label would be trusted too much. The last row leaves out nothing.
    """
    cell = fold.astype(np.int64) * (items + 1) + item

    def out_of_fold(weights: np.ndarray | None) -> np.ndarray:
        sums = np.bincount(cell, weights, FOLDS * (items + 1)).reshape(FOLDS, items + 1)
        total = sums.sum(axis=0)
        return np.vstack([total - sums, total])

    counts = out_of_fold(None)
    rates = np.empty((*counts.shape, labels.shape[1]))
    for index, overall in enumerate(overall_rates(labels)):
        positives = out_of_fold(labels[:, index])
        rates[..., index] = (positives + PRIOR_EVENTS * overall) / (counts + PRIOR_EVENTS)
    return rates
