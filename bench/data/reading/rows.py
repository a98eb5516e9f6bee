"""The rows of a table in memory, with the means to point at a bad one."""

from bisect import bisect_right
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bench.data.reading.table import InputTable, NoEvents, Problems, RowBlock, as_text
from bench.data.shards import within
from bench.errors import InputError, describe

_WORTH_THREADS = 10_000


@dataclass(frozen=True)
class Coded:
    """A column as its distinct texts, sorted, and each row's number among them."""

    codes: np.ndarray
    texts: pa.Array

    @classmethod
    def of(cls, parts: "list[Coded]") -> "Coded":
        """From parts whose texts may repeat, in any order. The rows' order changes no number."""
        merged = pc.dictionary_encode(pa.concat_arrays([part.texts for part in parts]))
        order = np.asarray(pc.sort_indices(merged.dictionary))
        ranks = order.argsort().astype(np.int32)[np.asarray(merged.indices)]
        of_parts = np.split(ranks, np.cumsum([len(part.texts) for part in parts])[:-1])
        codes = [part.where(rank) for part, rank in zip(parts, of_parts, strict=True)]
        return cls(np.concatenate(codes), merged.dictionary.take(order))

    def where(self, of_texts: Any) -> np.ndarray:
        """Each row's entry of an array that has one per text."""
        return np.asarray(np.asarray(of_texts)[self.codes])

    def matches(self, pattern: str) -> np.ndarray:
        return np.asarray(pc.match_substring_regex(self.texts, pattern))

    def text(self, row: int) -> str:
        return str(self.texts[int(self.codes[row])].as_py())


class Rows:
    """The wanted columns, or paths like `actor.id`. Those that are `uncoded` stay as `chunks`."""

    def __init__(
        self,
        table: InputTable,
        wanted: list[str],
        uncoded: list[str],
        problems: Problems,
        compact: Callable[[pa.Array], pa.Array] = lambda chunk: chunk,
    ) -> None:
        self.problems, self._starts, self._blocks = problems, [0], list[RowBlock]()
        paths = {name: [name] if name in table.names else name.split(".") for name in wanted}
        parts: dict[str, list[Any]] = {name: [] for name in wanted}

        def keep(block: RowBlock, name: str) -> None:
            root, *keys = paths[name]
            try:
                chunk = pc.struct_field(block.columns[root], keys) if keys else block.columns[root]
                parts[name].append(compact(chunk) if name in uncoded else _coded(chunk))
            except pa.ArrowException as error:
                fault = f"{name!r} is not text or numbers in each row ({describe(error)})"
                raise InputError(f"{problems.source}: {fault}. Check --columns.") from error

        # Arrow lets go of the interpreter's lock, so columns can be coded side by side.
        with ThreadPoolExecutor(2) as threads:
            for block in table.blocks(list({path[0] for path in paths.values()})):
                if len(block.lines):
                    self._blocks.append(replace(block, columns={}))
                    self._starts.append(self._starts[-1] + len(block.lines))
                    within("rows", self._starts[-1], problems.source)
                    apply: Any = threads.map if self._starts[-1] > _WORTH_THREADS else map
                    list(apply(partial(keep, block), wanted))
            if not self._blocks:
                reason = problems.notes()[-1] if problems.dropped else "Export it again."
                raise NoEvents(f"{problems.source} has no events, only a header. {reason}")
            self.chunks: dict[str, list[pa.Array]] = {name: parts.pop(name) for name in uncoded}
            self.coded: dict[str, Coded] = dict(
                zip(parts, apply(Coded.of, parts.values()), strict=True)
            )
        self.keep = np.ones(self._starts[-1], bool)
        for name, chunks in self.chunks.items():
            zones = {bool(c.type.tz): at for at, c in enumerate(chunks) if hasattr(c.type, "tz")}
            if len(zones) > 1:
                none, some = (self.place(self._starts[zones[has]], name) for has in (False, True))
                raise InputError(f"{some} has a zone, but {none} has none. Give them one layout.")

    def place(self, row: int, column: str) -> str:
        at = bisect_right(self._starts, row) - 1
        block = self._blocks[at]
        return f"{block.place} {block.lines[row - self._starts[at]]}, column {column!r}"

    def reject(
        self, bad: np.ndarray, column: str, value: Callable[[int], str], reason: str, fix: str = ""
    ) -> None:
        """Stop at, or drop, the rows marked `bad`. `value` gives a row's text."""
        bad = bad & self.keep
        if bad.any():
            row, counts = int(bad.argmax()), (int(bad.sum()), int(self.keep.sum()))
            self.problems.reject(self.place(row, column), value(row), reason, fix, *counts)
            self.keep &= ~bad


def _coded(chunk: pa.Array) -> Coded:
    is_plain = pa.types.is_primitive(chunk.type) or chunk.type == pa.string()
    coded = pc.dictionary_encode(chunk if is_plain else as_text(chunk), null_encoding="encode")
    return Coded(np.asarray(coded.indices), as_text(coded.dictionary))
