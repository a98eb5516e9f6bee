"""Logs in which a view and what came of it are separate rows."""

import numpy as np

from bench.data.reading.rows import Coded


def followed_within(
    user: Coded,
    item: Coded,
    micros: np.ndarray,
    is_view: np.ndarray,
    is_action: np.ndarray,
    window: int,
) -> np.ndarray:
    """For each view, whether its user acted on its item from then until `window` later."""
    rows = np.concatenate([np.flatnonzero(is_view), np.flatnonzero(is_action)])
    acts = np.arange(len(rows)) >= is_view.sum()
    pair = user.codes[rows].astype(np.int64) * len(item.texts) + item.codes[rows]
    order = np.lexsort((micros[rows], pair))  # stable, so an action follows a view of its moment
    rows, acts, pair = rows[order], acts[order], pair[order]
    views, actions = np.flatnonzero(~acts), np.flatnonzero(acts)
    views = views[views < actions.max(initial=0)]
    nearest = actions[actions.searchsorted(views)]
    in_time = micros[rows[nearest]] - micros[rows[views]] <= window
    followed = np.zeros(len(micros), np.float32)
    followed[rows[views]] = (pair[nearest] == pair[views]) & in_time
    return followed
