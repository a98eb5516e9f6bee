"""Labels for logs in which a view and the user's reaction to it are separate rows."""

import numpy as np

from bench.data.options import LabelRule
from bench.data.reading.labels import Signal


def label_views(
    actions: list[Signal], is_view: np.ndarray, pair: np.ndarray, micros: np.ndarray, window: int
) -> list[Signal]:
    """Return, for each label of `actions`, whether each view was followed by such an action.

    The action must come within `window` microseconds, and have the same `pair`, which numbers each
    row's user and item. A row whose label is missing is no action.
    """
    signals = []
    for action in actions:
        for name, rule in action.rules.items():
            is_action = rule.holds(action.values)
            followed = _followed_within(pair, micros, window, is_view, is_action)
            signals.append(Signal(followed, {name: LabelRule(name)}))
    return signals


def _followed_within(
    pair: np.ndarray, micros: np.ndarray, window: int, is_view: np.ndarray, is_action: np.ndarray
) -> np.ndarray:
    """Return 1 for each view whose user acted on its item within `window` after it, or else 0."""
    rows = np.concatenate([np.flatnonzero(is_view), np.flatnonzero(is_action)])
    order = np.lexsort((micros[rows], pair[rows]))  # stable, so an action follows its moment's view
    rows = rows[order]
    holds_action = order >= is_view.sum()
    views, actions = np.flatnonzero(~holds_action), np.flatnonzero(holds_action)
    views = views[views < actions.max(initial=0)]
    view = rows[views]
    action = rows[actions[actions.searchsorted(views)]]  # the first action after each view
    followed = np.zeros(len(micros), np.float32)
    followed[view] = (pair[action] == pair[view]) & (micros[action] - micros[view] <= window)
    return followed
