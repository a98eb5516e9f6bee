"""A plug-in's identity: a hash of its files, without their comments, docstrings and layout.

These are the files of the plug-in's class and its parents, the local modules that they import, and
the files of the plug-ins that they ask for by name. A class from a notebook or a script can read
values that no file shows. So it gets a new identity each time, and its results are never reused.
"""

import ast
import importlib
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from typing import Any

from bench.plugins.loading import Module, in_import_order, local_module, module_named
from bench.plugins.registry import REGISTRIES, Registry
from bench.storage import digest

_LOOK_UPS = {
    "create_encoding": "encoding",
    "encoding_class": "encoding",
    "backbone_class": "backbone",
}
"""The public functions that ask for a plug-in by name, each with the kind that it asks for."""


@dataclass(frozen=True)
class Code:
    """The source code of a plug-in, and the hash that identifies it."""

    identity: str
    modules: tuple[Module, ...]
    """The plug-in's modules, in the order in which they were imported."""
    portable: bool
    """Whether another process can rebuild the plug-in from `modules`.

    This is False for a plug-in from a script or a notebook.
    """

    @property
    def files(self) -> set[str]:
        return {module.file for module in self.modules}

    @property
    def users_modules(self) -> list[Module]:
        """Return the modules that come from the user, and not with Clockwise."""
        return [module for module in self.modules if not module.is_built_in]


def code_of(registry: Registry[Any], name: str) -> Code:
    """Return the source files and the identity hash of the plug-in registered as `name`.

    A plug-in from a script or a notebook gets no files, and a new random identity at every call.
    """
    walk = _Walk()
    walk.add_plugin(registry, name)
    if not walk.portable:
        return Code(uuid.uuid4().hex[:16], modules=(), portable=False)
    ordered = in_import_order(walk.modules.values())
    modules = tuple(
        replace(module, registers=module.name in walk.registering) for module in ordered
    )
    hashes = sorted(syntax_of(module.text).digest for module in modules)
    return Code(digest(name, hashes), modules, portable=True)


@dataclass(frozen=True)
class Syntax:
    """The facts about one source file that a plug-in's identity depends on."""

    digest: str
    """A hash of the file's syntax tree, without docstrings."""
    imports: list[str]
    """The imported dotted names, which may be modules. Relative names start with dots."""
    look_ups: list[tuple[str, str | None]]
    """The kind and name of each plug-in that the file asks for. A computed name is None."""


@lru_cache(maxsize=256)
def syntax_of(text: str) -> Syntax:
    """Parse Python source, and return its hash, its imports and the plug-ins that it asks for."""
    tree = _WithoutDocstrings().visit(ast.parse(text))
    nodes = list(ast.walk(tree))
    true_names = {node.asname: node.name for node in nodes if isinstance(node, ast.alias)}
    imports = []
    look_ups = []
    for node in nodes:
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            prefix = "." * node.level
            if node.module:
                prefix += f"{node.module}."
            imports += [prefix + alias.name for alias in node.names]
        elif isinstance(node, ast.Call):
            called = getattr(node.func, "attr", getattr(node.func, "id", ""))
            function = true_names.get(called, called)
            literal = _first_literal(node)
            if function in _LOOK_UPS:
                look_ups.append((_LOOK_UPS[function], literal))
            elif function in ("import_module", "__import__") and literal:
                imports.append(literal)
    return Syntax(digest(_as_data(tree)), imports, look_ups)


def _first_literal(call: ast.Call) -> str | None:
    """Return a call's first positional argument if it is a string literal, and otherwise None."""
    first = call.args[0] if call.args else None
    if isinstance(first, ast.Constant) and isinstance(first.value, str):
        return first.value
    return None


class _WithoutDocstrings(ast.NodeTransformer):
    """A transformer that removes docstrings, and any other statement that is only a constant."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node


def _as_data(node: object) -> object:
    """Return a syntax tree as nested lists, dicts and strings, which can be hashed.

    Unlike `ast.dump`, this leaves out empty fields, which new versions of Python add.
    """
    if isinstance(node, list):
        return [_as_data(child) for child in node]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = ast.iter_fields(node)
    filled = {name: _as_data(value) for name, value in fields if value not in (None, [])}
    return [type(node).__name__, filled]


class _Walk:
    """A traversal that collects all the modules on which a plug-in depends."""

    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}
        self.registering: set[str] = set()
        self.portable = True
        self._plugins: set[tuple[str, str]] = set()

    def add_plugin(self, registry: Registry[Any], name: str) -> None:
        """Collect the module that registers a plug-in, and those of its class and its parents."""
        origin = registry.origin(name)
        if not origin.at_import:
            self.portable = False
        if (registry.kind, name) in self._plugins or not self.portable:
            return
        self._plugins.add((registry.kind, name))
        self.registering.add(origin.module)
        package = origin.module.partition(".")[0]
        self._add_module(module_named(origin.module), package)
        for ancestor in getattr(registry.get(name), "__mro__", ()):
            self._add_module(local_module(ancestor.__module__, package), package)

    def _add_module(self, module: Module | None, plugin_package: str) -> None:
        """Collect a module, the local modules that it imports, and the plug-ins it asks for."""
        if not module or module.name in self.modules:
            return
        self.modules[module.name] = module
        syntax = syntax_of(module.text)
        for name in _with_packages([module.name, *syntax.imports], module.package):
            if name == "__main__":
                self.portable = False
            parent = self.modules.get(name.rpartition(".")[0])
            if not parent or parent.is_package:
                self._add_module(local_module(name, plugin_package), plugin_package)
        self._add_looked_up(syntax)

    def _add_looked_up(self, syntax: Syntax) -> None:
        """Add the plug-ins that a file asks for. A computed name adds every plug-in of its kind."""
        for registry in REGISTRIES:
            asked_for = [name for kind, name in syntax.look_ups if kind == registry.kind]
            if not asked_for:
                continue
            for name in registry.names():
                if name in asked_for or None in asked_for:
                    self.add_plugin(registry, name)


def _with_packages(imports: list[str], importing_package: str) -> Iterator[str]:
    """Yield each import's absolute name after its parent packages: `a`, `a.b`, then `a.b.c`."""
    for name in imports:
        with suppress(ImportError):  # a relative import that would fail is one of several tries
            parts = importlib.util.resolve_name(name, importing_package).split(".")
            parts = list(takewhile(str.isidentifier, parts))  # without the * of a star import
            for count in range(1, len(parts) + 1):
                yield ".".join(parts[:count])
