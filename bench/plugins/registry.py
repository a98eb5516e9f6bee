"""Registries of named plug-ins, from built-in folders, entry points, files or the program."""

import importlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from types import CodeType, FrameType
from typing import Any, Generic, TypeVar, cast

from bench.errors import InputError, unknown
from bench.plugins.loading import file_of, import_plugin, source_of

Entry = TypeVar("Entry")
Class = TypeVar("Class", bound=type)


@dataclass(frozen=True)
class Origin:
    """The place in the code where a plug-in's name was registered."""

    module: str
    at_import: bool
    """Whether importing the module registers the name, so that another process can do the same."""
    execution: CodeType
    """The top-level code that was running. A reload, or a cell that is run again, has new code."""
    line: tuple[str, int]
    """The file and the line number of the call that registered the name."""

    @classmethod
    def of_caller(cls) -> "Origin":
        """Return the origin of the registration that is in progress, read from the call stack."""
        frames = _calling_frames()
        caller = frames[0]
        top = next((outer for outer in frames if outer.f_code.co_name == "<module>"), frames[-1])
        imported = top.f_globals.get("__name__", "__main__")
        is_import = top.f_code.co_filename == file_of(imported) and top.f_code.co_name == "<module>"
        # `source_of` also keeps the text that ran, in case the file is edited later.
        at_import = is_import and imported != "__main__" and source_of(imported) is not None
        module = imported if at_import else caller.f_globals.get("__name__", "__main__")
        source_of(module)
        return cls(module, at_import, top.f_code, (caller.f_code.co_filename, caller.f_lineno))


def _calling_frames() -> list[FrameType]:
    """Return the frames of the call stack, innermost first, without those of Clockwise's functions.

    The top-level code of Clockwise's own modules is kept, since it registers built-in plug-ins.
    """
    frames = []
    frame = inspect.currentframe()
    while frame:
        is_harness = frame.f_globals.get("__name__", "").startswith("bench.")
        if frame.f_code.co_name == "<module>" or not is_harness:
            frames.append(frame)
        frame = frame.f_back
    return frames


class Registry(Generic[Entry]):
    """The plug-ins of one kind, by name.

    The built-in files and the entry points are imported at the first look-up.
    """

    def __init__(self, kind: str, group: str, built_in: Sequence[str]) -> None:
        """Create an empty registry for plug-ins of one `kind`, such as "encoding".

        `built_in` names the modules or packages that have the built-in plug-ins. Installed plug-ins
        are found through the entry-point group `clockwise.<group>`.
        """
        self.kind = kind
        self._group = group
        self._built_in = built_in
        self._entries: dict[str, Entry] = {}
        self._origins: dict[str, Origin] = {}
        self._discovered = False
        REGISTRIES.append(self)

    def add(self, name: str, entry: Entry) -> None:
        """Register `entry` under `name`. Raise `InputError` if the name is invalid or taken."""
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][\w-]*", name, re.ASCII):
            raise InputError(f"{name!r} cannot name {self.kind}s: use letters, digits, - and _.")
        origin = Origin.of_caller()
        if not origin.module.startswith("bench."):
            self.discover()  # built-ins claim their names first
        self._refuse_if_taken(name, origin)
        self._entries[name] = entry
        self._origins[name] = origin

    def class_decorator(self, name: str, base: type) -> Callable[[Any], Any]:
        """Return a decorator that registers a subclass of `base` under `name`."""
        kind = self.kind
        if not isinstance(name, str):
            raise InputError(f'register_{kind} needs a name: write @register_{kind}("my-name").')

        def register(cls: Any) -> Any:
            if not (isinstance(cls, type) and issubclass(cls, base)):
                raise InputError(f"The {kind} {name!r} must subclass bench.{base.__name__}.")
            self.add(name, cast(Entry, cls))
            return cls

        return register

    def _refuse_if_taken(self, name: str, new: Origin) -> None:
        """Raise `InputError` if another file, or another line, has already registered `name`.

        Running a file or a notebook cell again may replace an entry, and so may a loop in a script.
        """
        old = self._origins.get(name)
        if not old or (old.at_import and old.module not in sys.modules):  # it has been unloaded
            return
        if file_of(old.module) != file_of(new.module):
            raise InputError(
                f"The {self.kind} {name!r} is already registered by {file_of(old.module)}. "
                "Give yours another name."
            )
        if old.execution is new.execution and (old.line != new.line or new.at_import):
            raise InputError(
                f"The {self.kind} {name!r} is already registered by {old.line[0]}, line "
                f"{old.line[1]}, and again on line {new.line[1]}. Give each its own name."
            )

    def remove(self, name: str) -> None:
        self._entries.pop(name, None)
        self._origins.pop(name, None)

    def get(self, name: str) -> Entry:
        """Return the plug-in registered as `name`, or raise `InputError` if there is none."""
        if name not in self.names():
            raise unknown(self.kind, name, self.names())
        return self._entries[name]

    def origin(self, name: str) -> Origin:
        """Return where `name` was registered, or raise `InputError` if it is unknown."""
        self.get(name)
        return self._origins[name]

    def names(self) -> list[str]:
        """Return the names of all the plug-ins, sorted."""
        self.discover()
        return sorted(self._entries)

    def items(self) -> list[tuple[str, Entry]]:
        return [(name, self._entries[name]) for name in self.names()]

    def discover(self) -> None:
        """Import the built-in plug-ins and those of entry points, unless that has been done."""
        if self._discovered:
            return
        self._discovered = True
        for name in self._built_in:
            folders = getattr(importlib.import_module(name), "__path__", [])
            for module in pkgutil.iter_modules(folders):
                import_plugin(f"{name}.{module.name}", f"{self._group}/{module.name}.py")
        for point in entry_points(group=f"clockwise.{self._group}"):
            import_plugin(point.module, point.value)


REGISTRIES: list[Registry[Any]] = []


def summary(plugin: object) -> str:
    """Return the first line of a class's or a function's own docstring, or "" if it has none."""
    return (plugin.__doc__ or "").strip().partition("\n")[0]
