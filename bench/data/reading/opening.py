"""From a path or a DataFrame to a table. The format is told from the content, never the name."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pandas as pd

from bench.data.options import ReadOptions
from bench.data.reading.delimited import DelimitedTable
from bench.data.reading.json_records import JsonTable
from bench.data.reading.query import queried
from bench.data.reading.sharded import ShardedTable
from bench.data.reading.streams import first_bytes, open_text
from bench.data.reading.table import Table
from bench.data.reading.typed import ArrowTable, FrameTable, ParquetTable
from bench.data.shards import unpacked


@contextmanager
def open_table(source: Path | pd.DataFrame, options: ReadOptions) -> Iterator[Table]:
    query = options.query
    if isinstance(source, pd.DataFrame):
        yield ArrowTable(queried(source, "", query)) if query else FrameTable(source)
        return
    with unpacked(source) as shards:
        paths = [shard.path for shard in shards]
        if query:
            form = _format_of(paths[0])
            if form != "json" and len(shards) > 1:  # DuckDB would go by the first file's columns
                table = ShardedTable(shards, partial(_open_file, options=options))
                for shard in shards:
                    table.open_shard(shard)
            yield ArrowTable(queried(paths, form, query))
        elif len(shards) == 1 and not shards[0].partitions:
            yield _open_file(paths[0], options)
        else:
            yield ShardedTable(shards, partial(_open_file, options=options))


def _format_of(path: Path) -> str:
    if first_bytes(path).startswith(b"PAR1"):
        return "parquet"
    start = _start_of(path)
    is_json = start.startswith(("{", "[{", "[]")) or (
        '{"' in start and start.startswith(("//", "```"))
    )
    return "json" if is_json else "text"


def _start_of(path: Path) -> str:
    with open_text(path) as stream:
        return "".join(stream.read(4096).split())


def _open_file(path: Path, options: ReadOptions) -> Table:
    form = _format_of(path)
    if form == "json":
        return JsonTable(path, _start_of(path).startswith("["), options.columns)
    return ParquetTable(path) if form == "parquet" else DelimitedTable(path, options.columns)
