"""The keys of `--set`, checked and typed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Annotated, Any, get_type_hints
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, FiniteFloat, NonNegativeInt

from bench.data.cuts import parse_cuts
from bench.data.options import ReadOptions, parse_columns
from bench.errors import InputError, unknown, validated
from bench.records.settings import RETIRED, NonNegative, Settings, without_retired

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
        current, retired = without_retired({key: _text(value) for key, value in values.items()})
        for key, text in retired:
            raise InputError(
                f"{key}={text} is retired: it is now always {RETIRED[key]}. Leave it out."
            )
        for key, text in current.items():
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

    def read_options(self, columns: str, query: str) -> ReadOptions:
        return ReadOptions(parse_columns(columns), query=query, **self.reading)


def _check_zone(zone: str) -> None:
    try:
        ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        near = get_close_matches(zone, available_timezones(), n=1, cutoff=0.5) or ["Europe/Paris"]
        message = f"Unknown timezone {zone!r}. Use an IANA name, such as {near[0]}."
        raise InputError(message) from None


def _option_type(encoding: str, option: str) -> Any:
    from bench.plugins.encodings import ENCODINGS, option_types

    types = option_types(ENCODINGS.get(encoding))
    if option not in types:
        raise unknown(f"option of {encoding}", option, types)
    return {bool: bool, int: int, float: FiniteFloat}.get(types[option], str)


def _text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip()
