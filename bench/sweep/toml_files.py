"""Reading the TOML files that users write: configurations, recipes and studies."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bench.errors import InputError


def read_toml(path: Path) -> dict[str, Any]:
    """Return the contents of a TOML file. Raise `InputError` if it cannot be read or parsed."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as TOML ({error}). Correct it.") from error


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of a nested table with its dotted key, in the form that `--set` uses."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
