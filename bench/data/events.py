"""The event log: arrays sorted by user and time, stored so that workers can memory-map them."""

import hashlib
import json
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bench.storage import atomic_folder

USER_BUCKETS = 200
"""Users are hashed into this many buckets, over which the noise of test users is estimated."""


@dataclass(frozen=True)
class EventLog:
    offsets: np.ndarray
    """User u owns events `offsets[u]:offsets[u + 1]`."""
    user_bucket: np.ndarray
    item: np.ndarray
    """Items are numbered in the order of their ids as text."""
    time: np.ndarray
    """int64 Unix seconds."""
    labels: np.ndarray
    """`[events, labels]` uint8."""
    category: np.ndarray | None = None
    """From 1; 0 where the event has none."""
    utc_offset: np.ndarray | None = None
    """Seconds to add for local time."""
    oracle: np.ndarray | None = None
    """The first label's true probability, in synthetic data."""
    label_names: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    """Counts taken while reading, and `notes` on all that was assumed, changed or dropped."""

    def __len__(self) -> int:
        return len(self.time)

    @property
    def users(self) -> int:
        return len(self.offsets) - 1

    def user_of(self, events: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.offsets, events, side="right") - 1

    def local_time(self, events: np.ndarray) -> np.ndarray:
        local: np.ndarray = self.time[events]
        return local if self.utc_offset is None else local + self.utc_offset[events]

    def _arrays(self) -> dict[str, np.ndarray]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that a model can see."""
        hashed = hashlib.sha256(json.dumps(self.label_names).encode())
        for name, array in self._arrays().items():
            hashed.update(name.encode())
            hashed.update(np.ascontiguousarray(array).reshape(-1).data)
        return hashed.hexdigest()[:16]

    def save(self, folder: Path) -> None:
        with atomic_folder(folder) as partial:
            for name, array in self._arrays().items():
                np.save(partial / f"{name}.npy", array)
            about = {
                "arrays": list(self._arrays()),
                "label_names": self.label_names,
                "facts": self.facts,
                "fingerprint": self.fingerprint,
            }
            (partial / "about.json").write_text(json.dumps(about))

    @classmethod
    def open(cls, folder: Path) -> "EventLog":
        about = json.loads((folder / "about.json").read_text())
        arrays: dict[str, Any] = {
            name: np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))
            for name in about["arrays"]
        }
        log = cls(**arrays, label_names=about["label_names"], facts=about["facts"])
        log.__dict__["fingerprint"] = about["fingerprint"]
        return log


def ranges(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Every `arange(start, end)`, joined."""
    counts = ends - starts
    joined: np.ndarray = np.repeat(ends - counts.cumsum(), counts) + np.arange(counts.sum())
    return joined


def sample_events(starts: np.ndarray, ends: np.ndarray, users: int, events: int) -> np.ndarray:
    """The events of a fixed random sample of users, within both limits; long histories are cut."""
    starts = np.maximum(starts, ends - events // 100)
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(ends > starts))[:users]
    chosen = np.sort(chosen[(ends - starts)[chosen].cumsum() <= events])
    return ranges(starts[chosen], ends[chosen])
