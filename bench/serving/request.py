"""A caller's rows, read by the code that read the log, as arrays in the model's numbers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.clock import DAY, MICRO
from bench.data.features import Feature, Scaling, scaled
from bench.data.options import NO_COLUMN, LabelRule, ReadOptions
from bench.data.prepare import labels_of, rows_in_order
from bench.data.reading.columns import Roles, assign_roles, plain
from bench.data.reading.events import Choices, RawEvents, read_events
from bench.data.reading.features import FeatureColumn, read_feature
from bench.data.reading.labels import Signal, label_values
from bench.data.reading.rows import Coded, Rows
from bench.data.reading.table import NoEvents
from bench.errors import InputError
from bench.serving.catalogue import Ids
from bench.serving.folder import Description, Vocabularies

_FILLED = "(filled in)"
"""Ends the name of a column that a request need not have."""


@dataclass(frozen=True)
class CallerEvents:
    """Sorted by user and time, and merged as a log's are. Each array has an entry per event."""

    users: list[str]
    user: np.ndarray
    ids: Coded | None
    item: np.ndarray
    category: np.ndarray
    features: np.ndarray
    labels: np.ndarray
    """NaN where one is missing."""
    micros: np.ndarray
    utc_offset: np.ndarray | None
    """None where the model knows local time, and the rows do not tell it."""
    are_text: Mapping[str, bool]
    """Whether the caller has written the `user` and the `item` as text, where that is known."""
    labels_until: int | None = None
    """For rows that label views: the time up to which the labels are final."""

    def __len__(self) -> int:
        return len(self.item)

    def __getitem__(self, rows: np.ndarray | slice) -> "CallerEvents":
        arrays: Any = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, ids=self.ids and Coded(self.ids.codes[rows], self.ids.texts), **arrays)


class _AsInTheLog(Choices):
    """A role is in the log's own column, or else in one that is named for the role."""

    def __init__(self, reader: "Reader", with_labels: bool, with_features: bool) -> None:
        self.rules = reader.rules if with_labels else {}
        self.known = reader.features if with_features else []
        self.of_log = dict(reader.options.columns)
        self.chosen: Roles | None = None

    def roles(self, names: list[str], options: ReadOptions, source: str) -> Roles:
        present = set(map(plain, names))

        def has(columns: str) -> bool:
            parts = columns.partition("=")[0].split("+")
            return plain(columns) in present or present.issuperset(map(plain, parts))

        columns = {"category": NO_COLUMN, "utc_offset": NO_COLUMN, "label": NO_COLUMN}
        for role in ("user", "item", "time", "category", "utc_offset", "view"):
            choices = (f"{role} {_FILLED}", self.of_log.get(role, ""), role * (role != "view"))
            if found := next(filter(has, filter(None, choices)), ""):
                columns[role] = found
        columns |= dict(options.columns)
        roles = assign_roles(names, replace(options, columns=tuple(columns.items())), source)

        def column(*choices: str) -> str:
            for choice in choices:
                if found := [name for name in names if plain(name) == plain(choice)]:
                    return choice if choice in names else found[0]
            raise InputError(f"{source} has no column {choices[-1]!r} among {names}. Add it.")

        for name, rule in self.rules.items():  # a 0/1 column of its own name, or else the log's
            is_given = name in names and name != rule.column and not roles.view
            is_given |= "view" in self.of_log and not roles.view
            as_logged = None if is_given else replace(rule, column=column(rule.column))
            roles.labels.append(as_logged or LabelRule(column(name)))
        roles.features.update({column(f.name): f.kind == "category" for f in self.known})
        self.chosen = roles
        return roles

    def signals(self, rows: Rows, roles: Roles, options: ReadOptions) -> list[Signal]:
        rules = zip(self.rules, roles.labels, strict=True)
        return [Signal(label_values(rows, rule.column, rule), {name: rule}) for name, rule in rules]

    def features(self, rows: Rows, roles: Roles) -> list[FeatureColumn]:
        columns = zip(roles.features.items(), self.known, strict=True)
        return [read_feature(rows, *column, feature.width) for column, feature in columns]


class Reader:
    def __init__(self, description: Description, vocabularies: Vocabularies) -> None:
        self.description = description
        self.options = ReadOptions(**description.reading)
        self.rules = {name: LabelRule(**rule) for name, rule in vocabularies.labels.items()}
        self.items, self.categories = Ids(vocabularies.items), Ids(vocabularies.categories)
        self.item_categories = np.array([0, *vocabularies.item_categories])
        self.features = [Feature(**feature) for feature in vocabularies.features]
        self.scalings = [Scaling(**scaling) for scaling in vocabularies.scalings]
        self._has_labels = description.task == "engagement"
        # A Unix time tells its own unit, so a caller may use another than the log's.
        is_unix = description.dims["time_origin"] >= 365 * DAY
        if is_unix and self.options.time_unit in ("s", "ms", "us", "ns"):
            self.options = replace(self.options, time_unit="auto")

    def log(self, rows: Path | pd.DataFrame, for_counts: bool, **options: Any) -> CallerEvents:
        """Many users' events. `options` depart from the log's `ReadOptions`."""
        choices = _AsInTheLog(self, self._has_labels, with_features=not for_counts)
        name = str(rows) if isinstance(rows, Path) else "The log"
        return self._read(rows, name, choices, options)

    def history(self, rows: Any) -> CallerEvents:
        """One user's events, which need not name that user."""
        frame, of_log = as_frame(rows, "A history"), dict(self.options.columns).get("user", "user")
        has_user = not {plain(of_log), "user"}.isdisjoint(plain(str(name)) for name in frame)
        frame = frame if has_user else _filled(frame, user="0")
        options = {"far_times": "keep"} | ({} if has_user else {"ties": "file"})
        if self.options.placeholder_ids == "stop":  # within one history, it is an unknown id
            options["placeholder_ids"] = "keep"
        choices = _AsInTheLog(self, self._has_labels, with_features=True)
        events = self._read(frame, "The history", choices, options)
        if len(events.users) > 1:
            raise InputError(
                f"The history has {len(events.users):,} users. Pass one user's events, or call "
                "`recommend_all`."
            )
        return replace(events, users=events.users or [""])

    def shown(self, items: Any, name: str, with_features: bool = False) -> CallerEvents:
        """Items in the caller's order: a list of ids, or rows with an id and the features."""
        is_one = isinstance(items, str | Mapping) or not isinstance(items, Iterable)
        if not isinstance(items, pd.DataFrame):
            listed = [items] if is_one else list(items)
            items = [entry if isinstance(entry, Mapping) else {"item": entry} for entry in listed]
        frame = _filled(as_frame(items, f"`{name}`"), user="0", time=0)
        options = {"time_unit": "s", "placeholder_ids": "keep", "bad_rows": "stop"}
        choices = _AsInTheLog(self, with_labels=False, with_features=with_features)
        choices.of_log.pop("view", None)
        events = self._read(frame, f"`{name}`", choices, options, as_given=True)
        if len(events) < len(frame):
            raise InputError(f"`{name}` has a missing id. Leave it out.")
        return events

    def moment(self, at: object) -> tuple[int, int | None]:
        """In microseconds, with its UTC offset as in `CallerEvents`."""
        row = {"time": at, f"user {_FILLED}": "0", f"item {_FILLED}": "0"}
        frame = pd.DataFrame([row], dtype=object)
        read = self._read(frame, "`at`", _AsInTheLog(self, False, False), {}, as_given=True)
        if not len(read):
            raise InputError("`at` is missing. Give the request's time.")
        return int(read.micros[0]), None if read.utc_offset is None else int(read.utc_offset[0])

    def _read(
        self,
        rows: Path | pd.DataFrame,
        name: str,
        choices: _AsInTheLog,
        departures: Mapping[str, Any],
        as_given: bool = False,
    ) -> CallerEvents:
        options = replace(self.options, **{"columns": (), "query": "", **departures})
        try:
            if isinstance(rows, pd.DataFrame) and not len(rows):
                raise NoEvents(name)
            raw = read_events(rows, name, options, choices)
        except NoEvents:
            return self._no_events()
        if not raw.keep.any():
            return self._no_events()
        assert choices.chosen
        shuffles_ties = options.ties == "shuffle"
        order = np.flatnonzero(raw.keep) if as_given else rows_in_order(raw, shuffles_ties)
        are_text = _are_text(rows, choices.chosen)
        ids = Coded(raw.item.codes[order], raw.item.texts)
        item = ids.where(self.items.numbers(ids.texts.to_pylist(), are_text.get("item", True)))
        category = self.item_categories[item]
        if raw.category and len(self.categories):
            numbers = self.categories.numbers(raw.category.texts.to_pylist(), were_text=False)
            category = raw.category.where(numbers)[order]
        _, labels, labelled = labels_of(raw, order, name)
        micros = raw.micros[order]
        present, user = np.unique(raw.user.codes[order], return_inverse=True)
        window, end = (0, 0) if raw.label_times is None else raw.label_times.tolist()
        return CallerEvents(
            users=raw.user.texts.take(present).to_pylist(),
            user=user,
            ids=ids,
            item=item,
            category=category,
            features=self._scaled(raw, order, choices.known),
            labels=np.where(labelled, labels, np.float32("nan")),
            micros=micros if self.description.has_fractions else micros - micros % MICRO,
            utc_offset=self._offsets(raw, order),
            are_text=are_text,
            labels_until=end - window if choices.chosen.view and choices.rules else None,
        )

    def _no_events(self) -> CallerEvents:
        none, widths = np.zeros(0, np.int64), (sum(s.width for s in self.scalings), len(self.rules))
        features, labels = (np.zeros((0, width), np.float32) for width in widths)
        return CallerEvents([], none, None, none, none, features, labels, none, none, {})

    def _offsets(self, raw: RawEvents, order: np.ndarray) -> np.ndarray | None:
        if self.description.has_utc_offsets and raw.utc_offset is not None:
            return np.asarray(raw.utc_offset[order], np.int64)
        is_utc = raw.is_zoned or not self.description.has_utc_offsets
        return np.zeros(len(order), np.int64) if is_utc else None

    def _scaled(self, raw: RawEvents, order: np.ndarray, known: list[Feature]) -> np.ndarray:
        columns = [np.zeros((len(order), 0), np.float32)]
        for column, feature in zip(raw.features, known, strict=True):
            table = column.table
            if feature.kind == "category":
                table = np.c_[Ids(feature.values).numbers(column.feature.values, False) - 1]
            columns.append(table[column.codes[order]])
        return scaled(self.scalings if known else [], np.hstack(columns, dtype=np.float32))


def as_frame(rows: Any, what: str) -> pd.DataFrame:
    """Values stay as they are, so that one that is missing makes no floats of long ids."""
    try:
        return rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows, dtype=object)
    except (ValueError, TypeError) as error:
        raise InputError(f"{what} is a DataFrame or a list of rows, with an `item`.") from error


def _filled(frame: pd.DataFrame, **values: Any) -> pd.DataFrame:
    return frame.assign(**{f"{role} {_FILLED}": value for role, value in values.items()})


def _are_text(rows: Path | pd.DataFrame, roles: Roles) -> dict[str, bool]:
    if isinstance(rows, Path):
        return {}
    given = {role: roles.single[role] for role in ("user", "item") if roles.single[role] in rows}
    return {role: isinstance(rows[name].iloc[0], str) for role, name in given.items()}
