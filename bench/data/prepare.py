"""Turning raw rows into an event log: sorting, merging duplicates, the k-core, and labels."""

import hashlib
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from bench.clock import MICRO
from bench.data.events import USER_BUCKETS, EventLog, Vocabulary
from bench.data.hashing import mixed
from bench.data.leaks import label_told_by_gap, refuse_leaking_inputs
from bench.data.options import WITHHELD, ReadOptions
from bench.data.reading.events import RawEvents
from bench.data.reading.rows import Coded
from bench.errors import InputError


@dataclass
class _SortedEvents:
    """The events that remain so far, sorted by user and time.

    Looking a column up through `rows` jumps about in memory, so the columns that are needed more
    than once are kept here in sorted order.
    """

    rows: np.ndarray
    """The index of each event's row in the raw input."""
    moment: np.ndarray
    """An ascending number that events share if they have the same user and time."""
    user: np.ndarray
    item: np.ndarray

    def keep(self, kept: np.ndarray) -> None:
        """Drop, in place, the events for which the mask `kept` is False."""
        for name, column in vars(self).items():
            setattr(self, name, column[kept])

    def ties(self) -> np.ndarray:
        """Return the positions of the events that have the same user and time as another event."""
        same = self.moment[1:] == self.moment[:-1]
        return np.flatnonzero(np.append(same, False) | np.append(False, same))

    def order_ties(self, tied: np.ndarray, key: np.ndarray) -> None:
        """Sort the events at the positions `tied` by `key` within each moment, in place.

        The key may have up to 34 bits, so that moment and key fit in one integer for a single sort.
        """
        word = self.moment[tied].astype(np.int64)
        word <<= 34
        word += key.astype(np.int64)
        moved = tied[word.argsort(kind="stable")]
        self.rows[tied] = self.rows[moved]
        self.item[tied] = self.item[moved]


def prepare(raw: RawEvents, name: str, options: ReadOptions) -> tuple[EventLog, Vocabulary]:
    """Build the sorted event log and its vocabulary from the raw events of the source `name`.

    Duplicate rows are merged, the k-core is taken if `min_events` asks for it, and ties are
    ordered. Raise `InputError` if no event is left, or if an input seems to leak a label.
    """
    notes = list(raw.notes)
    user_hash = _hash_ids(raw.user)
    events = _sort_by_user_and_time(raw)
    _remove_duplicates(raw, events, notes)
    if options.min_events:
        _keep_k_core(events, options.min_events, name, notes)

    tied_count = int((events.moment[1:] == events.moment[:-1]).sum())
    tied = events.ties()
    events.order_ties(tied, events.rows[tied])
    ascending = _ascending_share(raw.item, events.item[tied], events.moment[tied])
    if options.ties == "shuffle":
        _shuffle_ties(raw, events, tied)

    rows = events.rows
    per_user = np.bincount(events.user, minlength=len(user_hash))
    is_user_kept = per_user > 0
    items, is_item_kept = _renumber(events.item)
    del events, tied
    time = raw.micros.take(rows)
    microsecond = _microseconds(time) if options.fractions == "keep" else None
    time //= MICRO
    label_names, labels, labelled = labels_of(raw, rows, name)
    feature_columns = [column.feature for column in raw.features]
    features = None
    if raw.features:
        features = np.hstack([column.table[column.codes[rows]] for column in raw.features])
        notes.append(f"Features: {', '.join(f'{f.name} ({f.kind})' for f in feature_columns)}.")
    facts: dict[str, Any] = {
        "rows": raw.rows,
        "events": len(rows),
        "users": int(is_user_kept.sum()),
        "items": int(is_item_kept.sum()),
        "first_time": int(time.min()),
        "last_time": int(time.max()),
        "tied_share": tied_count / max(1, len(rows) - int(is_user_kept.sum())),
        "ties_ascending_share": ascending,
        "sub_second": microsecond is not None,
        "in_file_order": options.ties == "file",
        "notes": notes,
    }
    log = EventLog(
        offsets=np.concatenate([[0], per_user[is_user_kept].cumsum()]),
        user_bucket=(user_hash[is_user_kept] % np.uint64(USER_BUCKETS)).astype(np.int16),
        item=items,
        time=time,
        labels=labels,
        labelled=None if labelled.all() else labelled,
        category=None if raw.category is None else _categories(raw.category, rows),
        utc_offset=None if raw.utc_offset is None else raw.utc_offset[rows],
        oracle=None if raw.oracle is None else raw.oracle[rows],
        microsecond=microsecond,
        features=features,
        label_times=raw.label_times,
        known_after=None if raw.known_after is None else raw.known_after[rows],
        label_names=label_names,
        feature_columns=feature_columns,
        facts=facts,
    )
    refuse_leaking_inputs(log, options.trusted_features)
    facts["told_by_gap"] = label_told_by_gap(log)
    return log, _vocabulary(raw, is_user_kept, is_item_kept, options)


def rows_in_order(raw: RawEvents, shuffles_ties: bool) -> np.ndarray:
    """Return the raw row of each event, with duplicates merged and in the order of `prepare`."""
    events = _sort_by_user_and_time(raw)
    _remove_duplicates(raw, events, notes=[])
    tied = events.ties()
    events.order_ties(tied, events.rows[tied])
    if shuffles_ties and len(tied):
        _shuffle_ties(raw, events, tied)
    return events.rows


def _keep_k_core(events: _SortedEvents, k: int, source: str, notes: list[str]) -> None:
    """Drop the events outside the k-core and note how many. Raise `InputError` if none is left."""
    core = k_core(events.user, events.item, k)
    if not core.any():
        raise InputError(
            f"Nothing of {source} is left once every user and item must have "
            f"{k} events. Lower it, as in --set min_events=0."
        )
    if removed := int((~core).sum()):
        notes.append(f"Events outside the {k}-core removed: {removed:,}.")
        events.keep(core)


def _shuffle_ties(raw: RawEvents, events: _SortedEvents, tied: np.ndarray) -> None:
    """Order tied events by a hash of their user and item ids, whatever their order in the file."""
    pair = mixed(_hash_ids(raw.user))[events.user[tied]] + _hash_ids(raw.item)[events.item[tied]]
    events.order_ties(tied, mixed(pair) >> np.uint64(30))


def _microseconds(micros: np.ndarray) -> np.ndarray | None:
    """Return each time's microseconds within its second, or None if all of them are 0."""
    rest = np.remainder(micros, MICRO, out=np.empty(len(micros), np.int32), casting="unsafe")
    return rest if rest.any() else None


def _vocabulary(
    raw: RawEvents, is_user_kept: np.ndarray, is_item_kept: np.ndarray, options: ReadOptions
) -> Vocabulary:
    """Return the log's ids, category names and label rules, and how its rows were read."""
    categories = raw.category.texts.to_pylist() if raw.category else []
    if options.query:
        options = replace(options, query=WITHHELD)
    understood = {"columns": raw.columns, "date_order": raw.date_order}
    return Vocabulary(
        users=raw.user.texts.take(np.flatnonzero(is_user_kept)).to_pylist(),
        items=raw.item.texts.take(np.flatnonzero(is_item_kept)).to_pylist(),
        categories=["", *filter(None, categories)],
        label_rules={name: vars(rule) for name, rule in raw.rules.items()},
        reading=vars(options) | understood,
    )


def k_core(user: np.ndarray, item: np.ndarray, k: int) -> np.ndarray:
    """Return a mask of the events in the k-core.

    Users and items with fewer than k events are removed repeatedly, until all that remain have k or
    more.
    """
    keep = np.ones(len(user), bool)
    per_user, per_item = np.bincount(user), np.bincount(item)
    while True:
        drop = keep & ((per_user < k)[user] | (per_item < k)[item])
        if not drop.any():
            return keep
        keep &= ~drop
        per_user -= np.bincount(user[drop], minlength=len(per_user))
        per_item -= np.bincount(item[drop], minlength=len(per_item))


def _sort_by_user_and_time(raw: RawEvents) -> _SortedEvents:
    """Return the kept rows sorted by user and time. Rows with equal times are in any order."""
    user = raw.user.codes[raw.keep]
    # User and time are packed into one int64 key, so that a single sort is enough.
    key = raw.micros[raw.keep]
    key -= key.min()
    key //= max(1, int(np.gcd.reduce(key)))
    if (int(key.max()) + 1) * len(raw.user.texts) >= 2**63:  # too wide for one word: use ranks
        order = key.argsort()
        key.sort()
        key[order] = np.concatenate([[0], (key[1:] != key[:-1]).cumsum()])
        del order
    key += user * np.int64(key.max() + 1)
    rows = key.argsort().astype(np.int32)
    if len(rows) < len(raw.keep):
        rows = np.flatnonzero(raw.keep).astype(np.int32).take(rows)
    key.sort()  # faster than looking it up in that order
    moment = np.zeros(len(key), np.int32)
    np.cumsum(key[1:] != key[:-1], out=moment[1:])
    del key
    user.sort()
    return _SortedEvents(rows, moment, user, raw.item.codes.take(rows))


def _remove_duplicates(raw: RawEvents, events: _SortedEvents, notes: list[str]) -> None:
    """Merge the rows with the same user, item and time into one event, and add notes about it.

    So that the order of the rows does not matter, the event gets their largest label, UTC offset
    and numeric feature, and the category that comes last as text. `events` and `raw` are changed
    in place.
    """
    tied = events.ties()
    events.order_ties(tied, events.item[tied])
    rows, moment, item = events.rows, events.moment, events.item
    repeat = np.append(False, (moment[1:] == moment[:-1]) & (item[1:] == item[:-1]))
    if not repeat.any():
        return

    involved = np.flatnonzero(repeat | np.append(repeat[1:], False))
    starts = np.flatnonzero(~repeat[involved])
    copies = rows[involved]
    first_rows = np.minimum.reduceat(copies, starts)
    rows[involved[starts]] = first_rows
    disagree = np.zeros(len(starts), bool)
    for values in _value_columns(raw):
        largest = np.fmax.reduceat(values[copies], starts)
        disagree |= largest > np.fmin.reduceat(values[copies], starts)
        values[first_rows] = largest
    notes.append(f"Rows that repeat a user, item and time removed: {int(repeat.sum()):,}.")
    if disagree.any():
        notes.append(f"Events whose copies differed, given the largest value: {disagree.sum():,}.")
    del rows, moment, item
    events.keep(~repeat)


def _value_columns(raw: RawEvents) -> list[np.ndarray]:
    """Return the per-row arrays of everything but the user, the item and the time."""
    columns = [signal.values for signal in raw.signals]
    columns += [column for column in (raw.utc_offset, raw.known_after) if column is not None]
    if raw.category is not None:
        columns.append(raw.category.codes)
    return columns + [feature.codes for feature in raw.features]


def _ascending_share(item: Coded, codes: np.ndarray, moment: np.ndarray) -> float | None:
    """Return the share of adjacent tied events whose item ids ascend, or None if there are no ties.

    Ids are compared both as text and as numbers, and the larger share is returned.
    """
    is_tied = moment[1:] == moment[:-1]
    if not is_tied.any():
        return None
    # The ids are sorted as text, so a stable sort by length puts them in numeric order.
    by_length = np.argsort([len(text) for text in item.texts.to_pylist()], kind="stable")
    numeric_ranks = by_length.argsort().astype(np.int32)[codes]
    return max(float((ranks[1:] > ranks[:-1])[is_tied].mean()) for ranks in (codes, numeric_ranks))


def _hash_ids(ids: Coded) -> np.ndarray:
    """Return a stable 64-bit hash of each distinct id."""
    return np.frombuffer(b"".join(map(_hash_id, ids.strings)), "<u8")


@lru_cache(maxsize=1 << 16)
def _hash_id(text: str) -> bytes:
    """Return the hash of one id. A served model meets the same ids in request after request."""
    return hashlib.blake2b(text.encode(), digest_size=8).digest()


def _renumber(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the codes renumbered from 0 without gaps, and a mask of the old codes that occur."""
    occurs = np.bincount(codes) > 0
    new_code = (occurs.cumsum() - 1).astype(np.int32)
    return new_code[codes], occurs


def _categories(category: Coded, rows: np.ndarray) -> np.ndarray:
    """Return these rows' category numbers, which start at 1. An empty category gets 0."""
    numbered: np.ndarray = category.codes[rows]
    has_empty = category.texts[0].as_py() == ""  # the texts are sorted
    return numbered if has_empty else numbered + np.int32(1)


def labels_of(
    raw: RawEvents, rows: np.ndarray, source: str
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the label names, the labels of these rows, and a mask of the labels that are given.

    Both arrays have the shape `[rows, labels]`. `source` names the log in an error message.
    """
    names = [name for signal in raw.signals for name in signal.rules]
    if len(set(names)) < len(names):
        raise InputError(f"{source} has two labels of one name. Use --columns label=NUMBER.")
    labels = np.empty((len(rows), len(names)), np.uint8)
    labelled = np.empty(labels.shape, bool)
    for signal in raw.signals:
        values = signal.values.take(rows)
        for name, rule in signal.rules.items():
            labels[:, names.index(name)] = rule.holds(values)
            labelled[:, names.index(name)] = ~np.isnan(values)
    return names, labels, labelled
