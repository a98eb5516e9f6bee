"""The keys of `--set`, checked and typed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Literal, get_args, get_origin, get_type_hints
from zoneinfo import ZoneInfo, available_timezones

from bench.data.cuts import parse_cuts
from bench.data.options import ReadOptions, parse_columns
from bench.errors import InputError, unknown
from bench.store.settings import Settings


@dataclass(frozen=True)
class Overrides:
    settings: dict[str, Any] = field(default_factory=dict)
    reading: dict[str, Any] = field(default_factory=dict)
    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Per encoding."""

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> "Overrides":
        parsed = cls()
        settings = get_type_hints(Settings)
        reading = get_type_hints(ReadOptions) | {"min_events": int}
        del reading["columns"], reading["query"]
        for key, value in values.items():
            if "." in key:
                encoding, _, option = key.rpartition(".")
                parsed.options.setdefault(encoding, {})[option] = _option(encoding, option, value)
            elif key in settings:
                parsed.settings[key] = _convert(key, value, settings[key])
            elif key in reading:
                parsed.reading[key] = _convert(key, value, reading[key])
            else:
                raise unknown("setting", key, [*settings, *reading])
        if parsed.reading.get("min_events", 0) < 0:
            raise InputError("min_events must be 0 or more.")
        if "cuts" in parsed.settings:
            parse_cuts(parsed.settings["cuts"])
        if zone := parsed.reading.get("timezone"):
            _check_zone(zone)
        if not 0 <= parsed.reading.get("label_window", 0) < 1e10:
            raise InputError("label_window must be a number of seconds, 0 or more.")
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


def _option(encoding: str, option: str, value: object) -> Any:
    from bench.model.registry import ENCODINGS, option_types

    types = option_types(ENCODINGS.get(encoding))
    if option not in types:
        raise unknown(f"option of {encoding}", option, types)
    return _convert(f"{encoding}.{option}", value, types[option])


def _convert(key: str, value: object, kind: Any) -> Any:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip()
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
