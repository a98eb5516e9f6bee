"""The settings of a run."""

from dataclasses import dataclass
from typing import Any, Literal

from bench.data.cuts import DEFAULT_CUTS
from bench.data.events import EventLog
from bench.data.placebo import Placebo
from bench.data.split import Split, SplitKind
from bench.defaults import PROFILES
from bench.errors import InputError

SEARCHED = ("lr", "dropout", "weight_decay")
"""What tuning varies for every encoding, unless `--set` has fixed it."""
_OF_THE_TASK = (
    "split",
    "query_time",
    "placebo",
    "placebo_span",
    "metrics",
    "tied_labels",
    "cuts",
    "origins",
    "horizon",
)


@dataclass(frozen=True)
class Settings:
    """All that decides a run, beyond its data, task, encoding and seed.

    Run ids hash only departures from these defaults, so that a new setting leaves old ids as they
    are. A default therefore never changes; a profile may, and the profiles do have another
    `backbone` and `tied_labels`.
    """

    d_model: int = 32
    heads: int = 2
    layers: int = 2
    max_length: int = 50
    feed_forward: int = 2
    """The feed-forward layer's width, in multiples of `d_model`."""
    head_widths: str = "64"
    """Hidden layers of the engagement head, like `512x256`."""
    dropout: float = 0.1
    residual_scale: float = 1.0
    attention_scale: float = 0.0
    """0 for the usual 1/√head."""
    lr: float = 0.006
    weight_decay: float = 0.0
    schedule: Literal["constant", "cosine"] = "constant"
    batch_size: int = 64
    epochs: int = 40
    patience: int = 3
    """Epochs without a better validation result before training stops; 0 never stops early."""
    negatives: int = 0
    """Sampled items per batch for next-item training; 0 for the full softmax."""
    precision: Literal["float32", "bfloat16"] = "float32"
    threads: int = 1
    split: SplitKind = "time"
    query_time: Literal["request", "last-event"] = "request"
    placebo: Placebo = "none"
    test_length: int = 0
    """The window at test, if it is to differ from `max_length`."""
    backbone: str = "plain"
    metrics: str = ""
    """More than the task's usual ones, with commas between."""
    placebo_span: Literal["true", "own"] = "true"
    """Whether fake times are scaled by the true times' training span, or by their own."""
    tied_labels: Literal["hidden", "visible"] = "visible"
    """Whether an event sees the labels of its user's others with the same timestamp."""
    cuts: str = DEFAULT_CUTS
    origins: int = 5
    horizon: float = 0.01
    """The share of the events in each rolling origin's validation part, and in its test part."""

    def __post_init__(self) -> None:
        may_be_zero = (
            "dropout",
            "attention_scale",
            "weight_decay",
            "patience",
            "negatives",
            "test_length",
        )
        for name, value in vars(self).items():
            if not isinstance(value, str) and (value < 0 or not (value or name in may_be_zero)):
                least = "0 or more" if name in may_be_zero else "above 0"
                raise InputError(f"{name} is {value}, but must be {least}.")
        if self.dropout > 0.99:
            raise InputError(f"dropout is {self.dropout}, but must be at most 0.99.")
        if 2 * self.origins * self.horizon >= 1:
            raise InputError(
                f"origins={self.origins} with horizon={self.horizon} leave nothing to train on. "
                "Each origin takes two horizons, so lower either."
            )
        if self.d_model % self.heads or self.d_model < 2 * self.heads:
            raise InputError(
                f"d_model={self.d_model} does not divide into heads={self.heads} of width 2 or "
                "more. Choose a d_model that is a multiple of heads."
            )
        if not all(part.isdecimal() and int(part) for part in self.head_widths.split("x")):
            raise InputError(f"head_widths is {self.head_widths!r}; write it like 64 or 512x256.")

    @classmethod
    def of_profile(cls, name: str) -> "Settings":
        """A profile that is unknown here, as in a folder from elsewhere, has the defaults."""
        return cls(**PROFILES[name].settings) if name in PROFILES else cls()

    def departures(self, other: "Settings") -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value != getattr(other, key)}

    def splits_of(self, log: EventLog) -> list[Split]:
        """One, or one for each rolling origin; always made on the true times."""
        if self.split == "rolling":
            return Split.rolling(log, self.origins, self.horizon)
        return [Split.of(log, self.split, self.cuts)]

    def without_the_model(self) -> "Settings":
        """Those that decide a rival's result."""
        return Settings(**{key: getattr(self, key) for key in _OF_THE_TASK})
