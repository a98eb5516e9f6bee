"""Tables whose columns already have types: Parquet files and DataFrames."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from bench.data.reading.streams import open_bytes
from bench.data.reading.table import Block, Problems, Table
from bench.errors import InputError, describe


class ParquetTable(Table):
    row_word = "row"

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as raw:
            compressed = raw.read(4) != b"PAR1"
        with open_bytes(path) as stream:
            source = pa.BufferReader(stream.read()) if compressed else path
        try:
            self.file = pyarrow.parquet.ParquetFile(source)
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from error
        self.names = self.file.schema_arrow.names
        example = {field.name: _shape_of(field.type) for field in self.file.schema_arrow}
        if "day" in self.names and self.file.metadata.num_rows:  # of a month, or a whole date?
            example |= next(self.file.iter_batches(1, columns=["day"])).to_pylist()[0]
        self.example = example

    def blocks(self, wanted: list[int], problems: Problems) -> Iterator[Block]:
        names = [self.names[index] for index in wanted]
        done = 0
        try:
            for batch in self.file.iter_batches(1 << 20, columns=names):
                yield Block([batch[name] for name in names], range(done + 1, done + len(batch) + 1))
                done += len(batch)
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from error

    def _damaged(self, error: Exception) -> InputError:
        return InputError(f"{self.path} is not whole Parquet ({describe(error)}). Export it again.")


def _shape_of(kind: pa.DataType) -> object:
    """A value that is nested as that type's are."""
    if pa.types.is_struct(kind):
        return {field.name: _shape_of(field.type) for field in kind}
    is_list = pa.types.is_nested(kind) and hasattr(kind, "value_type")
    return [_shape_of(kind.value_type)] if is_list else ""


class ArrowTable(Table):
    row_word = "row"

    def __init__(self, table: pa.Table) -> None:
        if not len(table):
            raise InputError("--query gives no rows. Check its conditions.")
        self.table = table
        self.names = table.column_names
        self.example = {field.name: _shape_of(field.type) for field in table.schema}

    def blocks(self, wanted: list[int], problems: Problems) -> Iterator[Block]:
        columns = [self.table[index].combine_chunks() for index in wanted]
        yield Block(columns, range(1, len(self.table) + 1))


class FrameTable(Table):
    row_word = "row"

    def __init__(self, frame: pd.DataFrame) -> None:
        in_index = [name for name in frame.index.names if name and name not in frame.columns]
        self.frame = frame.reset_index(level=in_index) if in_index else frame
        self.names = [str(name) for name in self.frame.columns]
        first_row = next(self.frame.itertuples(index=False), ())
        self.example = dict(zip(self.names, first_row, strict=False))

    def blocks(self, wanted: list[int], problems: Problems) -> Iterator[Block]:
        columns = [_to_arrow(self.frame.iloc[:, index]) for index in wanted]
        yield Block(columns, range(1, len(self.frame) + 1))


def _to_arrow(column: "pd.Series[object]") -> pa.Array:  # type: ignore[type-var]
    try:
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed Python objects
        array = pa.array(column.astype(str).where(column.notna(), ""), from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
