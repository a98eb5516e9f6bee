"""The part of a module's syntax tree that some of its names depend on."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
PROSE_ATTRIBUTES = ("paper", "formula")

EVERYTHING = "*"


@dataclass(frozen=True)
class Import:
    module: str
    """With leading dots if it is relative."""
    name: str
    """What is taken from it, or `EVERYTHING`."""


@dataclass(frozen=True)
class Reach:
    statements: list[ast.stmt]

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return [node for statement in self.statements for node in ast.walk(statement)]

    def canonical(self) -> object:
        """Plain data. Unlike `ast.dump`, it leaves out the empty fields that new Pythons add."""
        return _canonical(self.statements)

    def imports(self) -> Iterator[Import]:
        for node in self.nodes:
            if isinstance(node, ast.Import):
                yield from (Import(alias.name, EVERYTHING) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
                yield from (Import(module, alias.name) for alias in node.names)
        for argument in self.first_arguments("import_module", "__import__"):
            if isinstance(argument, ast.Constant) and isinstance(argument.value, str):
                yield Import(argument.value, EVERYTHING)

    def first_arguments(self, *functions: str) -> Iterator[ast.expr]:
        """Of each call to one of these functions, under any name that an import gave it."""
        aliases = (node for node in self.nodes if isinstance(node, ast.alias))
        names = {*functions, *(alias.asname for alias in aliases if alias.name in functions)}
        for node in self.nodes:
            if isinstance(node, ast.Call) and _last_name(node.func) in names:
                yield from [*node.args, *(keyword.value for keyword in node.keywords)][:1]

    def strings(self) -> set[str]:
        constants = (node.value for node in self.nodes if isinstance(node, ast.Constant))
        return {value for value in constants if isinstance(value, str)}


def reach(text: str, names: Iterable[str]) -> Reach:
    """Every top-level statement, but for the definitions that neither `names` nor those need."""
    return _reach(text, frozenset(names))


@lru_cache(maxsize=1024)
def _reach(text: str, names: frozenset[str]) -> Reach:
    statements = _without_prose(text)
    needed = set(names)
    if EVERYTHING in needed:
        return Reach(statements)
    kept: set[ast.stmt] = set()
    while more := [each for each in statements if each not in kept and _is_needed(each, needed)]:
        kept.update(more)
        needed.update(node.id for node in Reach(more).nodes if isinstance(node, ast.Name))
        if needed & {"globals", "eval", "exec", "vars"}:  # any name may then be looked up
            return Reach(statements)
    reached = (_used_part(each, needed) for each in statements if each in kept)
    return Reach([each for each in reached if each])


def _is_needed(statement: ast.stmt, needed: set[str]) -> bool:
    if not isinstance(statement, _DEFINITIONS):
        return True
    # A decorator may file the definition where needed code finds it, unless it is one of ours.
    decorators = [_last_name(each) for each in statement.decorator_list]
    is_filed = any(not name.startswith("register_") for name in decorators)
    return statement.name in needed or is_filed


def _used_part(statement: ast.stmt, needed: set[str]) -> ast.stmt | None:
    """An import of the API without the names that only other definitions use."""
    if not (isinstance(statement, ast.ImportFrom) and statement.module in ("bench", "typing")):
        return statement
    used = [each for each in statement.names if (each.asname or each.name) in needed | {"*"}]
    return ast.ImportFrom(statement.module, used, statement.level) if used else None


def _last_name(node: ast.expr) -> str:
    if isinstance(node, ast.Call):
        return _last_name(node.func)
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


class _RemoveProse(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_Pass(self, node: ast.Pass) -> None:
        return None

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.body = [each for each in node.body if not _is_prose_attribute(each)]
        return self.generic_visit(node)


def _is_prose_attribute(statement: ast.stmt) -> bool:
    return (
        isinstance(statement, ast.Assign)
        and _last_name(statement.targets[0]) in PROSE_ATTRIBUTES
        and isinstance(statement.value, ast.Constant)
    )


@lru_cache(maxsize=256)
def _without_prose(text: str) -> list[ast.stmt]:
    tree = ast.parse(text)
    _RemoveProse().visit(tree)
    return tree.body


def _canonical(node: object) -> object:
    if isinstance(node, list):
        return [_canonical(each) for each in node]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {
        name: _canonical(value) for name, value in ast.iter_fields(node) if value or value == 0
    }
    return [type(node).__name__, repr(node.value) if isinstance(node, ast.Constant) else fields]
