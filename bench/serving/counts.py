"""An exported model's live counts, which `observe` keeps up to date. They hold no user id."""

import json
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import safetensors.numpy

from bench.clock import MICRO
from bench.data.live import TIMESCALES, faded
from bench.data.prefixes import Groups


@dataclass(frozen=True, eq=False)
class Stream:
    """Events in the order of their times."""

    item: np.ndarray
    micros: np.ndarray
    labels: np.ndarray
    """`[events, labels]` int8, with −1 for one that is missing."""

    def __len__(self) -> int:
        return len(self.item)

    def __getitem__(self, rows: np.ndarray) -> "Stream":
        return Stream(self.item[rows], self.micros[rows], self.labels[rows])

    @classmethod
    def joined(cls, streams: "list[Stream]") -> "Stream":
        names = "item", "micros", "labels"
        return cls(*(np.concatenate([getattr(part, name) for part in streams]) for name in names))

    @cached_property
    def _by_item(self) -> tuple[Groups, np.ndarray]:
        groups = Groups(self.item)
        return groups, groups.totals(np.hstack([self.labels == 1, self.labels >= 0]))

    def sums(self, item: np.ndarray, cutoff: np.ndarray) -> np.ndarray:
        """`[items, 2 · labels]`: each one's positives by its cutoff, and then its given labels."""
        groups, totals = self._by_item
        return groups.prefixes(item, self.micros.searchsorted(cutoff, "right")).sum_from(totals)


@dataclass(eq=False)
class Counts:
    until: int
    """The time up to which they are complete, in microseconds."""
    new_items: list[str]
    """Those that training has not seen, which are numbered after its own."""
    new_categories: list[int]
    trends: np.ndarray
    """`[timescales, items]` as of a second before `until`. Without rows, rates are kept."""
    prior: np.ndarray
    """What `Stream.sums` is added to. Row 0 serves every item that has no row."""
    streams: list[Stream]
    """For trends, the last second. For rates, every event: a history needs those of its own day."""
    _at_the_end: set[Hashable] | None = field(default=None, init=False)
    """The events at `until`, if this process has counted them itself."""

    def are_new(self, micros: np.ndarray, keys: Iterator[Hashable]) -> np.ndarray:
        """`keys` tell apart the events that fall on `until` itself, which a stream may cut."""
        is_new = micros > self.until
        if self._at_the_end is not None:
            is_new[micros == self.until] = [key not in self._at_the_end for key in keys]
        return is_new

    def add(self, events: Stream, until: int, items: int, at_the_end: set[Hashable]) -> None:
        """The events are new, and `items` is how many the catalogue now has."""
        earlier = self._at_the_end if until == self.until else None
        self._at_the_end = at_the_end | (earlier or set())
        streams = [*self.streams, events[events.micros.argsort(kind="stable")]]
        if len(self.trends):
            self.streams = [recent := Stream.joined(streams)]
            self.trends = np.pad(self.trends, ((0, 0), (0, items - self.trends.shape[1])))
            self.trends = self.trends_at(until - MICRO)
            streams = [recent[recent.micros > until - MICRO]]
        # Streams of like sizes are joined, so that few are searched and few events sorted again.
        while len(streams) > 1 and len(streams[-2]) <= 2 * len(streams[-1]):
            streams[-2:] = [Stream.joined(streams[-2:])]
        self.streams, self.until = streams, until

    def trends_at(self, cutoff: int) -> np.ndarray:
        """`[timescales, items]`, for a cutoff that is at most a second before `until`."""
        counts = self.trends * faded(np.array([cutoff - (self.until - MICRO)]))
        for stream in self.streams:
            known = stream[stream.micros <= cutoff]
            for row, weights in zip(counts, faded(cutoff - known.micros), strict=True):
                row += np.bincount(known.item - 1, weights, len(row))
        return np.asarray(counts)

    def rates(self, item: np.ndarray, cutoff: np.ndarray) -> np.ndarray:
        """`[items, labels]`: each one's smoothed rates by its own cutoff."""
        prior = self.prior[item * (item < len(self.prior))]
        sums = prior + sum(stream.sums(item, cutoff) for stream in self.streams)
        positives, given = np.split(sums, 2, axis=1)
        return np.asarray(positives / given)

    @classmethod
    def none(cls, items: int, prior: np.ndarray, has_trends: bool, until: int = 0) -> "Counts":
        labels = 0 if has_trends else prior.shape[1] // 2
        empty = Stream(np.zeros(0, np.int32), np.zeros(0, np.int64), np.zeros((0, labels), np.int8))
        return cls(until, [], [], np.zeros((len(TIMESCALES) * has_trends, items)), prior, [empty])

    def to_bytes(self) -> bytes:
        about = json.dumps([self.until, self.new_items, self.new_categories]).encode()
        arrays = {"about": np.frombuffer(about, np.uint8), "trends": self.trends}
        arrays |= {"prior": self.prior, **vars(Stream.joined(self.streams))}
        return safetensors.numpy.save(arrays)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Counts":
        arrays = safetensors.numpy.load(content)
        until, new_items, new_categories = json.loads(arrays.pop("about").tobytes())
        trends, prior = arrays.pop("trends"), arrays.pop("prior")
        return cls(until, new_items, new_categories, trends, prior, [Stream(**arrays)])
