"""Cutting a log into training, validation and test parts, and all that is fitted on the first."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from fractions import Fraction
from functools import cached_property
from typing import Literal

import numpy as np

from bench.clock import DAY, MICRO
from bench.data.events import EventLog
from bench.data.features import Scaling, fit_scalings, scaled
from bench.data.knowledge import NEVER, Knowledge, Rule, Sight
from bench.errors import InputError
from bench.grouping import ranges
from bench.nn.training_events import TrainingEvents

DEFAULT_CUTS = "0.8,0.9"

Cut = Fraction | datetime


def parse_cuts(text: str) -> list[Cut]:
    """The two cuts that `--set cuts` names."""
    with suppress(ValueError, ZeroDivisionError):
        parts = [part.strip() for part in text.split(",")]
        cuts = [datetime.fromisoformat(p) if "-" in p[1:] else Fraction(p) for p in parts]
        if len(cuts) == 2 and all(isinstance(cut, datetime) or 0 < cut < 1 for cut in cuts):
            return cuts
    raise InputError(
        f"cuts is {text!r}. Give two shares of the events, as in 0.8,0.9, or two dates, as in "
        "2024-03-01,2024-03-08."
    )


def canonical_cuts(text: str) -> str:
    """One spelling for each pair of cuts, so that two spellings make no two tables."""
    return ",".join(
        str(float(cut)) if isinstance(cut, Fraction) else cut.isoformat().removesuffix("T00:00:00")
        for cut in parse_cuts(text)
    )


def cut_times(log: EventLog, text: str) -> list[int]:
    first, second = (
        _at_share(log, [cut])[0] if isinstance(cut, Fraction) else _at_date(log, cut)
        for cut in parse_cuts(text)
    )
    if first > second:
        raise InputError(f"cuts is {text!r}, whose first comes after its second. Swap them.")
    return [first, second]


def rolling_cuts(log: EventLog, origins: int, horizon: float) -> list[int]:
    """Where each origin's validation and test parts begin. The last test part ends the log."""
    step = Fraction(str(horizon))
    return _at_share(log, [1 - parts_left * step for parts_left in range(2 * origins, 0, -1)])


def _at_share(log: EventLog, shares: list[Fraction]) -> list[int]:
    ranks = [int(len(log) * share) for share in shares]
    return [int(time) for time in np.partition(log.time, ranks)[ranks]]


def _at_date(log: EventLog, date: datetime) -> int:
    """A date with no offset is in the log's local time."""
    seconds = int(date.replace(tzinfo=date.tzinfo or UTC).timestamp())
    if date.tzinfo or log.utc_offset is None:
        return seconds
    nearest = np.abs(log.time + log.utc_offset - seconds).argmin()
    return seconds - int(log.utc_offset[nearest])


Part = Literal["train", "valid", "test"]
SplitKind = Literal["time", "leave-one-out", "rolling"]
PARTS: tuple[Part, ...] = ("train", "valid", "test")

MAX_CATEGORIES = 255
"""Only the most frequent categories are told apart; the rest count as unknown."""


@dataclass(frozen=True, eq=False)
class Split:
    log: EventLog
    kind: SplitKind
    train_end: np.ndarray
    """Per user, the index after the last training event."""
    valid_end: np.ndarray
    test_end: np.ndarray
    rule: Rule = field(default_factory=Rule)
    true_time: np.ndarray | None = None
    """Where the times that a model reads are not the true ones."""
    true_span: tuple[int, int] | None = None
    """Likewise, so that a placebo changes an encoding's input and not its scale."""
    true_sight: Sight | None = None
    true_knowledge: Knowledge | None = None
    """These are kept from the true times, since no fake clock changes what may be known."""
    cuts: tuple[int, ...] = ()
    """When validation and test begin, and test ends if the log goes on. Not for leave-one-out."""
    closed_ends: tuple[np.ndarray, ...] | None = None
    """For each part and user, the index after the last event whose label window closes in it."""

    @classmethod
    def of(cls, log: EventLog, kind: SplitKind = "time", cuts: str = DEFAULT_CUTS) -> "Split":
        starts, ends = log.offsets[:-1], log.offsets[1:]
        if kind == "leave-one-out":
            held_out = ends - starts >= 3
            return cls(log, kind, ends - 2 * held_out, ends - held_out, ends)
        times = tuple(cut_times(log, cuts))
        train_end, valid_end = (_ends_before(log, time) for time in times)
        return cls(log, kind, train_end, valid_end, ends, cuts=times)

    @classmethod
    def whole(cls, log: EventLog) -> "Split":
        """All of it for training."""
        ends, never = log.offsets[1:], NEVER // MICRO
        return cls(log, "time", ends, ends, ends, cuts=(never, never))

    @classmethod
    def rolling(cls, log: EventLog, origins: int, horizon: float) -> "list[Split]":
        """One per origin, oldest first. No event is a target of two."""
        times = rolling_cuts(log, origins, horizon)
        ends = [*(_ends_before(log, time) for time in times), log.offsets[1:]]
        splits = []
        for at in range(0, len(times), 2):
            train_end, valid_end, test_end = ends[at : at + 3]
            cuts = tuple(times[at : at + 3])
            splits.append(cls(log, "rolling", train_end, valid_end, test_end, cuts=cuts))
        return splits

    def awaiting_labels(self) -> "Split":
        """A label is seen only once its window has closed, and is a target only in the part in
        which it does."""
        log = self.log
        if log.label_times is None:
            return self
        starts, end = log.offsets[:-1], int(log.label_times[1])
        micros, user = log.micros, log.user
        limits: list[np.ndarray | int] = [min(cut * MICRO, end + 1) for cut in self.cuts]
        if not self.cuts:  # leave-one-out: a part ends where its user's next one begins
            for later in (self.train_end, self.valid_end):
                begins = micros[later.clip(max=len(log) - 1)]
                limits.append(np.where(later < self.test_end, begins, end + 1)[user])
        if len(limits) < len(PARTS):  # the test part ends the log
            limits.append(end + 1)
        closed = []
        for part, limit in zip(PARTS, limits, strict=True):
            counts = np.add.reduceat(micros + log.label_window < limit, starts, dtype=np.int32)
            closed.append((starts + counts).clip(*self.bounds(part)))
        return replace(self, rule=self.rule.awaiting(log.label_window), closed_ends=tuple(closed))

    def under(self, rule: Rule) -> "Split":
        """Leave-one-out then holds out whole pages, or training would see a target's page."""
        if self.kind != "leave-one-out":
            return replace(self, rule=rule)
        starts, ends = self.log.offsets[:-1], self.log.offsets[1:]
        visible = Sight.of(self.log.micros, self.log.offsets, rule).visible
        last_page = visible[ends - 1]
        page_before = visible[np.maximum(starts, last_page - 1)]
        held_out = page_before > starts
        train_end, valid_end = (np.where(held_out, cut, ends) for cut in (page_before, last_page))
        return replace(self, rule=rule, train_end=train_end, valid_end=valid_end)

    def with_clock(self, micros: np.ndarray) -> "Split":
        """Return the split with its events at other times, which change only what a model reads."""
        return replace(
            self,
            log=self.log.with_times(micros),
            true_time=self.log.time if self.true_time is None else self.true_time,
            true_span=self.span,
            true_sight=self.sight,
            true_knowledge=self.knowledge,
        )

    @cached_property
    def sight(self) -> Sight:
        """Which of its own user's events each event sees."""
        return self.true_sight or Sight.of(self.log.micros, self.log.offsets, self.rule)

    @cached_property
    def knowledge(self) -> Knowledge:
        """What the live counts hold. Leave-one-out counts training events only, as papers do."""
        if self.true_knowledge:
            return self.true_knowledge
        if self.kind != "leave-one-out":
            return Knowledge.of(self.log.micros, self.sight)
        is_training = np.arange(len(self.log)) < self.bounds("train")[1][self.log.user]
        return Knowledge.of(self.log.micros, self.sight, is_training)

    def bounds(self, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """Per user, the first event of the part and the one after its last."""
        edges = (self.log.offsets[:-1], self.train_end, self.valid_end, self.test_end)
        at = PARTS.index(part)
        return edges[at], self.closed_ends[at] if self.closed_ends else edges[at + 1]

    def events(self, part: Part) -> np.ndarray:
        return ranges(*self.bounds(part))

    def size(self, part: Part) -> int:
        starts, ends = self.bounds(part)
        return int((ends - starts).sum())

    def in_training(self, values: np.ndarray) -> np.ndarray:
        """The training events' entries of a per-event array."""
        starts, ends = self.bounds("train")
        runs = np.stack([ends - starts, self.log.offsets[1:] - ends], axis=1).ravel()
        selected: np.ndarray = values[np.tile([True, False], self.log.users).repeat(runs)]
        return selected

    @cached_property
    def item_numbers(self) -> np.ndarray:
        seen = np.zeros(int(self.log.item.max()) + 1, bool)
        seen[self.in_training(self.log.item)] = True
        numbers: np.ndarray = seen.cumsum() * seen
        return numbers

    @cached_property
    def items(self) -> int:
        """How many items training has seen."""
        return int(self.item_numbers.max())

    def item(self, events: np.ndarray) -> np.ndarray:
        """The events' items, from 1; 0 for an item that training has not seen."""
        numbers: np.ndarray = self.item_numbers[self.log.item[events]]
        return numbers

    @cached_property
    def category_numbers(self) -> np.ndarray:
        if self.log.category is None:
            return np.zeros(1, np.int64)
        size = int(self.log.category.max()) + 1
        counts = np.bincount(self.in_training(self.log.category), minlength=size)
        counts[0] = 0
        frequent = np.argsort(-counts, kind="stable")[: min(MAX_CATEGORIES, (counts > 0).sum())]
        numbers = np.zeros(size, np.int64)
        numbers[frequent] = np.arange(1, len(frequent) + 1)
        return numbers

    @property
    def categories(self) -> int:
        known = int(self.category_numbers.max())
        return known + 1 if known else 0

    def category(self, events: np.ndarray) -> np.ndarray:
        if self.log.category is None:
            return np.zeros(events.shape, np.int64)
        numbers: np.ndarray = self.category_numbers[self.log.category[events]]
        return numbers

    @cached_property
    def scalings(self) -> list[Scaling]:
        if self.log.features is None:
            return []
        return fit_scalings(self.log.feature_columns, self.in_training(self.log.features))

    def features(self, events: np.ndarray) -> np.ndarray:
        """`[..., inputs]` float32."""
        if self.log.features is None:
            return np.zeros((*events.shape, 0), np.float32)
        return scaled(self.scalings, self.log.features[events])

    @cached_property
    def span(self) -> tuple[int, int]:
        """When training starts, and how many seconds it covers."""
        if self.true_span:
            return self.true_span
        starts, ends = self.bounds("train")
        trained = ends > starts
        first = int(self.log.time[starts[trained]].min())
        return first, int(self.log.time[ends[trained] - 1].max()) - first or DAY

    @cached_property
    def label_rates(self) -> np.ndarray:
        """Each label's in training, smoothed so that one with one class has finite odds."""
        positives = self.in_training(self.log.labels).sum(0)
        given = self.in_training(self.log.is_labelled).sum(0)
        return np.asarray((positives + 0.5) / (given + 1))

    @cached_property
    def training_events(self) -> TrainingEvents:
        starts, ends = self.bounds("train")
        return TrainingEvents(
            user=np.arange(self.log.users, dtype=np.int32).repeat(ends - starts),
            item=self.item_numbers.astype(np.int32)[self.in_training(self.log.item)],
            time=self.in_training(self.log.time),
            labels=self.in_training(self.log.labels),
            labelled=self.in_training(self.log.is_labelled),
        )


def _ends_before(log: EventLog, time: int) -> np.ndarray:
    """Per user, the index after the last event before `time`."""
    starts = log.offsets[:-1]
    ends: np.ndarray = starts + np.add.reduceat(log.time < time, starts, dtype=np.int32)
    return ends
