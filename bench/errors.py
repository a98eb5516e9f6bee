"""The errors that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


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
