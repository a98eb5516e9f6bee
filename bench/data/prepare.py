"""From rows to an event log: order, remove duplicates, take the k-core, derive labels."""

import hashlib
from dataclasses import dataclass, replace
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
class _Sorted:
    """The surviving events in their order. Looking a column up by `rows` jumps about in memory,
    so those that are needed more than once are carried along."""

    rows: np.ndarray
    moment: np.ndarray
    """A number for each distinct user and time."""
    user: np.ndarray
    item: np.ndarray

    def keep(self, kept: np.ndarray) -> None:
        for name, column in vars(self).items():
            setattr(self, name, column[kept])

    def ties(self) -> np.ndarray:
        """The places of the events that share their moment."""
        same = self.moment[1:] == self.moment[:-1]
        return np.flatnonzero(np.append(same, False) | np.append(False, same))

    def order_ties(self, tied: np.ndarray, key: np.ndarray) -> None:
        """By a key of up to 34 bits, in one pass over single words."""
        word = self.moment[tied].astype(np.int64)
        word <<= 34
        word += key.astype(np.int64)
        moved = tied[word.argsort(kind="stable")]
        self.rows[tied], self.item[tied] = self.rows[moved], self.item[moved]


def prepare(raw: RawEvents, name: str, options: ReadOptions) -> tuple[EventLog, Vocabulary]:
    notes = list(raw.notes)
    user_hash = _hash_ids(raw.user)
    events = _sort_by_user_and_time(raw)
    _remove_duplicates(raw, events, notes)
    if options.min_events:
        core = k_core(events.user, events.item, options.min_events)
        if not core.any():
            raise InputError(
                f"Nothing of {name} is left once every user and item must have "
                f"{options.min_events} events. Lower it, as in --set min_events=0."
            )
        if removed := int((~core).sum()):
            notes.append(f"Events outside the {options.min_events}-core removed: {removed:,}.")
            events.keep(core)

    tied_count = int((events.moment[1:] == events.moment[:-1]).sum())
    tied = events.ties()
    events.order_ties(tied, events.rows[tied])
    ascending = _ascending_share(raw.item, events.item[tied], events.moment[tied])
    if options.ties == "shuffle":
        _shuffle_ties(raw, events, tied)

    rows, per_user = events.rows, np.bincount(events.user, minlength=len(user_hash))
    present = per_user > 0
    items, is_present = _renumber(events.item)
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
        "users": int(present.sum()),
        "items": int(is_present.sum()),
        "first_time": int(time.min()),
        "last_time": int(time.max()),
        "tied_share": tied_count / max(1, len(rows) - int(present.sum())),
        "ties_ascending_share": ascending,
        "sub_second": microsecond is not None,
        "in_file_order": options.ties == "file",
        "notes": notes,
    }
    log = EventLog(
        offsets=np.concatenate([[0], per_user[present].cumsum()]),
        user_bucket=(user_hash[present] % np.uint64(USER_BUCKETS)).astype(np.int16),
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
        label_names=label_names,
        feature_columns=feature_columns,
        facts=facts,
    )
    refuse_leaking_inputs(log, options.trusted_features)
    facts["told_by_gap"] = label_told_by_gap(log)
    return log, _vocabulary(raw, is_present, options)


def rows_in_order(raw: RawEvents, shuffles_ties: bool) -> np.ndarray:
    """The row of each event, as `prepare` merges and orders them."""
    events = _sort_by_user_and_time(raw)
    _remove_duplicates(raw, events, notes=[])
    tied = events.ties()
    events.order_ties(tied, events.rows[tied])
    if shuffles_ties and len(tied):
        _shuffle_ties(raw, events, tied)
    return events.rows


def _shuffle_ties(raw: RawEvents, events: _Sorted, tied: np.ndarray) -> None:
    pair = mixed(_hash_ids(raw.user))[events.user[tied]] + _hash_ids(raw.item)[events.item[tied]]
    events.order_ties(tied, mixed(pair) >> np.uint64(30))


def _microseconds(micros: np.ndarray) -> np.ndarray | None:
    rest = np.remainder(micros, MICRO, out=np.empty(len(micros), np.int32), casting="unsafe")
    return rest if rest.any() else None


def _vocabulary(raw: RawEvents, is_present: np.ndarray, options: ReadOptions) -> Vocabulary:
    categories = raw.category.texts.to_pylist() if raw.category else []
    understood = {"columns": raw.columns, "date_order": raw.date_order}
    return Vocabulary(
        items=raw.item.texts.take(np.flatnonzero(is_present)).to_pylist(),
        categories=["", *filter(None, categories)],
        label_rules={name: vars(rule) for name, rule in raw.rules.items()},
        reading=vars(replace(options, query=options.query and WITHHELD)) | understood,
    )


def k_core(user: np.ndarray, item: np.ndarray, k: int) -> np.ndarray:
    """Which events remain once users and items with fewer than k are removed, again and again."""
    keep = np.ones(len(user), bool)
    per_user, per_item = np.bincount(user), np.bincount(item)
    while (drop := keep & ((per_user < k)[user] | (per_item < k)[item])).any():
        keep &= ~drop
        per_user -= np.bincount(user[drop], minlength=len(per_user))
        per_item -= np.bincount(item[drop], minlength=len(per_item))
    return keep


def _sort_by_user_and_time(raw: RawEvents) -> _Sorted:
    """Ties are in any order."""
    key, user = raw.micros[raw.keep], raw.user.codes[raw.keep]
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
    return _Sorted(rows, moment, user, raw.item.codes.take(rows))


def _remove_duplicates(raw: RawEvents, events: _Sorted, notes: list[str]) -> None:
    """Merge rows with the same user, item and time, in a way that ignores their order."""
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
    extras = [raw.utc_offset, raw.category.codes if raw.category else None]
    extras += [feature.codes for feature in raw.features]
    for values in [*(s.values for s in raw.signals), *(e for e in extras if e is not None)]:
        largest = np.fmax.reduceat(values[copies], starts)
        disagree |= largest > np.fmin.reduceat(values[copies], starts)
        values[first_rows] = largest
    notes.append(f"Rows that repeat a user, item and time removed: {int(repeat.sum()):,}.")
    if disagree.any():
        notes.append(f"Events whose copies differed, given the largest value: {disagree.sum():,}.")
    del rows, moment, item
    events.keep(~repeat)


def _ascending_share(item: Coded, codes: np.ndarray, group: np.ndarray) -> float | None:
    """How often tied neighbours ascend by item id in the file, as text or as numbers."""
    same = group[1:] == group[:-1]
    if not same.any():
        return None
    by_length = np.argsort([len(text) for text in item.texts.to_pylist()], kind="stable")
    orders = (codes, by_length.argsort().astype(np.int32)[codes])
    return max(float((order[1:] > order[:-1])[same].mean()) for order in orders)


def _hash_ids(ids: Coded) -> np.ndarray:
    hashes = (hashlib.blake2b(t.encode(), digest_size=8).digest() for t in ids.texts.to_pylist())
    return np.frombuffer(b"".join(hashes), "<u8")


def _renumber(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    present = np.bincount(codes) > 0
    return (present.cumsum() - 1).astype(np.int32)[codes], present


def _categories(category: Coded, rows: np.ndarray) -> np.ndarray:
    numbered: np.ndarray = category.codes[rows] + np.int32(category.texts[0].as_py() != "")
    return numbered


def labels_of(
    raw: RawEvents, rows: np.ndarray, source: str
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Their names, their values, and whether each is given."""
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
