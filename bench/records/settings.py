"""The settings of a run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from bench.data.cuts import DEFAULT_CUTS
from bench.data.events import EventLog
from bench.data.placebo import Placebo
from bench.data.split import Split, SplitKind
from bench.defaults import PROFILES
from bench.errors import InputError

SEARCHED = ("lr", "dropout", "weight_decay")
"""What tuning varies for every encoding, unless `--set` has fixed it."""
RETIRED = {"placebo_span": "true", "tied_labels": "hidden"}
"""Settings that stored records, recipes and exports have, with the value that now always holds."""
_OF_THE_TASK = ("split", "query_time", "placebo", "metrics", "cuts", "origins", "horizon")

Pairs = tuple[tuple[str, Any], ...]
"""Sorted keys of `--set`, with their values."""
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def without_retired(settings: Mapping[str, Any]) -> tuple[dict[str, Any], Pairs]:
    """Today's settings, and the retired ones that had another value than now holds."""
    current = {key: value for key, value in settings.items() if key not in RETIRED}
    retired = (
        (key, settings[key]) for key, now in RETIRED.items() if settings.get(key, now) != now
    )
    return current, tuple(retired)


@dataclass(frozen=True)
class Settings:
    """All that decides a run, beyond its data, task, encoding and seed."""

    d_model: PositiveInt = 32
    heads: PositiveInt = 2
    layers: PositiveInt = 2
    max_length: PositiveInt = 50
    feed_forward: PositiveInt = 2
    """The feed-forward layer's width, in multiples of `d_model`."""
    head_widths: str = "64"
    """Hidden layers of the engagement head, like `512x256`."""
    dropout: Annotated[NonNegative, Field(le=0.99)] = 0.1
    residual_scale: Positive = 1.0
    attention_scale: NonNegative = 0.0
    """0 for the usual 1/√head."""
    lr: Positive = 0.006
    weight_decay: NonNegative = 0.0
    schedule: Literal["constant", "cosine"] = "constant"
    batch_size: PositiveInt = 64
    epochs: PositiveInt = 40
    patience: NonNegativeInt = 3
    """Epochs without a better validation result before training stops; 0 never stops early."""
    negatives: NonNegativeInt = 0
    """Sampled items per batch for next-item training; 0 for the full softmax."""
    precision: Literal["float32", "bfloat16"] = "float32"
    threads: PositiveInt = 1
    split: SplitKind = "time"
    query_time: Literal["request", "last-event"] = "request"
    placebo: Placebo = "none"
    test_length: NonNegativeInt = 0
    """The window at test, if it is to differ from `max_length`."""
    backbone: str = "strong"
    metrics: str = ""
    """More than the task's usual ones, with commas between."""
    cuts: str = DEFAULT_CUTS
    origins: PositiveInt = 5
    horizon: Positive = 0.01
    """The share of the events in each rolling origin's validation part, and in its test part."""

    def __post_init__(self) -> None:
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
