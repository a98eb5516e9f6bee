"""Many files of one layout as one table."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from bench.data.reading.table import Block, Problems, Table
from bench.data.shards import Shard
from bench.errors import InputError


class ShardedTable(Table):
    def __init__(self, shards: list[Shard], open_file: Callable[[Path], Table]) -> None:
        self.shards = shards
        self.open_file = open_file
        first = open_file(shards[0].path)
        self.names = _names(first, shards[0])
        self.example = first.example
        self.row_word = first.row_word

    def open_shard(self, shard: Shard) -> tuple[Table, list[str]]:
        table = self.open_file(shard.path)
        names = _names(table, shard)
        if sorted(names) != sorted(self.names):
            raise InputError(
                f"{shard.name} has the columns {names}, but {self.shards[0].name} has "
                f"{self.names}. Give them one layout, or choose the files with a quoted glob."
            )
        return table, names

    def blocks(self, wanted: list[int], problems: Problems) -> Iterator[Block]:
        problems.note(f"Files read as one log: {len(self.shards):,}.")
        for shard in self.shards:
            table, names = self.open_shard(shard)
            places = wanted if names == self.names else [names.index(self.names[i]) for i in wanted]
            own = sorted(place for place in places if place < len(table.names))
            problems.file = f"{shard.name}, "
            for block in table.blocks(own, problems):
                found = dict(zip(own, block.columns, strict=True))
                columns = [
                    found[place]
                    if place in found
                    else pa.repeat(shard.partitions[names[place]], len(block.lines))
                    for place in places
                ]
                yield replace(block, columns=columns, file=problems.file)
        problems.file = ""


def _names(table: Table, shard: Shard) -> list[str]:
    return [*table.names, *(key for key in shard.partitions if key not in table.names)]
