"""The event log: arrays sorted by user and time, stored so that workers can memory-map them."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bench.clock import MICRO
from bench.data.features import Feature
from bench.storage import cached_folder

USER_BUCKETS = 200
"""Users are hashed into this many buckets, over which the noise of test users is estimated."""
_VOCABULARY = "vocabulary.json"
_CONTENT = ("item", "labels", "labelled", "category", "oracle", "features")
_CLOCK = ("time", "microsecond", "utc_offset")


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
    """`[events, labels]` uint8, with 0 for one that is missing."""
    labelled: np.ndarray | None = None
    """Whether each of `labels` is given, where some are not."""
    category: np.ndarray | None = None
    """From 1; 0 where the event has none."""
    utc_offset: np.ndarray | None = None
    """Seconds to add for local time."""
    oracle: np.ndarray | None = None
    """The first label's true probability, in synthetic data."""
    microsecond: np.ndarray | None = None
    """To add to `time`, where the log has fractions of a second."""
    features: np.ndarray | None = None
    """`[events, columns]` float32, not yet scaled."""
    label_times: np.ndarray | None = None
    """In microseconds: how long after its event a label is decided, and when the log ends."""
    label_names: list[str] = field(default_factory=list)
    feature_columns: list[Feature] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    """Counts taken while reading, and `notes` on all that was assumed, changed or dropped."""

    def __len__(self) -> int:
        return len(self.time)

    @property
    def users(self) -> int:
        return len(self.offsets) - 1

    @property
    def user(self) -> np.ndarray:
        """Each event's."""
        return np.arange(self.users, dtype=np.int32).repeat(np.diff(self.offsets))

    def user_of(self, events: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.offsets, events, side="right") - 1

    @property
    def is_labelled(self) -> np.ndarray:
        return np.broadcast_to(True, self.labels.shape) if self.labelled is None else self.labelled

    def labels_at(self, events: np.ndarray) -> np.ndarray:
        """`[..., labels]` float32, with NaN for one that is missing."""
        labels: np.ndarray = self.labels[events].astype(np.float32)
        return labels if self.labelled is None else np.where(self.labelled[events], labels, np.nan)

    def local_time(self, events: np.ndarray) -> np.ndarray:
        local: np.ndarray = self.time[events]
        return local if self.utc_offset is None else local + self.utc_offset[events]

    def fraction(self, events: np.ndarray) -> np.ndarray:
        """Of a second, as float32."""
        if self.microsecond is None:
            return np.zeros(events.shape, np.float32)
        return np.asarray(self.microsecond[events] / MICRO, np.float32)

    @property
    def micros(self) -> np.ndarray:
        """Each event's time in microseconds."""
        return np.asarray(self.time * MICRO + (0 if self.microsecond is None else self.microsecond))

    @property
    def in_file_order(self) -> bool:
        """Whether it was read with `ties=file`."""
        return bool(self.facts.get("in_file_order"))

    @property
    def label_window(self) -> int:
        """Microseconds; 0 where a label is known at once."""
        return 0 if self.label_times is None else int(self.label_times[0])

    def with_times(self, micros: np.ndarray) -> "EventLog":
        """Return the same events at these times, cut to whole seconds if the log's own are."""
        fractions = None if self.microsecond is None else (micros % MICRO).astype(np.int32)
        return replace(self, time=micros // MICRO, microsecond=fractions)

    def rearranged(self, content_from: np.ndarray, time_from: np.ndarray) -> "EventLog":
        """Return a log in which each event has the content of one event, and another's time."""
        sources = dict.fromkeys(_CONTENT, content_from) | dict.fromkeys(_CLOCK, time_from)
        arrays = self._arrays()
        moved: Any = {name: arrays[name][rows] for name, rows in sources.items() if name in arrays}
        return replace(self, **moved)

    def _arrays(self) -> dict[str, np.ndarray]:
        values = {column.name: getattr(self, column.name) for column in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that a model can see."""
        hashed = hashlib.sha256(json.dumps(self.label_names).encode())
        hashed.update(b"ties=file" * self.in_file_order)
        for feature in self.feature_columns:
            hashed.update(f"{feature.kind} {feature.width}".encode())
        for name, array in self._arrays().items():
            hashed.update(name.encode())
            hashed.update(np.ascontiguousarray(array).reshape(-1).data)
        return hashed.hexdigest()[:16]

    def save(self, folder: Path, vocabulary: "Vocabulary") -> None:
        with cached_folder(folder) as partial:
            for name, array in self._arrays().items():
                np.save(partial / f"{name}.npy", array)
            about = {
                "arrays": list(self._arrays()),
                "label_names": self.label_names,
                "feature_columns": [asdict(feature) for feature in self.feature_columns],
                "facts": self.facts,
                "fingerprint": self.fingerprint,
            }
            (partial / "about.json").write_text(json.dumps(about))
            (partial / _VOCABULARY).write_text(json.dumps(vars(vocabulary)))

    @classmethod
    def open(cls, folder: Path) -> "EventLog":
        about = json.loads((folder / "about.json").read_text())
        files = {name: folder / f"{name}.npy" for name in about["arrays"]}
        arrays: Any = {name: np.asarray(np.load(file, "r")) for name, file in files.items()}
        features = [Feature(**feature) for feature in about["feature_columns"]]
        described = {key: about[key] for key in ("label_names", "facts")}
        log = cls(**arrays, **described, feature_columns=features)
        log.__dict__["fingerprint"] = about["fingerprint"]
        return log


@dataclass(frozen=True)
class Vocabulary:
    """What a log's numbers stand for. Only an export needs it, so it is opened apart."""

    items: list[str]
    categories: list[str]
    """The first is empty, and stands for none."""
    label_rules: dict[str, dict[str, Any]]
    """The fields of each label's `LabelRule`."""
    reading: dict[str, Any]
    """The `ReadOptions` that read more rows as these were read."""

    @classmethod
    def open(cls, folder: Path) -> "Vocabulary":
        return cls(**json.loads((folder / _VOCABULARY).read_text()))
