"""The hashes by which record format 1 knew code, so that its results are not trained again."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from typing import Any

from bench.defaults import SUITE_FOLDER
from bench.model.encoding import Encoding
from bench.model.registry import ENCODINGS
from bench.plugins.live_code import LiveCode
from bench.plugins.modules import source_of
from bench.storage import digest

_ASKED_FOR = r"""(?:create_encoding|encoding_class)\(\s*["']([\w-]+)"""


@cache
def _released() -> dict[str, Any]:
    return tomllib.loads((SUITE_FOLDER / "released.toml").read_text(encoding="utf-8"))


def released_codes() -> dict[str, str]:
    """For the identities of built-in plug-ins that compute what they did then, their hash then."""
    codes: dict[str, str] = _released()["unchanged"]
    return codes


def is_corrected(encoding: str, options: Mapping[str, object]) -> bool:
    """Whether these options gave a wrong result then."""
    wrong = _released()["corrected"].get(encoding, {})
    return any(options.get(name) == value for name, value in wrong.items())


def former_code(cls: type[Encoding]) -> str:
    """Of the whole files of an encoding and its parents."""
    parts = [
        (each.__name__, source_of(each.__module__) or LiveCode(with_prose=True).of(each))
        for each in _lineage(cls)
    ]
    return digest(parts)


def _lineage(cls: type[Encoding]) -> list[type]:
    """The class last, after its parents and the encodings that their files ask for by name."""
    found: dict[type, None] = {}

    def visit(encoding: type, entered: frozenset[type]) -> None:
        for ancestor in reversed(encoding.__mro__):
            if ancestor in Encoding.__mro__:
                continue
            names = set(re.findall(_ASKED_FOR, source_of(ancestor.__module__) or ""))
            for other in map(ENCODINGS.get, sorted(names.intersection(ENCODINGS.names()))):
                is_elsewhere = other.__module__ not in (ancestor.__module__, "__main__")
                if is_elsewhere and other not in entered:
                    visit(other, entered | {other})
            found[ancestor] = None

    visit(cls, frozenset({cls}))
    return list(found)
