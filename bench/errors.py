"""The errors that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class InputError(ValueError):
    """Bad usage or input. The message names the cause and the fix."""


class UnavailableError(InputError):
    """A named data set could not be had. The message says which file to put where."""


class NotApplicable(Exception):
    """An encoding cannot serve this data or shape. Tables show the reason; it is no failure."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest known ones."""
    names = list(known)
    if near := get_close_matches(name.lower(), names, n=3, cutoff=0.6):
        advice = f"Did you mean {' or '.join(map(repr, near))}?"
    elif len(names) > 40:
        advice = "`python -m bench list` shows them all."
    else:
        advice = f"Choose from: {', '.join(names)}." if names else "There are none."
    return InputError(f"Unknown {kind} {name!r}. {advice}")


def describe(error: BaseException) -> str:
    """One line for somebody else's exception."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__


def validated(kind: Any, value: object, name: str = "", where: str = "") -> Any:
    """`value` as that type, by pydantic. Otherwise an `InputError` names the first wrong field."""
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(kind).validate_python(value, extra="forbid")
    except ValidationError as error:
        fault = error.errors()[0]
        field = name or str(fault["loc"][0] if fault["loc"] else "")
        place = f" in {where}" if where else ""
        if isinstance(own_error := fault.get("ctx", {}).get("error"), InputError):
            raise InputError(f"In {where}: {own_error}" if where else str(own_error)) from None
        if fault["type"] == "unexpected_keyword_argument":
            known = getattr(kind, "__dataclass_fields__", ())
            raise unknown(f"key{place}:", str(fault["loc"][-1]), known) from None
        if fault["type"] == "missing":
            raise InputError(f"{field} is missing{place}. Add it.") from None
        wanted = fault["msg"].replace("Input should", "must").partition(", unable")[0]
        raise InputError(f"{field}{place} is {fault['input']!r}, but {wanted}.") from None


class RunsFailed(RuntimeError):
    """Some runs failed. The others are saved, and `leaderboard` holds them."""

    def __init__(self, message: str, leaderboard: Any) -> None:
        super().__init__(message)
        self.leaderboard = leaderboard
