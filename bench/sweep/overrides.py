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

_SETTINGS = get_type_hints(Settings, include_extras=True)
_READING = get_type_hints(ReadOptions) | {
    "min_events": NonNegativeInt,
    "label_window": Annotated[NonNegative, Field(lt=1e10)],
}


del _READING["columns"], _READING["query"]  # which have options of their own


@dataclass(frozen=True)
class Overrides:
    settings: dict[str, Any] = field(default_factory=dict)
    reading: dict[str, Any] = field(default_factory=dict)
    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Per encoding."""

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> "Overrides":
        parsed = cls()
        for key, given in values.items():
            text = _text(given)
            if "." in key:
                encoding, _, option = key.rpartition(".")
                value = validated(_option_type(encoding, option), text, key)
                parsed.options.setdefault(encoding, {})[option] = value
            elif key in _SETTINGS:
                parsed.settings[key] = validated(_SETTINGS[key], text, key)
            elif key in _READING:
                parsed.reading[key] = validated(_READING[key], text, key)
            else:
                raise unknown("setting", key, [*_SETTINGS, *_READING])
        if "cuts" in parsed.settings:
            parse_cuts(parsed.settings["cuts"])
        if zone := parsed.reading.get("timezone"):
            _check_zone(zone)
        return parsed


def _check_zone(zone: str) -> None:
    try:
        ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        near = get_close_matches(zone, available_timezones(), n=1, cutoff=0.5) or ["Europe/Paris"]
        message = f"Unknown timezone {zone!r}. Use an IANA name, such as {near[0]}."
        raise InputError(message) from None


def _option_type(encoding: str, option: str) -> Any:
    types = option_types(ENCODINGS.get(encoding))
    if option not in types:
        raise unknown(f"option of {encoding}", option, types)
    return {bool: bool, int: int, float: FiniteFloat}.get(types[option], str)


def _text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip()
