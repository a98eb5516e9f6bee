"""Settings, profiles, and the keys of `--set`."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, Literal, get_args, get_origin, get_type_hints
from zoneinfo import ZoneInfo, available_timezones

from bench.data.options import ReadOptions
from bench.data.placebo import Placebo
from bench.errors import InputError, unknown


@dataclass(frozen=True)
class Settings:
    """All that decides a run, beyond its data, task, encoding and seed.

    Run ids hash only departures from these defaults, so that a new setting leaves old ids as they
    are. A default therefore never changes; a profile may.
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
    split: Literal["time", "leave-one-out"] = "time"
    query_time: Literal["request", "last-event"] = "request"
    placebo: Placebo = "none"
    test_length: int = 0
    """The window at test, if it is to differ from `max_length`."""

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
        if self.d_model % self.heads or self.d_model < 2 * self.heads:
            raise InputError(
                f"d_model={self.d_model} does not divide into heads={self.heads} of width 2 or "
                "more. Choose a d_model that is a multiple of heads."
            )
        if not all(part.isdecimal() and int(part) for part in self.head_widths.split("x")):
            raise InputError(f"head_widths is {self.head_widths!r}; write it like 64 or 512x256.")


@dataclass(frozen=True)
class Profile:
    description: str
    datasets: tuple[str, ...]
    settings: Settings
    seeds: int
    trials: int


_STANDARD_DATA = ("ml-100k", "ml-1m", "amazon-2014-digital-music", "movietweetings-100k")
PROFILES = {
    "quick": Profile(
        "a first look in minutes: width 32, one seed, no tuning",
        ("ml-100k", "amazon-2014-musical-instruments"),
        Settings(),
        seeds=1,
        trials=0,
    ),
    "standard": Profile(
        "width 64, 20 tuning trials, then five seeds",
        _STANDARD_DATA,
        Settings(d_model=64, dropout=0.2, lr=0.003, epochs=100, patience=5),
        seeds=5,
        trials=20,
    ),
    "paper": Profile(
        "the paper's model, 20 tuning trials, then ten seeds",
        (*_STANDARD_DATA, "kuairand-pure"),
        Settings(
            d_model=128,
            heads=4,
            feed_forward=4,
            head_widths="512x256",
            dropout=0.2,
            residual_scale=0.1,
            attention_scale=0.025,
            lr=0.001,
            schedule="cosine",
            batch_size=256,
            epochs=100,
            patience=10,
        ),
        seeds=10,
        trials=20,
    ),
}

CORE_ENCODINGS = (
    *("rope", "siren-rope", "sinusoidal", "learned", "t5-bias"),
    *("time2vec", "hstu-bias", "to-rope", "clock-rope", "spectral-rope"),
)


def profile_named(name: str) -> Profile:
    if name not in PROFILES:
        raise unknown("profile", name, PROFILES)
    return PROFILES[name]


@dataclass(frozen=True)
class Overrides:
    """What `--set` asked for, checked and typed."""

    settings: dict[str, Any] = field(default_factory=dict)
    reading: dict[str, Any] = field(default_factory=dict)
    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Per encoding."""

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> "Overrides":
        parsed = cls()
        settings, reading = get_type_hints(Settings), get_type_hints(ReadOptions)
        del reading["columns"]
        for key, value in values.items():
            if "." in key:
                encoding, _, option = key.rpartition(".")
                parsed.options.setdefault(encoding, {})[option] = _option(encoding, option, value)
            elif key in settings:
                parsed.settings[key] = _convert(key, value, settings[key])
            elif key in reading:
                parsed.reading[key] = _convert(
                    key, value, int if key == "min_events" else reading[key]
                )
            else:
                raise unknown("setting", key, [*settings, *reading])
        if parsed.reading.get("min_events", 0) < 0:
            raise InputError("min_events must be 0 or more.")
        if zone := parsed.reading.get("timezone"):
            try:
                ZoneInfo(zone)
            except (KeyError, ValueError, OSError):
                raise _unknown_zone(zone) from None
        return parsed

    def setup_name(self, profile: str, tuned: bool = False) -> str:
        """The profile, then each departure from it: `quick+tuned+epochs=5`."""
        usual = vars(profile_named(profile).settings) | vars(ReadOptions())
        given = self.settings | self.reading
        changes = {key: value for key, value in given.items() if value != usual[key]}
        for encoding, options in self.options.items():
            changes |= {f"{encoding}.{option}": value for option, value in options.items()}
        shown = (f"{key}={str(changes[key]).removesuffix('.0')}" for key in sorted(changes))
        return "+".join([profile, *["tuned"] * tuned, *shown])

    def applied_to(self, settings: Settings) -> Settings:
        return replace(settings, **self.settings)


def split_setup_name(name: str) -> tuple[str, list[str]]:
    """The profile and the `--set` pairs that `Overrides.setup_name` joined."""
    profile, *pairs = re.split(r"\+(?=[^+=]+=)", name)
    return profile.removesuffix("+tuned"), pairs


def _unknown_zone(zone: str) -> InputError:
    near = get_close_matches(zone, available_timezones(), n=1, cutoff=0.5) or ["Europe/Paris"]
    return InputError(f"Unknown timezone {zone!r}. Use an IANA name, such as {near[0]}.")


def _option(encoding: str, option: str, value: object) -> Any:
    from bench.model.registry import ENCODINGS, option_types

    types = option_types(ENCODINGS.get(encoding))
    if option not in types:
        raise unknown(f"option of {encoding}", option, types)
    return _convert(f"{encoding}.{option}", value, types[option])


def _convert(key: str, value: object, kind: Any) -> Any:
    text = str(value).strip()
    if get_origin(kind) is Literal:
        choices = {str(choice): choice for choice in get_args(kind)}
        if text not in choices:
            raise unknown(f"value of {key}", text, choices)
        return choices[text]
    if kind is bool:
        if text.lower() not in ("true", "false", "1", "0"):
            raise InputError(f"{key} is {text!r}, but must be true or false.")
        return text.lower() in ("true", "1")
    if kind not in (int, float):
        return text
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise InputError(f"{key} is {text!r}, but must be a {'whole ' * (kind is int)}number.")
    return kind(number)
