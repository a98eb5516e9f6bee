"""Reading files or a DataFrame into checked columns, in the file's order."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bench.clock import MICRO
from bench.data.options import Columns, LabelRule, ReadOptions
from bench.data.reading.columns import Roles, assign_roles, listed, plain
from bench.data.reading.features import FeatureColumn, read_feature
from bench.data.reading.formats import files_table, frame_table
from bench.data.reading.ids import read_ids
from bench.data.reading.labels import MOST_TYPES, Signal, numbers, of_type, offer_types, read_signal
from bench.data.reading.query import queried
from bench.data.reading.rows import Coded, Rows
from bench.data.reading.table import InputTable, NoEvents, Problems
from bench.data.reading.times import TimeColumn, compact
from bench.data.reading.views import label_views
from bench.data.shards import unpacked

_EVENT_TYPE_NAMES = r"(event|action|interaction|behaviou?r|activity)(type|name|kind)?|type|kind"
_ONE_USER = pa.array([""])


@dataclass
class RawEvents:
    """The checked columns of a log, with one entry per input row, before any sorting or merging."""

    user: Coded
    item: Coded
    micros: np.ndarray
    """Each row's time, in microseconds since 1970 in UTC."""
    signals: list[Signal]
    category: Coded | None
    utc_offset: np.ndarray | None
    keep: np.ndarray
    """Whether each row is an event. It is False for rows that were empty or dropped."""
    rows: int
    """The number of non-empty rows in the input, including the dropped ones."""
    notes: list[str]
    features: list[FeatureColumn]
    label_times: np.ndarray | None
    columns: Columns
    """The roles that the columns were given. With `date_order`, they read further rows alike."""
    date_order: str
    rules: dict[str, LabelRule]
    is_zoned: bool
    """Whether every time states its time zone, even if that zone is UTC."""
    oracle: np.ndarray | None = None
    known_after: np.ndarray | None = None


@contextmanager
def open_table(
    source: Path | pd.DataFrame | InputTable, options: ReadOptions, problems: Problems
) -> Iterator[InputTable]:
    """Yield the files or the DataFrame as one table, after applying `--query` if there is one."""
    with ExitStack() as stack:
        if isinstance(source, InputTable):
            table = source
        elif isinstance(source, pd.DataFrame):
            table = frame_table(source)
        else:
            table = files_table(stack.enter_context(unpacked(source)), options.columns, problems)
        yield queried(table, options.query, problems) if options.query else table


class Choices:
    """The reading decisions that depend on a log's own column names and values.

    A served model overrides these methods, so that it reads requests as its training log was read.
    """

    def roles(self, names: list[str], options: ReadOptions, source: str) -> Roles:
        """Decide which of the columns `names` has which role."""
        return assign_roles(names, options, source)

    def check_times(self, column: TimeColumn, micros: np.ndarray) -> None:
        """Reject the rows whose valid times are not allowed. A log may have any."""

    def signals(self, rows: Rows, roles: Roles, options: ReadOptions) -> list[Signal]:
        """Read each label column, and decide which binary labels it gives."""
        if roles.view:
            read_signal(rows, roles.view, options, alone=True)  # which refuses an unknown value
        return [read_signal(rows, rule, options, len(roles.labels) == 1) for rule in roles.labels]

    def features(self, rows: Rows, roles: Roles) -> list[FeatureColumn]:
        """Read each feature column, and decide whether it is a number, a vector or a category."""
        return [
            read_feature(rows, name, as_category) for name, as_category in roles.features.items()
        ]


def read_events(
    source: Path | pd.DataFrame | InputTable, name: str, options: ReadOptions, choices: Choices
) -> RawEvents:
    """Read and check the rows of files or a DataFrame, which messages call `name`.

    A bad row raises `InputError`, or is dropped and counted if the options say so. If `choices`
    gives no column the role of the user, all rows are one user's.
    """
    problems = Problems(name, drop=options.bad_rows == "drop")
    given = dict(options.columns)
    with open_table(source, options, problems) as table:
        roles = choices.roles(table.names, options, name)
        used = roles.besides_time + roles.time
        unused = [column for column in table.names if column not in used]
        problems.note(f"Columns: {', '.join(map('='.join, roles.columns))}.")
        if named := list(filter(plain, unused)):
            problems.note(f"Not used: {listed(named)}.")
        type_columns = []  # columns of event types, which a note will suggest as a label
        if not roles.labels and "label" not in given:
            type_columns = [
                column for column in unused if re.fullmatch(_EVENT_TYPE_NAMES, plain(column))
            ]
        rows = Rows(table, used + type_columns, roles.time, problems, compact)

    unparsed = problems.dropped.total()
    time = TimeColumn(rows, roles.time, is_named="time" in given)
    filled = skip_empty_rows(rows, time)
    if "user" in roles.single:
        user = read_ids(rows, roles.single["user"], options.placeholder_ids)
    else:
        user = Coded(np.zeros(len(rows.keep), np.int32), _ONE_USER)
    item = read_ids(rows, roles.single["item"], options.placeholder_ids)
    micros, offset = time.parse(options, None if options.timezone else stated_offsets(rows, roles))
    choices.check_times(time, micros)

    window = round(options.label_window * MICRO)
    label_times = None
    if window:
        log_end = micros.max(where=rows.keep, initial=0)
        label_times = np.array([window, log_end])
    signals = choices.signals(rows, roles, options)
    rules = {label: rule for signal in signals for label, rule in signal.rules.items()}
    if roles.view:
        is_view = of_type(rows.coded[roles.view.column], roles.view.equals or "") & rows.keep
        problems.note(f"Rows that only label the views: {(rows.keep & ~is_view).sum():,}.")
        pair = np.where(rows.keep, user.codes.astype(np.int64) * len(item.texts) + item.codes, -1)
        signals = label_views(signals, is_view, pair, micros, window)
        rows.keep = is_view
    for column in type_columns:
        if 1 < len(rows.coded[column].texts) <= MOST_TYPES:
            problems.note(f"No label was found. {offer_types(column, rows.coded[column])}")
    return RawEvents(
        user=user,
        item=item,
        micros=micros,
        signals=signals,
        category=rows.coded[roles.single["category"]] if "category" in roles.single else None,
        utc_offset=offset,
        features=choices.features(rows, roles),
        keep=rows.keep,
        rows=filled + unparsed,
        notes=problems.notes(),
        label_times=label_times,
        columns=roles.columns,
        date_order=time.date_order,
        rules=rules,
        is_zoned=time.is_zoned,
    )


def skip_empty_rows(rows: Rows, time: TimeColumn) -> int:
    """Drop the rows in which every used column is blank, and return how many rows remain."""
    empty = time.blank()
    if not np.count_nonzero(empty):
        return len(empty)
    for coded in rows.coded.values():
        empty &= coded.where(pc.equal(coded.texts, ""))
    if empty.all():
        raise NoEvents(f"{rows.problems.source} has only empty rows. Export it again.")
    rows.problems.empty_rows += int(empty.sum())
    rows.keep &= ~empty
    return int(rows.keep.sum())


def stated_offsets(rows: Rows, roles: Roles) -> np.ndarray | None:
    """Return each row's UTC offset in seconds east, or None if no column has that role."""
    column = roles.single.get("utc_offset")
    if column is None:
        return None
    coded = rows.coded[column]
    minutes = numbers(coded) * roles.offset_sign
    is_offset = (np.abs(minutes) <= 14 * 60) & (minutes % 15 == 0)
    fix = "ignore the column with --columns utc_offset=none"
    rows.reject(~is_offset, column, coded.text, "is not a UTC offset in minutes", fix)
    return (np.where(rows.keep, minutes, 0) * 60).astype(np.int32)
