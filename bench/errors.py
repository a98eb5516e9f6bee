"""The errors that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class InputError(ValueError):
    """The user's command or input is wrong. The message names the cause and the fix."""


class UnavailableError(InputError):
    """A named data set could not be obtained. The message says which file to put where."""


class NotApplicable(Exception):
    """An encoding cannot be used with this data or model shape.

    This does not count as a failure. Result tables show the message as the reason.
    """


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Return an `InputError` for an unknown name, which suggests the closest known names.

    `kind` says what the name should refer to, such as "encoding".
    """
    names = list(known)
    if near := get_close_matches(name.lower(), names, n=3, cutoff=0.6):
        advice = f"Did you mean {' or '.join(map(repr, near))}?"
    elif len(names) > 40:
        advice = "`python -m bench list` shows them all."
    else:
        advice = f"Choose from: {', '.join(names)}." if names else "There are none."
    return InputError(f"Unknown {kind} {name!r}. {advice}")


def describe(error: BaseException) -> str:
    """Return a one-line summary of an exception: its type and the start of its message."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__


def validated(kind: Any, value: object, name: str = "", where: str = "") -> Any:
    """Validate `value` with pydantic, and return it converted to the type `kind`.

    If the value does not fit, raise an `InputError` that names the first wrong field. In that
    message, `name` replaces the field's name, and `where` says where the value came from.
    """
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(kind).validate_python(value, extra="forbid")
    except ValidationError as error:
        fault = error.errors()[0]
        field = name
        if not field and fault["loc"]:
            field = str(fault["loc"][0])
        place = f" in {where}" if where else ""
        own_error = fault.get("ctx", {}).get("error")
        if isinstance(own_error, InputError):
            raise InputError(f"In {where}: {own_error}" if where else str(own_error)) from None
        if fault["type"] == "unexpected_keyword_argument":
            known = getattr(kind, "__dataclass_fields__", ())
            raise unknown(f"key{place}:", str(fault["loc"][-1]), known) from None
        if fault["type"] == "missing":
            raise InputError(f"{field} is missing{place}. Add it.") from None
        wanted = fault["msg"].replace("Input should", "must").partition(", unable")[0]
        raise InputError(f"{field}{place} is {fault['input']!r}, but {wanted}.") from None


class RunsFailed(RuntimeError):
    """Some runs failed. The runs that succeeded are saved, and `leaderboard` holds them."""

    def __init__(self, message: str, leaderboard: Any) -> None:
        super().__init__(message)
        self.leaderboard = leaderboard
