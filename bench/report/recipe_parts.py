"""Which plug-in texts repeat which rows.

Rows that two versions of one file have made cannot run in one process, so their table's recipe
comes in parts.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from bench.analysis.rows import Asked
from bench.plugins.modules import Module
from bench.plugins.syntax import EVERYTHING, reach


@dataclass
class Part:
    number: int
    modules: dict[str, Module]
    methods: list[str] = field(default_factory=list)

    def admits(self, module: Module) -> bool:
        own = self.modules.get(module.name)
        return own is None or _syntax(own) == _syntax(module)


def parts_of(asked: list[Asked], methods: Collection[str]) -> list[Part]:
    """Each row goes with the texts of the latest request for it."""
    parts: list[Part] = []
    placed = set()
    for listing, request in reversed(asked):
        for method in (*listing.rows, *listing.searches):
            if method in placed or method not in methods:
                continue
            placed.add(method)
            needed = [
                each for each in request.plugins if each.name in listing.modules.get(method, ())
            ]
            part = next((each for each in parts if all(map(each.admits, needed))), None)
            if not part:
                part = Part(len(parts) + 1, {module.name: module for module in request.plugins})
                parts.append(part)
            part.methods.append(method)
            for module in needed:
                part.modules.setdefault(module.name, module)
    return parts


def _syntax(module: Module) -> object:
    return reach(module.text, [EVERYTHING]).canonical()
