"""Reading a file or a DataFrame into checked columns, in the file's order."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bench.clock import MICRO
from bench.data.options import ReadOptions
from bench.data.reading.columns import Roles, assign_roles, describe_roles, is_usual
from bench.data.reading.features import FeatureColumn, read_feature
from bench.data.reading.ids import read_ids
from bench.data.reading.labels import Signal, numbers, read_signal
from bench.data.reading.query import flattening
from bench.data.reading.rows import Coded, Rows
from bench.data.reading.table import Problems, Table
from bench.data.reading.times import TimeColumn, utc_offsets
from bench.data.reading.views import followed_within, label_views
from bench.errors import InputError


@dataclass
class RawEvents:
    user: Coded
    item: Coded
    micros: np.ndarray
    signals: list[Signal]
    category: Coded | None
    utc_offset: np.ndarray | None
    keep: np.ndarray
    """False for rows that were empty or dropped."""
    rows: int
    notes: list[str]
    features: list[FeatureColumn]
    label_times: np.ndarray | None
    oracle: np.ndarray | None = None


def read_events(table: Table, name: str, options: ReadOptions) -> RawEvents:
    problems = Problems(name, drop=options.bad_rows == "drop")
    roles = _roles_of(table, name, options)
    single = roles.single
    problems.note(describe_roles(table.names, roles))
    for doubt in roles.doubts:
        problems.warn(doubt)
    rows = Rows(table, roles.wanted, set(roles.time), set(roles.features), problems)
    unparsed = problems.dropped.total()
    time = TimeColumn(rows, roles.time, is_named="time" in dict(options.columns))

    empty = time.blank()
    for coded in rows.coded.values():
        empty &= coded.where(pc.equal(coded.texts, ""))
    problems.empty_rows += int(empty.sum())
    rows.keep &= ~empty
    if empty.all():
        raise InputError(f"{name} has no events, only empty rows. Export it again.")

    user, item = (read_ids(rows, single[role], options) for role in ("user", "item"))
    if not rows.keep.any():
        raise InputError(f"{name} has a placeholder id in every row. Choose other --columns.")
    stated = "utc_offset" in single and not options.timezone
    offset = _stated_offsets(rows, single["utc_offset"]) if stated else None
    micros, written_offset = time.parse(options, offset)
    window = round(options.label_window * MICRO)
    label_times = np.array([window, micros.max(where=rows.keep, initial=0)]) if window else None

    if roles.view:
        followed = partial(followed_within, user, item, micros, window)
        signals = label_views(rows, roles, options, followed)
    else:
        alone = len(roles.labels) == 1
        signals = [read_signal(rows, label, options, alone) for label in roles.labels]
    features = [read_feature(rows, *each) for each in roles.features.items()]
    if options.timezone:
        offset = utc_offsets(np.where(rows.keep, micros, 0), options.timezone)
    return RawEvents(
        user=user,
        item=item,
        micros=micros,
        signals=signals,
        category=rows.coded[single["category"]] if "category" in single else None,
        utc_offset=written_offset if offset is None else offset,
        keep=rows.keep,
        rows=int((~empty).sum()) + unparsed,
        notes=problems.notes(),
        features=features,
        label_times=label_times,
    )


def _roles_of(table: Table, name: str, options: ReadOptions) -> Roles:
    """Where rows are nested, a refusal shows the query that would read them."""
    try:
        roles = assign_roles(table.names, options.columns, name, table.example)
        for index in (roles.single["user"], roles.single["item"], *roles.time):
            value = table.example.get(table.names[index])
            if isinstance(value, dict | list):
                what = "objects" if isinstance(value, dict) else "lists"
                raise InputError(f"{name}: the column {table.names[index]!r} holds {what}.")
    except InputError as error:
        named = {column for _, column in options.columns}
        per_event = [each for each in table.names if is_usual(each) or each in named]
        if options.query or not (option := flattening(table.example, per_event)):
            raise
        raise InputError(f"{error} One flat row per event is needed, as from {option}") from error
    if roles.view and not options.label_window:
        raise InputError(
            "view= needs the seconds within which a label follows, as in --set label_window=1800."
        )
    return roles


def _stated_offsets(rows: Rows, column: int) -> np.ndarray:
    coded = rows.coded[column]
    minutes = numbers(coded)
    is_offset = (np.abs(minutes) <= 14 * 60) & (minutes % 15 == 0)
    fix = "ignore the column with --columns utc_offset=none"
    rows.reject(~is_offset, column, coded.text, "is not a UTC offset in minutes", fix)
    return (np.where(rows.keep, minutes, 0) * 60).astype(np.int32)


def with_item_categories(item: Coded, categories: dict[str, str]) -> Coded:
    """Each row's category, from a table by item id."""
    of_items = [categories.get(text, "") for text in item.texts.to_pylist()]
    names, codes = np.unique(of_items, return_inverse=True)
    return Coded(item.where(codes.astype(np.int32)), pa.array(names.tolist(), pa.string()))
