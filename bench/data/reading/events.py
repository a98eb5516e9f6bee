"""Reading a file or a DataFrame into checked columns, in the file's order."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bench.data.options import ReadOptions
from bench.data.reading.columns import assign_roles, describe_roles
from bench.data.reading.delimited import DelimitedTable
from bench.data.reading.features import FeatureColumn, read_feature
from bench.data.reading.json_records import JsonTable
from bench.data.reading.labels import Signal, numbers, read_signal
from bench.data.reading.rows import Coded, Rows
from bench.data.reading.streams import MAX_FILE_BYTES, first_bytes, open_text
from bench.data.reading.table import Problems, Table
from bench.data.reading.times import TimeColumn, utc_offsets
from bench.data.reading.typed import FrameTable, ParquetTable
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
    oracle: np.ndarray | None = None


def open_table(source: Path | pd.DataFrame, options: ReadOptions) -> Table:
    """The format is told from the content, never from the file's name."""
    if isinstance(source, pd.DataFrame):
        return FrameTable(source)
    if source.stat().st_size > MAX_FILE_BYTES:
        raise InputError(
            f"{source} is over {MAX_FILE_BYTES >> 30} GiB, which is the limit. "
            "Keep a sample of the users."
        )
    if first_bytes(source).startswith(b"PAR1"):
        return ParquetTable(source)
    with open_text(source) as stream:
        start = "".join(stream.read(4096).split())
    if start.startswith(("{", "[{", "[]")) or ('{"' in start and start.startswith(("//", "```"))):
        return JsonTable(source, is_array=start.startswith("["))
    return DelimitedTable(source, options.columns)


def read_events(table: Table, name: str, options: ReadOptions) -> RawEvents:
    problems = Problems(name, drop=options.bad_rows == "drop")
    roles = assign_roles(table.names, options.columns, name)
    single = roles.single
    problems.note(describe_roles(table.names, roles))
    times = {single[role] for role in ("time", "time_of_day") if role in single}
    others = {single.get("category"), single.get("utc_offset"), *roles.features}
    if times & (others | {label.index for label in roles.labels}):
        raise InputError("--columns gives the time column a second role. Choose another column.")
    rows = Rows(table, roles.wanted, times, set(roles.features), problems)
    unparsed = problems.dropped.total()
    time = TimeColumn(rows, single["time"], single.get("time_of_day"))

    empty = time.blank()
    for coded in rows.coded.values():
        empty &= coded.where(pc.equal(coded.texts, ""))
    problems.empty_rows += int(empty.sum())
    rows.keep &= ~empty
    if empty.all():
        raise InputError(f"{name} has no events, only empty rows. Export it again.")

    user, item = _ids(rows, single["user"]), _ids(rows, single["item"])
    stated = "utc_offset" in single and not options.timezone
    offset = _stated_offsets(rows, single["utc_offset"]) if stated else None
    micros = time.parse(options, offset)
    signals = [read_signal(rows, each, options, len(roles.labels) == 1) for each in roles.labels]
    features = [read_feature(rows, *each) for each in roles.features.items()]
    if options.timezone:
        offset = utc_offsets(np.where(rows.keep, micros, 0), options.timezone)
    category = rows.coded[single["category"]] if "category" in single else None
    count = int((~empty).sum()) + unparsed
    return RawEvents(
        user, item, micros, signals, category, offset, rows.keep, count, problems.notes(), features
    )


def _ids(rows: Rows, column: int) -> Coded:
    ids = rows.coded[column]
    for pattern, reason in (
        ("^$", "is a missing id"),
        ("\n", "is an id that runs over several lines"),
        (r"^\d[.,]\d{1,5}E\+\d\d$", "is an id that a spreadsheet has rounded"),
        (r"^-?\d\.\d+e\+\d\d$", "is an id that a float column has rounded"),
    ):
        flagged = np.asarray(pc.match_substring_regex(ids.texts, pattern))
        if flagged.any():
            rows.reject(ids.where(flagged), column, ids.text, reason)
    if pc.all(pc.match_substring_regex(ids.texts, r"^(\d+\.0)?$")).as_py():
        rows.problems.note(f"Every {rows.name(column)!r} ends in .0, which is left off.")
        return Coded(ids.codes, pc.replace_substring(ids.texts, ".0", ""))
    return ids


def _stated_offsets(rows: Rows, column: int) -> np.ndarray:
    coded = rows.coded[column]
    minutes = numbers(coded)
    rows.reject(
        ~((np.abs(minutes) <= 14 * 60) & (minutes % 15 == 0)),
        column,
        coded.text,
        "is not a UTC offset in minutes",
        "ignore the column with --columns utc_offset=none",
    )
    return (np.where(rows.keep, minutes, 0) * 60).astype(np.int32)


def with_item_categories(item: Coded, categories: dict[str, str]) -> Coded:
    """Each row's category, from a table by item id."""
    names, codes = np.unique(
        [categories.get(text, "") for text in item.texts.to_pylist()], return_inverse=True
    )
    return Coded(item.where(codes.astype(np.int32)), pa.array(names.tolist(), pa.string()))
