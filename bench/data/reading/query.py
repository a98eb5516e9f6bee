"""The option `--query`, which reshapes a table with DuckDB's SQL into one event per row."""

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
    """Return the result of one SQL `SELECT` over the table, which the query calls `events`."""
    import duckdb

    chunks = Rows(table, wanted=table.names, uncoded=table.names, problems=problems).chunks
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
    result = _with_zones_of(events.schema, result)
    return frame_table(result.to_pandas(types_mapper=pd.ArrowDtype))


def _with_zones_of(source: pa.Schema, result: pa.Table) -> pa.Table:
    """Give the zoned timestamp columns of a query's result the time zones of its source.

    DuckDB keeps an instant but forgets its zone, which the local time of day needs. A column takes
    the zone of the source column with the same name, or else the source's first zone.
    """
    zones = {field.name: _zone(field) for field in source if _zone(field)}
    if not zones:
        return result
    first_zone = next(iter(zones.values()))
    for index, field in enumerate(result.schema):
        if _zone(field):
            zoned = pa.timestamp(field.type.unit, zones.get(field.name, first_zone))
            result = result.set_column(index, field.name, result[index].cast(zoned))
    return result


def _zone(field: pa.Field) -> str | None:
    return getattr(field.type, "tz", None)


def _one_type(chunks: list[pa.Array]) -> pa.ChunkedArray:
    """Join the chunks of a column into an array of a single type.

    Chunks of different types become text. Text becomes integers if that changes no value.
    """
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
        integers = text.cast(pa.int64())
        if integers.cast(pa.string()).equals(text):
            return integers
    return text
