"""A plug-in's identity is what it computes: the syntax tree of the local code that it reaches.

That is its own definition, its parents, the helpers that they name, the local modules that they
import, and the plug-ins that they ask for by name. Comments and docstrings are no part of it.
"""

import ast
import importlib.util
import inspect
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from bench.plugins.live_code import LiveCode
from bench.plugins.modules import Module, in_import_order, is_harness, local_module, source_of
from bench.plugins.registry import REGISTRIES, Registry
from bench.plugins.syntax import EVERYTHING, Import, Reach, reach
from bench.storage import digest

_LOOK_UPS = {"encoding": ("create_encoding", "encoding_class"), "backbone": ("backbone_class",)}
"""For each kind, the public functions that ask for one by name."""


@dataclass(frozen=True)
class Code:
    identity: str
    modules: tuple[Module, ...]
    """The text of all that it reaches."""
    files: frozenset[str]
    """Where its frames say that they are from."""
    portable: bool
    """Whether `modules` rebuild it in another process. A script's or a notebook's do not."""


def code_of(registry: Registry[Any], name: str, options: Iterable[object] = ()) -> Code:
    """`options` are the values that it is given, any of which may name another plug-in."""
    walk = _Walk({value for value in options if isinstance(value, str)})
    walk.add_plugin(registry, name)
    trees = sorted(digest(each.canonical()) for each in walk.reached.values())
    modules = tuple(
        replace(module, registers=module.name in walk.registering)
        for module in in_import_order(walk.modules.values())
    )
    files = frozenset(walk.live_files | {module.file for module in modules})
    return Code(digest(name, trees, walk.live_code), modules, files, walk.portable)


class _Walk:
    def __init__(self, options: set[str]) -> None:
        self.options = options
        self.modules: dict[str, Module] = {}
        self.reached: dict[str, Reach] = {}
        self.live_code: list[object] = []
        self.live_files: set[str] = set()
        self.portable = True
        self.registering: set[str] = set()
        self._names: dict[str, set[str]] = defaultdict(set)
        self._plugins: set[tuple[str, str]] = set()

    def add_plugin(self, registry: Registry[Any], name: str) -> None:
        if (registry.kind, name) in self._plugins:
            return
        self._plugins.add((registry.kind, name))
        origin = registry.origin(name)
        package = origin.module.partition(".")[0]
        self._add(origin.module, "", package)
        self.portable &= origin.at_import
        self.registering.add(origin.module)
        for definition in _definitions(registry.get(name)):
            module = definition.__module__
            self._add(module, definition.__qualname__.partition(".")[0], package)
            is_made_at_run_time = module == origin.module and not origin.at_import
            if is_made_at_run_time or source_of(module) is None:
                self._add_live(definition, origin.module)
        if not origin.at_import:
            self.live_files.add(origin.line[0])

    def _add_live(self, definition: object, own_module: str) -> None:
        """Its closures and globals hold values that no text shows."""
        live = LiveCode(own_module)
        described = live.of(definition)
        self.live_code.append(described)
        for module, name in live.from_files:
            self._add(module, name, "")
        for registry in REGISTRIES:
            if any(function in str(described) for function in _LOOK_UPS.get(registry.kind, ())):
                for name in registry.names():
                    if repr(name) in str(described) or name in self.options:
                        self.add_plugin(registry, name)

    def _add(self, module_name: str, name: str, own_package: str) -> None:
        if name in self._names[module_name]:
            return
        self._names[module_name].add(name)
        module = local_module(module_name, own_package)
        if not module:
            return
        if parent := module_name.rpartition(".")[0]:
            self._add(parent, "", own_package)
        self.modules[module_name] = module
        reached = self.reached[module_name] = reach(module.text, self._names[module_name])
        for imported in reached.imports():
            self._follow(imported, module, own_package)
        for registry in REGISTRIES:
            for other in self._asked_for(reached, registry):
                self.add_plugin(registry, other)

    def _follow(self, imported: Import, importer: Module, own_package: str) -> None:
        package = importer.name if importer.is_package else importer.name.rpartition(".")[0]
        if imported.module.startswith(".") and not package:
            return  # it would fail, so it is one of several tries
        name = importlib.util.resolve_name(imported.module, package)
        self._add(name, imported.name, own_package)
        if name not in self.modules or self.modules[name].is_package:
            self._add(f"{name}.{imported.name}", EVERYTHING, own_package)

    def _asked_for(self, reached: Reach, registry: Registry[Any]) -> list[str]:
        """For a name that is no literal, every one that the code or the options could mean."""
        arguments = list(reached.first_arguments(*_LOOK_UPS.get(registry.kind, ())))
        if not arguments:
            return []
        known = set(registry.names())
        literals = {each.value for each in arguments if isinstance(each, ast.Constant)}
        if all(isinstance(each, ast.Constant) for each in arguments):
            return sorted(known & literals)
        own = {name for _, name in self._plugins}
        strings = self.options.union(*(each.strings() for each in self.reached.values()))
        return sorted((known & strings) - own or known)


def _definitions(entry: object) -> list[Any]:
    """The classes or functions that an entry consists of."""
    parts: list[Any]
    if inspect.isclass(entry):
        parts = [each for each in entry.__mro__ if each is not object]
    elif inspect.isfunction(entry):
        parts = [entry]
    else:
        parts = [getattr(value, "func", value) for value in vars(entry).values()]
    definitions = (each for each in parts if inspect.isclass(each) or inspect.isfunction(each))
    return [each for each in definitions if not is_harness(each.__module__)]
