"""Logs in which a view and what came of it are separate rows."""

import numpy as np

from bench.data.options import LabelRule
from bench.data.reading.labels import Signal


def label_views(
    actions: list[Signal], is_view: np.ndarray, pair: np.ndarray, micros: np.ndarray, window: int
) -> list[Signal]:
    """`pair` numbers each row's user and item. A row whose label is missing is no action."""
    rules = [(name, rule.holds(a.values)) for a in actions for name, rule in a.rules.items()]
    return [
        Signal(_followed_within(pair, micros, window, is_view, is_action), {name: LabelRule(name)})
        for name, is_action in rules
    ]


def _followed_within(
    pair: np.ndarray, micros: np.ndarray, window: int, is_view: np.ndarray, is_action: np.ndarray
) -> np.ndarray:
    """For each view, whether its user acted on its item from then until `window` later."""
    rows = np.concatenate([np.flatnonzero(is_view), np.flatnonzero(is_action)])
    order = np.lexsort((micros[rows], pair[rows]))  # stable, so an action follows its moment's view
    rows, acts = rows[order], order >= is_view.sum()
    views, actions = np.flatnonzero(~acts), np.flatnonzero(acts)
    views = views[views < actions.max(initial=0)]
    view, action = rows[views], rows[actions[actions.searchsorted(views)]]
    followed = np.zeros(len(micros), np.float32)
    followed[view] = (pair[action] == pair[view]) & (micros[action] - micros[view] <= window)
    return followed
