"""Which items follow which in training, as sparse tables. Row and column 0 are for any other."""

from functools import cached_property
from typing import Any

import numpy as np

from bench.nn.training_events import TrainingEvents

Sparse = Any
"""A `scipy.sparse.csr_array`. SciPy is imported only once one is needed."""

REACH = 10
"""Two events of a user are a pair if they are at most so many steps apart."""
KEPT = 200
"""The most neighbours that an item has."""
FOLDS = 5
MAX_EVENTS = 2_000_000
"""Beyond this many, pairs are counted in a sample of the users."""
_BACKWARDS = 0.7


def pair_counts(user: np.ndarray, item: np.ndarray, items: int, reach: int) -> Sparse:
    """How often the row's item came before the column's, each time with weight steps^−0.5."""
    from scipy.sparse import csr_array

    counts: Sparse = csr_array((items + 1, items + 1), dtype=np.float32)
    for steps in range(1, reach + 1):
        later = steps + np.flatnonzero(user[steps:] == user[:-steps])
        weights = np.full(len(later), steps**-0.5, np.float32)
        counts += csr_array((weights, (item[later - steps], item[later])), counts.shape)
    return counts


class Neighbours:
    """Each row of `table` is a distribution over the items that go with the row's.

    With C the pair counts, it is ln(1 + C + 0.7 Cᵀ), over the row's `totals`. Those are its sum
    plus 1, so that an item with few pairs says little.
    """

    def __init__(self, events: TrainingEvents, items: int) -> None:
        is_sampled = events.user // FOLDS % (1 + len(events.user) // MAX_EVENTS) == 0
        self._user, self._item = events.user[is_sampled], events.item[is_sampled]
        self._items = items
        self._folds = [self._counted(self._user % FOLDS == fold) for fold in range(FOLDS)]
        self.table, self.totals = self._table_without(None)

    def _counted(self, is_in: np.ndarray) -> Sparse:
        pairs = pair_counts(self._user[is_in], self._item[is_in], self._items, REACH)
        return pairs + _BACKWARDS * pairs.T

    def _table_without(self, fold: int | None) -> tuple[Sparse, np.ndarray]:
        first, *others = (pairs for at, pairs in enumerate(self._folds) if at != fold)
        table = sum(others, first).tocsr()
        for long in np.flatnonzero(np.diff(table.indptr) > KEPT):
            weights = table.data[table.indptr[long] : table.indptr[long + 1]]
            weights[np.argpartition(-weights, KEPT)[KEPT:]] = 0
        table.eliminate_zeros()
        table.sort_indices()
        table.data = np.log1p(table.data)
        totals = table.sum(axis=1) + 1
        table.data /= totals.repeat(np.diff(table.indptr))
        return table, totals

    def padded(self) -> tuple[np.ndarray, np.ndarray]:
        """`table` as two dense arrays of one width: each row's items, and their weights."""
        counts = np.diff(self.table.indptr)
        is_filled = np.arange(max(1, counts.max())) < counts[:, None]
        items, weights = np.zeros(is_filled.shape, np.int32), np.zeros(is_filled.shape, np.float32)
        items[is_filled], weights[is_filled] = self.table.indices, self.table.data
        return items, weights

    @cached_property
    def held_out(self) -> Sparse:
        """For training: a table without each fifth of the users, one below the other.

        One that held a training target's own pairs would be trusted too much.
        """
        from scipy.sparse import vstack

        return vstack([self._table_without(fold)[0] for fold in range(FOLDS)], format="csr")
