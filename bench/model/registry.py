"""Encodings by name, with their options and their source."""

import inspect
import re
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from bench.errors import InputError, unknown
from bench.model.encoding import Encoding, Option
from bench.model.tokens import Dims
from bench.plugins import Registry, source_of
from bench.storage import digest

ENCODINGS: Registry[type[Encoding]] = Registry("encoding", "encodings")

_ASKED_FOR = r"""(?:create_encoding|encoding_class)\(\s*["']([\w-]+)"""

EncodingClass = TypeVar("EncodingClass", bound=type[Encoding])


def register_encoding(name: str) -> Callable[[EncodingClass], EncodingClass]:
    """Class decorator that offers an encoding under `name`."""
    if not isinstance(name, str):
        raise InputError('register_encoding needs a name: write @register_encoding("my-name").')

    def register(cls: EncodingClass) -> EncodingClass:
        if not (isinstance(cls, type) and issubclass(cls, Encoding)):
            raise InputError(f"The encoding {name!r} must be a subclass of bench.Encoding.")
        ENCODINGS.add(name, cls, cls.__module__)
        source_of(cls.__module__)  # the text that ran, even if the file is edited later
        return cls

    return register


def encoding_class(name: str) -> type[Encoding]:
    """The class registered as `name`, for instance to derive a variant from."""
    return ENCODINGS.get(name)


def create_encoding(name: str, dims: Dims, **options: Option) -> Encoding:
    """Build the encoding registered as `name`."""
    cls = ENCODINGS.get(name)
    for option in options:
        if option not in default_options(cls):
            raise unknown(f"option of {name}", option, default_options(cls))
    return cls(dims, **options)


def default_options(cls: type[Encoding]) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in _keywords(cls).items()}


def option_types(cls: type[Encoding]) -> dict[str, Any]:
    """Each option's type: from its annotation, or else from its default."""
    types: dict[str, Any] = {}
    for name, parameter in _keywords(cls).items():
        words = re.findall(r"\w+", str(parameter.annotation))
        stated = (kind for kind in (bool, float, int, str) if kind.__name__ in words)
        types[name] = next(stated, type(parameter.default))
    return types


def _keywords(cls: type[Encoding]) -> dict[str, inspect.Parameter]:
    """An encoding's keyword arguments, with those that `**options` hands to its parents."""
    keywords: dict[str, inspect.Parameter] = {}
    for ancestor in cls.__mro__:
        if "__init__" not in vars(ancestor):
            continue
        parameters = list(inspect.signature(vars(ancestor)["__init__"]).parameters.values())[2:]
        for parameter in parameters:
            if parameter.default is not parameter.empty:
                keywords.setdefault(parameter.name, parameter)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            break
    return keywords


def lineage(cls: type[Encoding]) -> list[type]:
    """The class last, after its parents and the encodings that their files ask for by name."""
    found: dict[type, None] = {}

    def visit(encoding: type, entered: frozenset[type]) -> None:
        for each in (each for each in reversed(encoding.__mro__) if each not in Encoding.__mro__):
            names = set(re.findall(_ASKED_FOR, source_of(each.__module__) or ""))
            for other in map(ENCODINGS.get, sorted(names.intersection(ENCODINGS.names()))):
                if other.__module__ not in (each.__module__, "__main__") and other not in entered:
                    visit(other, entered | {other})
            found[each] = None

    visit(cls, frozenset({cls}))
    return list(found)


def source_digest(cls: type[Encoding]) -> str:
    """A hash of the files that define an encoding and its parents, helper functions included."""
    return digest(
        [
            (each.__name__, source_of(each.__module__) or _code_of(each, set()))
            for each in lineage(cls)
        ]
    )


def is_portable(cls: type[Encoding]) -> bool:
    """Whether another process can rebuild the class. A script's or a notebook's is not."""
    return all(
        each.__module__ != "__main__"
        and source_of(each.__module__) is not None
        and getattr(sys.modules[each.__module__], each.__name__, None) is each
        for each in lineage(cls)
    )


def summary(cls: type[Encoding]) -> str:
    """The first line of the class's own docstring."""
    return (cls.__doc__ or "").strip().partition("\n")[0]


def _code_of(value: object, seen: set[int]) -> object:
    """What stands in for the source of a class that was typed into an interpreter: its code, and
    the helpers and values that the code names."""
    if isinstance(value, Option | torch.Tensor | None):
        return repr(value)
    if id(value) in seen:
        return ""
    if isinstance(value, dict):
        return [(str(key), _code_of(each, seen)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return [_code_of(each, seen) for each in value]
    if inspect.iscode(value):
        return [value.co_code.hex(), value.co_names, _code_of(value.co_consts, seen)]
    value = getattr(value, "fget", None) or getattr(value, "__func__", value)
    if not (inspect.isfunction(value) or inspect.isclass(value)) or source_of(value.__module__):
        return type(value).__name__
    seen.add(id(value))
    if inspect.isclass(value):
        return _code_of({k: v for k, v in vars(value).items() if k != "__firstlineno__"}, seen)
    assert inspect.isfunction(value)
    named = inspect.getclosurevars(value)
    parts = value.__code__, value.__defaults__, value.__kwdefaults__
    return _code_of([*parts, dict(sorted({**named.globals, **named.nonlocals}.items()))], seen)
