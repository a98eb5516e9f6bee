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
"""The number of buckets into which users are hashed, to estimate the noise from test users."""
_VOCABULARY_FILE = "vocabulary.json"
_CONTENT_FIELDS = ("item", "labels", "labelled", "category", "oracle", "features", "known_after")
_TIME_FIELDS = ("time", "microsecond", "utc_offset")


@dataclass(frozen=True)
class EventLog:
    """A log of events, as one array per field, with the events sorted by user and then by time."""

    offsets: np.ndarray
    """User u owns events `offsets[u]:offsets[u + 1]`."""
    user_bucket: np.ndarray
    """Each user's bucket, which is a hash of the user's id modulo `USER_BUCKETS`."""
    item: np.ndarray
    """Each event's item number. Items are numbered in the order of their ids as text."""
    time: np.ndarray
    """Each event's time in Unix seconds, as int64."""
    labels: np.ndarray
    """The 0/1 labels, as a uint8 array of shape `[events, labels]`. A missing label is 0."""
    labelled: np.ndarray | None = None
    """Whether each entry of `labels` is given. It is None if no label is missing."""
    category: np.ndarray | None = None
    """Each event's category number, from 1. An event without a category has 0."""
    utc_offset: np.ndarray | None = None
    """The seconds to add to each event's `time` to get its local time."""
    oracle: np.ndarray | None = None
    """The true probability of each event's first label. Only synthetic data has it."""
    microsecond: np.ndarray | None = None
    """The microseconds to add to each event's `time`. It is None if all times are whole seconds."""
    features: np.ndarray | None = None
    """The unscaled features, as a float32 array of shape `[events, columns]`."""
    label_times: np.ndarray | None = None
    """The label window and the time at which the log ends, both in microseconds.

    The label window is how long after its event a label is decided. The field is None if labels are
    known at once.
    """
    known_after: np.ndarray | None = None
    """The seconds from each event until the live counts may include it, or None for no wait."""
    label_names: list[str] = field(default_factory=list)
    feature_columns: list[Feature] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    """Counts taken while reading. The key `notes` lists what was assumed, changed or dropped."""

    def __len__(self) -> int:
        return len(self.time)

    @property
    def users(self) -> int:
        """The number of users."""
        return len(self.offsets) - 1

    @property
    def user(self) -> np.ndarray:
        """The user number of every event."""
        return np.arange(self.users, dtype=np.int32).repeat(np.diff(self.offsets))

    def user_of(self, events: np.ndarray) -> np.ndarray:
        """Return the user number of each of these event indices."""
        return np.searchsorted(self.offsets, events, side="right") - 1

    @property
    def is_labelled(self) -> np.ndarray:
        """A boolean `[events, labels]` array that is False where a label is missing."""
        return np.broadcast_to(True, self.labels.shape) if self.labelled is None else self.labelled

    def labels_at(self, events: np.ndarray) -> np.ndarray:
        """Return these events' labels as float32 `[..., labels]`, with NaN for a missing label."""
        labels: np.ndarray = self.labels[events].astype(np.float32)
        return labels if self.labelled is None else np.where(self.labelled[events], labels, np.nan)

    def local_time(self, events: np.ndarray) -> np.ndarray:
        """Return these events' times in seconds, plus their UTC offsets if the log has any."""
        local: np.ndarray = self.time[events]
        return local if self.utc_offset is None else local + self.utc_offset[events]

    def fraction(self, events: np.ndarray) -> np.ndarray:
        """Return the fraction of a second in each of these events' times, as float32."""
        if self.microsecond is None:
            return np.zeros(events.shape, np.float32)
        return np.asarray(self.microsecond[events] / MICRO, np.float32)

    @property
    def micros(self) -> np.ndarray:
        """Each event's time in microseconds."""
        return np.asarray(self.time * MICRO + (0 if self.microsecond is None else self.microsecond))

    @property
    def in_file_order(self) -> bool:
        """Whether events with equal times keep the file's order, as `ties=file` asks."""
        return bool(self.facts.get("in_file_order"))

    @property
    def label_window(self) -> int:
        """The microseconds from an event until its label is decided, or 0 if that is at once."""
        return 0 if self.label_times is None else int(self.label_times[0])

    def with_times(self, micros: np.ndarray) -> "EventLog":
        """Return a copy of the log whose events have these times, given in microseconds.

        If this log has only whole seconds, the new times are cut to whole seconds too.
        """
        fractions = None if self.microsecond is None else (micros % MICRO).astype(np.int32)
        return replace(self, time=micros // MICRO, microsecond=fractions)

    def rearranged(self, content_from: np.ndarray, time_from: np.ndarray) -> "EventLog":
        """Return a copy of the log in which the events' contents and times are reordered.

        Event i gets the item, labels and other content of event `content_from[i]`, and the time of
        event `time_from[i]`.
        """
        sources = dict.fromkeys(_CONTENT_FIELDS, content_from)
        sources |= dict.fromkeys(_TIME_FIELDS, time_from)
        arrays = self._arrays()
        moved: Any = {name: arrays[name][rows] for name, rows in sources.items() if name in arrays}
        return replace(self, **moved)

    def _arrays(self) -> dict[str, np.ndarray]:
        """Return the fields that hold arrays, by name."""
        values = {column.name: getattr(self, column.name) for column in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    @cached_property
    def fingerprint(self) -> str:
        """A 16-character hash of everything in the log that a model can see."""
        hashed = hashlib.sha256(json.dumps(self.label_names).encode())
        if self.in_file_order:
            hashed.update(b"ties=file")
        for feature in self.feature_columns:
            hashed.update(f"{feature.kind} {feature.width}".encode())
        for name, array in self._arrays().items():
            hashed.update(name.encode())
            hashed.update(np.ascontiguousarray(array).reshape(-1).data)
        return hashed.hexdigest()[:16]

    def save(self, folder: Path, vocabulary: "Vocabulary") -> None:
        """Write the log and its vocabulary to a cache folder, unless the folder has files."""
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
            (partial / _VOCABULARY_FILE).write_text(json.dumps(vars(vocabulary)))

    @staticmethod
    def files_in(folder: Path) -> list[Path]:
        """Return the files that `open` needs. They hold no user's or item's id."""
        return [path for path in folder.iterdir() if path.name != _VOCABULARY_FILE]

    @classmethod
    def open(cls, folder: Path) -> "EventLog":
        """Load the log that `save` wrote to the folder, with its arrays memory-mapped."""
        about = json.loads((folder / "about.json").read_text())
        files = {name: folder / f"{name}.npy" for name in about["arrays"]}
        arrays: Any = {name: np.asarray(np.load(file, "r")) for name, file in files.items()}
        features = [Feature(**feature) for feature in about["feature_columns"]]
        log = cls(
            **arrays,
            label_names=about["label_names"],
            feature_columns=features,
            facts=about["facts"],
        )
        # Fill the cached property, so that the arrays need not be hashed again.
        log.__dict__["fingerprint"] = about["fingerprint"]
        return log


@dataclass(frozen=True)
class Vocabulary:
    """The ids and names behind a log's numbers, and the options with which the log was read.

    Training needs none of them, so they are loaded separately from the log.
    """

    users: list[str]
    """The original id of each user number. Only the stored predictions show them."""
    items: list[str]
    """The original id of each item number."""
    categories: list[str]
    """The name of each category number. The first name is empty, and stands for no category."""
    label_rules: dict[str, dict[str, Any]]
    """The fields of each label's `LabelRule`."""
    reading: dict[str, Any]
    """The fields of the `ReadOptions` that read further rows in the same way as the log's."""

    @classmethod
    def open(cls, folder: Path) -> "Vocabulary":
        """Load the vocabulary that `EventLog.save` wrote to the folder."""
        return cls(**json.loads((folder / _VOCABULARY_FILE).read_text()))
