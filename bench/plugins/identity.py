"""A plug-in's identity: a hash of its files, less their comments, docstrings and layout.

Its files are those of its class and its parents, the local modules that they import, and those of
the plug-ins that they ask for by name. A class from a notebook or a script can read values that
no file shows, so it gets a new identity each time, and its results are never reused.
"""

import ast
import importlib
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate, takewhile
from typing import Any

from bench.plugins.loading import Module, in_import_order, local_module, module_named
from bench.plugins.registry import REGISTRIES, Registry
from bench.storage import digest

_LOOK_UPS = {
    "create_encoding": "encoding",
    "encoding_class": "encoding",
    "backbone_class": "backbone",
}
"""The public functions that ask for a plug-in by name, and its kind."""


@dataclass(frozen=True)
class Code:
    identity: str
    modules: tuple[Module, ...]
    """Its files, in the order in which they were imported."""
    portable: bool
    """Whether `modules` rebuild it in another process. A script's or a notebook's do not."""

    @property
    def files(self) -> set[str]:
        return {module.file for module in self.modules}

    @property
    def users_modules(self) -> list[Module]:
        return [module for module in self.modules if not module.is_built_in]


def code_of(registry: Registry[Any], name: str) -> Code:
    walk = _Walk()
    walk.add_plugin(registry, name)
    if not walk.portable:
        return Code(uuid.uuid4().hex[:16], modules=(), portable=False)
    ordered = in_import_order(walk.modules.values())
    modules = tuple(replace(m, registers=m.name in walk.registering) for m in ordered)
    hashes = sorted(syntax_of(module.text).digest for module in modules)
    return Code(digest(name, hashes), modules, portable=True)


@dataclass(frozen=True)
class Syntax:
    """What an identity needs to know of one file."""

    digest: str
    imports: list[str]
    """What may be modules, with leading dots where relative."""
    look_ups: list[tuple[str, str | None]]
    """The kind and name of each plug-in that it asks for; None for a name that it works out."""


@lru_cache(maxsize=256)
def syntax_of(text: str) -> Syntax:
    tree = _WithoutDocstrings().visit(ast.parse(text))
    nodes = list(ast.walk(tree))
    true_names = {node.asname: node.name for node in nodes if isinstance(node, ast.alias)}
    imports, look_ups = [], []
    for node in nodes:
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            dots, package = "." * node.level, [node.module] if node.module else []
            imports += [dots + ".".join([*package, alias.name]) for alias in node.names]
        elif isinstance(node, ast.Call):
            called = getattr(node.func, "attr", getattr(node.func, "id", ""))
            function, literal = true_names.get(called, called), _first_literal(node)
            if function in _LOOK_UPS:
                look_ups.append((_LOOK_UPS[function], literal))
            elif function in ("import_module", "__import__") and literal:
                imports.append(literal)
    return Syntax(digest(_as_data(tree)), imports, look_ups)


def _first_literal(call: ast.Call) -> str | None:
    first = next(iter(call.args), None)
    return first.value if isinstance(first, ast.Constant) and isinstance(first.value, str) else None


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node


def _as_data(node: object) -> object:
    """Unlike `ast.dump`, it leaves out the empty fields that new Pythons add."""
    if isinstance(node, list):
        return [_as_data(child) for child in node]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = ast.iter_fields(node)
    filled = {name: _as_data(value) for name, value in fields if value not in (None, [])}
    return [type(node).__name__, filled]


class _Walk:
    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}
        self.registering: set[str] = set()
        self.portable = True
        self._plugins: set[tuple[str, str]] = set()

    def add_plugin(self, registry: Registry[Any], name: str) -> None:
        origin = registry.origin(name)
        self.portable &= origin.at_import
        if (registry.kind, name) in self._plugins or not self.portable:
            return
        self._plugins.add((registry.kind, name))
        self.registering.add(origin.module)
        package = origin.module.partition(".")[0]
        self._add(module_named(origin.module), package)
        for ancestor in getattr(registry.get(name), "__mro__", ()):
            self._add(local_module(ancestor.__module__, package), package)

    def _add(self, module: Module | None, plugin_package: str) -> None:
        if not module or module.name in self.modules:
            return
        self.modules[module.name] = module
        syntax = syntax_of(module.text)
        for name in _with_packages([module.name, *syntax.imports], module.package):
            self.portable &= name != "__main__"
            parent = self.modules.get(name.rpartition(".")[0])
            if not parent or parent.is_package:
                self._add(local_module(name, plugin_package), plugin_package)
        for registry in REGISTRIES:
            asked_for = [name for kind, name in syntax.look_ups if kind == registry.kind]
            for name in registry.names() if asked_for else ():
                if name in asked_for or None in asked_for:
                    self.add_plugin(registry, name)


def _with_packages(imports: list[str], importing_package: str) -> Iterator[str]:
    """Absolute names, each after those of its packages."""
    for name in imports:
        with suppress(ImportError):  # a relative import that would fail is one of several tries
            parts = importlib.util.resolve_name(name, importing_package).split(".")
            yield from accumulate(takewhile(str.isidentifier, parts), "{}.{}".format)
