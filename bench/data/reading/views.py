"""Logs in which a view and what came of it are separate rows."""

from collections.abc import Callable

import numpy as np
import pyarrow.compute as pc

from bench.data.options import ReadOptions
from bench.data.reading.columns import Roles
from bench.data.reading.labels import Signal, of_type, read_signal
from bench.data.reading.rows import Coded, Rows
from bench.errors import InputError


def label_views(
    rows: Rows,
    roles: Roles,
    options: ReadOptions,
    followed: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> list[Signal]:
    """Leaves only the views in `rows.keep`. A row whose label is blank is no action."""
    assert roles.view
    usable = rows.keep
    is_view = usable & of_type(rows, roles.view)
    if not is_view.any():
        raise InputError(f"{rows.problems.source} has no usable view. Check view= in --columns.")
    others = (usable & ~is_view).sum()
    rows.problems.note(f"Rows that are no views, and only label them: {others:,}.")
    signals = []
    for column in roles.labels:
        coded = rows.coded[column.index]
        rows.keep = usable & ~coded.where(pc.equal(coded.texts, ""))
        if not rows.keep.any():
            name = rows.name(column.index)
            raise InputError(f"The column {name!r} is empty. Choose another label.")
        signal = read_signal(rows, column, options, len(roles.labels) == 1)
        for name, (low, high) in signal.labels.items():
            is_action = rows.keep & (signal.values >= low) & (signal.values <= high)
            signals.append(Signal(name, followed(is_view, is_action), {name: (1, 1)}))
    rows.keep = is_view
    return signals


def followed_within(
    user: Coded,
    item: Coded,
    micros: np.ndarray,
    window: int,
    is_view: np.ndarray,
    is_action: np.ndarray,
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
