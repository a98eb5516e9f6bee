"""Sparse tables of the items that occur close together in the users' training histories.

Row and column 0 stand for any item that training has not seen.
"""

from functools import cached_property
from typing import Any

import numpy as np

from bench.nn.training_events import TrainingEvents

Sparse = Any
"""A `scipy.sparse.csr_array`. SciPy is imported only once one is needed."""

REACH = 10
"""Two events of a user form a pair if they are at most this many steps apart."""
KEPT = 200
"""The largest number of neighbours that the table keeps for an item."""
FOLDS = 5
"""The number of groups into which users are divided for `Neighbours.held_out`."""
MAX_EVENTS = 2_000_000
"""With more training events than this, pairs are counted in a sample of the users."""
_BACKWARD_WEIGHT = 0.7


def pair_counts(user: np.ndarray, item: np.ndarray, items: int, reach: int) -> Sparse:
    """Return a sparse matrix of how often the row's item came shortly before the column's item.

    Two events of one user count if they are at most `reach` steps apart, with the weight
    steps^−0.5. The events must be sorted by user and time.
    """
    from scipy.sparse import csr_array

    counts: Sparse = csr_array((items + 1, items + 1), dtype=np.float32)
    for steps in range(1, reach + 1):
        later = steps + np.flatnonzero(user[steps:] == user[:-steps])
        weights = np.full(len(later), steps**-0.5, np.float32)
        counts += csr_array((weights, (item[later - steps], item[later])), counts.shape)
    return counts


class Neighbours:
    """An item-to-item co-occurrence table, counted on the training events.

    Row i of `table` is a distribution over the items that occur near item i. With C the pair
    counts, it is ln(1 + C + 0.7 Cᵀ), divided by the row's entry of `totals`. That total is the
    row's sum plus 1, so that an item with few pairs has little weight.
    """

    def __init__(self, events: TrainingEvents, items: int) -> None:
        sample_step = 1 + len(events.user) // MAX_EVENTS
        is_sampled = (events.user // FOLDS) % sample_step == 0
        self._user = events.user[is_sampled]
        self._item = events.item[is_sampled]
        self._items = items
        self._folds = [self._count_pairs(self._user % FOLDS == fold) for fold in range(FOLDS)]
        self.table, self.totals = self._table_without(None)

    def _count_pairs(self, is_selected: np.ndarray) -> Sparse:
        """Return the selected events' pair counts, with reversed pairs added at a lower weight."""
        pairs = pair_counts(self._user[is_selected], self._item[is_selected], self._items, REACH)
        return pairs + _BACKWARD_WEIGHT * pairs.T

    def _table_without(self, fold: int | None) -> tuple[Sparse, np.ndarray]:
        """Return the normalised table and its row totals, leaving out any given fold of users."""
        first, *others = (pairs for index, pairs in enumerate(self._folds) if index != fold)
        table = sum(others, first).tocsr()
        for long_row in np.flatnonzero(np.diff(table.indptr) > KEPT):
            weights = table.data[table.indptr[long_row] : table.indptr[long_row + 1]]
            weights[np.argpartition(-weights, KEPT)[KEPT:]] = 0
        table.eliminate_zeros()
        table.sort_indices()
        table.data = np.log1p(table.data)
        totals = table.sum(axis=1) + 1
        table.data /= totals.repeat(np.diff(table.indptr))
        return table, totals

    def padded(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `table` as two dense, zero-padded arrays: each row's items, and their weights."""
        counts = np.diff(self.table.indptr)
        is_filled = np.arange(max(1, counts.max())) < counts[:, None]
        items = np.zeros(is_filled.shape, np.int32)
        items[is_filled] = self.table.indices
        weights = np.zeros(is_filled.shape, np.float32)
        weights[is_filled] = self.table.data
        return items, weights

    @cached_property
    def held_out(self) -> Sparse:
        """The tables for training, stacked vertically. Table k leaves out the users of fold k.

        A model would learn to trust a table too much if it held the training target's own pairs.
        """
        from scipy.sparse import vstack

        return vstack([self._table_without(fold)[0] for fold in range(FOLDS)], format="csr")
