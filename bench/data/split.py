"""Splitting a log into training, validation and test parts, and what is fitted on training."""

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
"""A point at which a log is split in time: a share of its events, or a date."""


def parse_cuts(text: str) -> list[Cut]:
    """Parse the value of `--set cuts` into two cuts, each a share of the events or a date."""
    with suppress(ValueError, ZeroDivisionError):
        cuts = [_parse_cut(part.strip()) for part in text.split(",")]
        if len(cuts) == 2 and all(isinstance(cut, datetime) or 0 < cut < 1 for cut in cuts):
            return cuts
    raise InputError(
        f"cuts is {text!r}. Give two shares of the events, as in 0.8,0.9, or two dates, as in "
        "2024-03-01,2024-03-08."
    )


def _parse_cut(text: str) -> Cut:
    is_date = "-" in text[1:]  # a leading minus is a number's sign
    return datetime.fromisoformat(text) if is_date else Fraction(text)


def canonical_cuts(text: str) -> str:
    """Return the standard spelling of a pair of cuts, so that equal cuts share one result table."""
    return ",".join(
        str(float(cut)) if isinstance(cut, Fraction) else cut.isoformat().removesuffix("T00:00:00")
        for cut in parse_cuts(text)
    )


def cut_times(log: EventLog, text: str) -> list[int]:
    """Return the Unix times at which validation and test begin, for the cuts in `text`."""
    first, second = (
        _times_at_shares(log, [cut])[0] if isinstance(cut, Fraction) else _time_at_date(log, cut)
        for cut in parse_cuts(text)
    )
    if first > second:
        raise InputError(f"cuts is {text!r}, whose first comes after its second. Swap them.")
    return [first, second]


def rolling_cuts(log: EventLog, origins: int, horizon: float) -> list[int]:
    """Return the Unix times at which validation and then test begin, for each rolling origin.

    Each of these parts holds the share `horizon` of the events. The last test part ends the log.
    """
    step = Fraction(str(horizon))
    return _times_at_shares(
        log, [1 - parts_left * step for parts_left in range(2 * origins, 0, -1)]
    )


def _times_at_shares(log: EventLog, shares: list[Fraction]) -> list[int]:
    """Return, for each share, the Unix time before which that share of the events lies."""
    ranks = [int(len(log) * share) for share in shares]
    return [int(time) for time in np.partition(log.time, ranks)[ranks]]


def _time_at_date(log: EventLog, date: datetime) -> int:
    """Return a date's Unix time. A date with no UTC offset is read in the log's local time."""
    seconds = int(date.replace(tzinfo=date.tzinfo or UTC).timestamp())
    if date.tzinfo or log.utc_offset is None:
        return seconds
    nearest = np.abs(log.time + log.utc_offset - seconds).argmin()
    return seconds - int(log.utc_offset[nearest])


Part = Literal["train", "valid", "test"]
SplitKind = Literal["time", "leave-one-out", "rolling"]
PARTS: tuple[Part, ...] = ("train", "valid", "test")

MAX_CATEGORIES = 255
"""How many of the most frequent categories are told apart. The rest count as unknown."""


@dataclass(frozen=True, eq=False)
class Split:
    """A log with each user's events divided into a training, a validation and a test part.

    It also provides all that is fitted on the training part, such as item numbers and scalings.
    """

    log: EventLog
    kind: SplitKind
    train_end: np.ndarray
    """For each user, the index after the last training event."""
    valid_end: np.ndarray
    test_end: np.ndarray
    rule: Rule = field(default_factory=Rule)
    true_time: np.ndarray | None = None
    """The events' true Unix times, if `log` holds other times for the model to read."""
    true_span: tuple[int, int] | None = None
    """The `span` of the true times, so that a placebo does not change an encoding's scale."""
    true_sight: Sight | None = None
    """The `sight` under the true times, since fake times do not change what may be known."""
    true_knowledge: Knowledge | None = None
    """The `knowledge` under the true times, which is kept for the same reason as `true_sight`."""
    cuts: tuple[int, ...] = ()
    """The Unix times at which validation and test begin, and at which test ends if the log goes on.

    A leave-one-out split has none.
    """
    closed_ends: tuple[np.ndarray, ...] | None = None
    """For each part and user, the index after the last event whose label window closes in it."""

    @classmethod
    def of(cls, log: EventLog, kind: SplitKind = "time", cuts: str = DEFAULT_CUTS) -> "Split":
        """Split the log at the two times that `cuts` gives, or by leave-one-out.

        Leave-one-out tests each user's last event, and validates on the event before it. A user
        with fewer than three events is used only for training.
        """
        starts, ends = log.offsets[:-1], log.offsets[1:]
        if kind == "leave-one-out":
            is_held_out = ends - starts >= 3
            train_end = np.where(is_held_out, ends - 2, ends)
            valid_end = np.where(is_held_out, ends - 1, ends)
            return cls(log, kind, train_end, valid_end, ends)
        times = tuple(cut_times(log, cuts))
        train_end, valid_end = (_ends_before(log, time) for time in times)
        return cls(log, kind, train_end, valid_end, ends, cuts=times)

    @classmethod
    def whole(cls, log: EventLog) -> "Split":
        """Return a split in which every event of the log is a training event."""
        ends = log.offsets[1:]
        never = NEVER // MICRO
        return cls(log, "time", ends, ends, ends, cuts=(never, never))

    @classmethod
    def rolling(cls, log: EventLog, origins: int, horizon: float) -> "list[Split]":
        """Return one split for each rolling origin, oldest first.

        Each validation or test part holds the share `horizon` of the events. No event is a
        validation or test target of two splits.
        """
        times = rolling_cuts(log, origins, horizon)
        ends = [*(_ends_before(log, time) for time in times), log.offsets[1:]]
        splits = []
        for first in range(0, len(times), 2):
            train_end, valid_end, test_end = ends[first : first + 3]
            cuts = tuple(times[first : first + 3])
            splits.append(cls(log, "rolling", train_end, valid_end, test_end, cuts=cuts))
        return splits

    def awaiting_labels(self) -> "Split":
        """Return the split adjusted for labels that are decided some time after their events.

        An event is then visible only once its label window has closed. It stays a target only if
        the window closes within the event's own part. Without a label window, nothing changes.
        """
        log = self.log
        if log.label_times is None:
            return self
        starts = log.offsets[:-1]
        log_end = int(log.label_times[1])
        micros, user = log.micros, log.user
        limits: list[np.ndarray | int] = [min(cut * MICRO, log_end + 1) for cut in self.cuts]
        if not self.cuts:  # leave-one-out: a part ends where its user's next one begins
            for later in (self.train_end, self.valid_end):
                begins = micros[later.clip(max=len(log) - 1)]
                limits.append(np.where(later < self.test_end, begins, log_end + 1)[user])
        if len(limits) < len(PARTS):  # the test part ends the log
            limits.append(log_end + 1)
        closed = []
        for part, limit in zip(PARTS, limits, strict=True):
            counts = np.add.reduceat(micros + log.label_window < limit, starts, dtype=np.int32)
            closed.append((starts + counts).clip(*self.bounds(part)))
        return replace(self, rule=self.rule.awaiting(log.label_window), closed_ends=tuple(closed))

    def under(self, rule: Rule) -> "Split":
        """Return the split with this rule of what a prediction may know.

        A leave-one-out split is cut again so that it holds out whole pages. Otherwise training
        would see a part of a target's page.
        """
        if self.kind != "leave-one-out":
            return replace(self, rule=rule)
        starts, ends = self.log.offsets[:-1], self.log.offsets[1:]
        visible = Sight.of(self.log.micros, self.log.offsets, rule).visible
        last_page = visible[ends - 1]
        page_before = visible[np.maximum(starts, last_page - 1)]
        is_held_out = page_before > starts
        train_end = np.where(is_held_out, page_before, ends)
        valid_end = np.where(is_held_out, last_page, ends)
        return replace(self, rule=rule, train_end=train_end, valid_end=valid_end)

    def with_clock(self, micros: np.ndarray) -> "Split":
        """Return a copy in which a model reads these times, in microseconds, for the events.

        The parts, and what each prediction may know, still follow the true times.
        """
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
        """For each event, the earlier events of the same user that its prediction may see."""
        if self.true_sight:
            return self.true_sight
        return Sight.of(self.log.micros, self.log.offsets, self.rule)

    @cached_property
    def knowledge(self) -> Knowledge:
        """For each event, the events of all users that its live counts may include.

        Under leave-one-out, only training events are counted, as in published papers.
        """
        if self.true_knowledge:
            return self.true_knowledge
        if self.kind != "leave-one-out":
            return Knowledge.of(self.log, self.sight)
        is_training = np.arange(len(self.log)) < self.bounds("train")[1][self.log.user]
        return Knowledge.of(self.log, self.sight, is_training)

    def bounds(self, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """Return two arrays: each user's first index in the part, and the index after the last."""
        edges = (self.log.offsets[:-1], self.train_end, self.valid_end, self.test_end)
        index = PARTS.index(part)
        ends = self.closed_ends[index] if self.closed_ends else edges[index + 1]
        return edges[index], ends

    def events(self, part: Part) -> np.ndarray:
        """Return the indices of all the events in the part."""
        return ranges(*self.bounds(part))

    def size(self, part: Part) -> int:
        """Return the number of events in the part."""
        starts, ends = self.bounds(part)
        return int((ends - starts).sum())

    def in_training(self, values: np.ndarray) -> np.ndarray:
        """Return the entries of a per-event array that belong to training events."""
        starts, ends = self.bounds("train")
        # Each user has a run of training events, and then a run of other events.
        runs = np.stack([ends - starts, self.log.offsets[1:] - ends], axis=1).ravel()
        selected: np.ndarray = values[np.tile([True, False], self.log.users).repeat(runs)]
        return selected

    @cached_property
    def item_numbers(self) -> np.ndarray:
        """The model's number for each of the log's items: from 1, or 0 if unseen in training."""
        seen = np.zeros(int(self.log.item.max()) + 1, bool)
        seen[self.in_training(self.log.item)] = True
        numbers: np.ndarray = seen.cumsum() * seen
        return numbers

    @cached_property
    def items(self) -> int:
        """The number of distinct items in training."""
        return int(self.item_numbers.max())

    def item(self, events: np.ndarray) -> np.ndarray:
        """Return these events' item numbers, from 1. An item that is unseen in training gets 0."""
        numbers: np.ndarray = self.item_numbers[self.log.item[events]]
        return numbers

    @cached_property
    def category_numbers(self) -> np.ndarray:
        """The model's number for each of the log's categories, or 0 for a rare or unseen one.

        Numbers start at 1, with the category that is most frequent in training.
        """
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
        """How many category numbers there are, counting 0 for unknown. It is 0 if none is known."""
        known = int(self.category_numbers.max())
        return known + 1 if known else 0

    def category(self, events: np.ndarray) -> np.ndarray:
        """Return these events' category numbers, from 1. An unknown category gets 0."""
        if self.log.category is None:
            return np.zeros(events.shape, np.int64)
        numbers: np.ndarray = self.category_numbers[self.log.category[events]]
        return numbers

    @cached_property
    def scalings(self) -> list[Scaling]:
        """The scaling of each feature column, fitted on the training events."""
        if self.log.features is None:
            return []
        return fit_scalings(self.log.feature_columns, self.in_training(self.log.features))

    def features(self, events: np.ndarray) -> np.ndarray:
        """Return these events' scaled features, as float32 of shape `[..., inputs]`."""
        if self.log.features is None:
            return np.zeros((*events.shape, 0), np.float32)
        return scaled(self.scalings, self.log.features[events])

    @cached_property
    def span(self) -> tuple[int, int]:
        """The Unix time of the first training event, and the seconds from it to the last one.

        If all training events have the same time, the length is one day.
        """
        if self.true_span:
            return self.true_span
        starts, ends = self.bounds("train")
        trained = ends > starts
        first = int(self.log.time[starts[trained]].min())
        last = int(self.log.time[ends[trained] - 1].max())
        if last == first:
            return first, DAY
        return first, last - first

    @cached_property
    def label_rates(self) -> np.ndarray:
        """Each label's rate of positives in training, smoothed so that it is never 0 or 1."""
        positives = self.in_training(self.log.labels).sum(0)
        given = self.in_training(self.log.is_labelled).sum(0)
        return np.asarray((positives + 0.5) / (given + 1))

    @cached_property
    def training_events(self) -> TrainingEvents:
        """The training events alone, with the model's item numbers.

        A label that is decided only after the end of training counts as missing.
        """
        starts, ends = self.bounds("train")
        labels, labelled = self.in_training(self.log.labels), self.in_training(self.log.is_labelled)
        if self.log.label_window and not self.closed_ends:
            _, decided_ends = self.awaiting_labels().bounds("train")
            is_decided = self.events("train") < decided_ends.repeat(ends - starts)
            labels, labelled = labels * is_decided[:, None], labelled & is_decided[:, None]
        return TrainingEvents(
            user=np.arange(self.log.users, dtype=np.int32).repeat(ends - starts),
            item=self.item_numbers.astype(np.int32)[self.in_training(self.log.item)],
            time=self.in_training(self.log.time),
            labels=labels,
            labelled=labelled,
        )


def _ends_before(log: EventLog, time: int) -> np.ndarray:
    """Return, for each user, the index after the user's last event before `time`."""
    starts = log.offsets[:-1]
    ends: np.ndarray = starts + np.add.reduceat(log.time < time, starts, dtype=np.int32)
    return ends
