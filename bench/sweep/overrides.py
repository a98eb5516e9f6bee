"""The keys and values of `--set`, checked and sorted by what they change."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Annotated, Any, get_type_hints
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, FiniteFloat, NonNegativeInt

from bench.data.options import ReadOptions
from bench.data.split import parse_cuts
from bench.errors import InputError, unknown, validated
from bench.plugins.encodings import ENCODINGS, option_types
from bench.records.setup import NonNegative, Settings

_SETTING_TYPES = get_type_hints(Settings, include_extras=True)
_READING_TYPES = get_type_hints(ReadOptions) | {
    "min_events": NonNegativeInt,
    "label_window": Annotated[NonNegative, Field(lt=1e10)],
}
del _READING_TYPES["columns"], _READING_TYPES["query"]  # these are --columns and --query


@dataclass(frozen=True)
class Overrides:
    """The checked values of `--set`, sorted by what they change."""

    settings: dict[str, Any] = field(default_factory=dict)
    """The values for fields of `Settings`."""
    reading: dict[str, Any] = field(default_factory=dict)
    """The values for fields of `ReadOptions`."""
    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The values for encodings' options, by the encoding's name and then the option's name."""

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> "Overrides":
        """Convert each value of `--set` to its key's type, and sort the keys by what they change.

        Raise `InputError` for an unknown key or an invalid value.
        """
        parsed = cls()
        for key, given in values.items():
            text = _as_text(given)
            if "." in key:
                encoding, _, option = key.rpartition(".")
                value = validated(_option_type(encoding, option), text, key)
                parsed.options.setdefault(encoding, {})[option] = value
            elif key in _SETTING_TYPES:
                parsed.settings[key] = validated(_SETTING_TYPES[key], text, key)
            elif key in _READING_TYPES:
                parsed.reading[key] = validated(_READING_TYPES[key], text, key)
            else:
                raise unknown("setting", key, [*_SETTING_TYPES, *_READING_TYPES])
        if "cuts" in parsed.settings:
            parse_cuts(parsed.settings["cuts"])
        if zone := parsed.reading.get("timezone"):
            _check_zone(zone)
        return parsed


def _check_zone(zone: str) -> None:
    """Raise `InputError`, with a suggestion, unless `zone` is the IANA name of a time zone."""
    try:
        ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        near = get_close_matches(zone, available_timezones(), n=1, cutoff=0.5)
        example = near[0] if near else "Europe/Paris"
        message = f"Unknown timezone {zone!r}. Use an IANA name, such as {example}."
        raise InputError(message) from None


def _option_type(encoding: str, option: str) -> Any:
    """Return the type that `--set` accepts for an encoding's option.

    Raise `InputError` if the encoding has no such option.
    """
    types = option_types(ENCODINGS.get(encoding))
    if option not in types:
        raise unknown(f"option of {encoding}", option, types)
    return {bool: bool, int: int, float: FiniteFloat}.get(types[option], str)


def _as_text(value: object) -> str:
    """Return a value as it would be typed after `--set`, with commas between a list's elements."""
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip()
