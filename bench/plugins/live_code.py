"""What a class or function is made of as it stands in memory, for one that has no file."""

import inspect
import sys
from types import ModuleType

from bench.plugins.modules import source_of
from bench.plugins.syntax import EVERYTHING, PROSE_ATTRIBUTES

_PROSE = ("__doc__", *PROSE_ATTRIBUTES)


class LiveCode:
    """`of` gives plain data: byte code, and the helpers and values that the code names.

    Record format 1 hashed what it gives `with_prose`, so that cannot change.
    """

    def __init__(self, own_module: str = "", with_prose: bool = False) -> None:
        """Code from `own_module` is described too, although that has a file."""
        self.own_module = own_module
        self.with_prose = with_prose
        self.from_files: list[tuple[str, str]] = []
        """The module and name of each thing met that has a file, and so was not described."""
        self._seen: set[int] = set()

    def of(self, value: object) -> object:
        tensor = getattr(sys.modules.get("torch"), "Tensor", str)
        if value is None or isinstance(value, bool | int | float | str | tensor):
            return repr(value)
        if id(value) in self._seen:
            return ""
        if isinstance(value, dict):
            return [(str(key), self.of(each)) for key, each in value.items()]
        if isinstance(value, list | tuple):
            return [self.of(each) for each in value]
        if inspect.iscode(value):
            return [value.co_code.hex(), value.co_names, self.of(value.co_consts)]
        return self._of_object(getattr(value, "fget", None) or getattr(value, "__func__", value))

    def _of_object(self, value: object) -> object:
        if isinstance(value, ModuleType):
            self.from_files.append((value.__name__, EVERYTHING))
        if not (inspect.isfunction(value) or inspect.isclass(value)):
            return type(value).__name__
        if value.__module__ != self.own_module and source_of(value.__module__):
            self.from_files.append((value.__module__, value.__qualname__.partition(".")[0]))
            return type(value).__name__
        self._seen.add(id(value))
        if inspect.isclass(value):
            ignored = ["__firstlineno__", *([] if self.with_prose else _PROSE)]
            return self.of({k: v for k, v in vars(value).items() if k not in ignored})
        assert inspect.isfunction(value)
        named = inspect.getclosurevars(value)
        values = dict(sorted({**named.globals, **named.nonlocals}.items()))
        code = value.__code__
        if value.__doc__ and not self.with_prose:
            code = code.replace(co_consts=(None, *code.co_consts[1:]))
        return self.of([code, value.__defaults__, value.__kwdefaults__, values])
