"""`--query`: DuckDB's SQL over a table's blocks, for a shape that is not one event per row."""

from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bench.data.reading.formats import frame_table
from bench.data.reading.rows import Rows
from bench.data.reading.table import InputTable, Problems, as_text
from bench.errors import InputError

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def queried(table: InputTable, query: str, problems: Problems) -> InputTable:
    import duckdb

    chunks = Rows(table, table.names, table.names, problems).chunks
    events = pa.table({name: _one_type(chunks.pop(name)) for name in table.names})
    try:
        with duckdb.connect(config=dict(_OFFLINE)) as database:
            statements = database.extract_statements(query)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise InputError("--query takes one SELECT, as in 'SELECT * FROM events WHERE …'.")
            database.execute("SET TimeZone = 'UTC'")
            database.register("events", events)
            result = pa.table(database.sql(query))
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        reason = " ".join(str(error).partition("\nLINE")[0].split())[:400]
        raise InputError(f"--query failed ({reason}). The input is the table `events`.") from error
    if not len(result):
        raise InputError("--query gives no rows. Check its conditions.")
    # DuckDB keeps a moment and forgets its zone, which local phases need.
    zones = {field.name: zone for field in events.schema if (zone := _zone(field))}
    for index, field in enumerate(result.schema):
        if zones and _zone(field):
            zoned = pa.timestamp(field.type.unit, zones.get(field.name, next(iter(zones.values()))))
            result = result.set_column(index, field.name, result[index].cast(zoned))
    return frame_table(result.to_pandas(types_mapper=pd.ArrowDtype))


def _zone(field: pa.Field) -> str | None:
    return getattr(field.type, "tz", None)


def _one_type(chunks: list[pa.Array]) -> pa.ChunkedArray:
    """Types that differ become text, and text becomes whole numbers where no value changes."""
    if any(pa.types.is_nested(chunk.type) for chunk in chunks):
        with suppress(pa.ArrowException):
            tables = [pa.table([chunk], ["nested"]) for chunk in chunks]
            return pa.concat_tables(tables, promote_options="permissive")["nested"]
    kind = chunks[0].type
    is_kept = pa.types.is_primitive(kind) or pa.types.is_decimal128(kind)
    if is_kept and all(chunk.type == kind for chunk in chunks):
        return pa.chunked_array(chunks)
    text = pa.chunked_array(list(map(as_text, chunks)))
    text = pc.if_else(pc.equal(text, ""), None, text)
    with suppress(pa.ArrowInvalid):
        if (whole := text.cast(pa.int64())).cast(pa.string()).equals(text):
            return whole
    return text
