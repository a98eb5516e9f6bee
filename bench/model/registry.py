"""Encodings by name, with their options and their source."""

import inspect
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from bench.errors import InputError, unknown
from bench.model.encoding import Encoding, Option
from bench.model.tokens import Dims
from bench.plugins import Registry, source_of
from bench.storage import digest

ENCODINGS: Registry[type[Encoding]] = Registry("encoding", "encodings")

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
    """The class and its parents outside the harness and PyTorch, parents first."""
    return [each for each in reversed(cls.__mro__) if each not in Encoding.__mro__]


def source_digest(cls: type[Encoding]) -> str:
    """A hash of the files that define an encoding and its parents, helper functions included."""
    return digest(
        [(each.__name__, source_of(each.__module__) or _code_of(each)) for each in lineage(cls)]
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


def _code_of(cls: type) -> list[str]:
    """What stands in for the source of a class that was typed into an interpreter."""
    parts = []
    for name, member in vars(cls).items():
        if inspect.isfunction(member):
            code = member.__code__
            constants = [value for value in code.co_consts if not inspect.iscode(value)]
            parts.append(repr((name, code.co_code, code.co_names, constants, member.__defaults__)))
            with suppress(OSError):
                parts.append(inspect.getsource(member))
        elif isinstance(member, Option):
            parts.append(repr((name, member)))
    return parts
