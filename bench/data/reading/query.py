"""`--query`: DuckDB's SQL, as the way out for any shape of file that is not one event per row."""

import glob
import shlex
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa

from bench.errors import InputError

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
# Dates stay text, so that they are read as in any other file; and decimals, which may be ids.
_READERS = {
    "parquet": "read_parquet($files, union_by_name = false)",
    "json": "read_json($files, sample_size = -1, dateformat = '%Y?', timestampformat = '%Y?')",
    "text": "read_csv($files, sample_size = -1, auto_type_candidates = ['BIGINT'], skip = 0)",
}


def queried(source: list[Path] | pd.DataFrame, form: str, query: str) -> pa.Table:
    import duckdb

    try:
        with duckdb.connect(config=dict(_OFFLINE)) as database:
            statements = database.extract_statements(query)
            if [each.type for each in statements] != [duckdb.StatementType.SELECT]:
                raise InputError("--query takes one SELECT, as in 'SELECT * FROM events WHERE …'.")
            database.execute("SET TimeZone = 'UTC'")
            if isinstance(source, pd.DataFrame):
                database.register("events", source)
            else:
                files = [glob.escape(str(path.resolve())) for path in source]
                database.execute("SET VARIABLE files = ?", [files])
                reader = _READERS[form].replace("$files", "getvariable('files')")
                database.execute(f"CREATE VIEW events AS FROM {reader}")
            return pa.table(database.sql(query))
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        reason = " ".join(str(error).partition("\nLINE")[0].split())[:400]
        raise InputError(f"--query failed ({reason}). The input is the table `events`.") from error


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def as_option(columns: str) -> str:
    return f"--query {shlex.quote(f'SELECT {columns} FROM events')}"


def flattening(example: Mapping[str, object], per_event: Collection[str]) -> str:
    """The option that gives a row per event and a column per field, or nothing if that is so.

    Of lists of plain values, only those in `per_event` are unpacked; others may be tags.
    """
    taken = {name for name, value in example.items() if not isinstance(value, dict)}

    def fields(path: str, name: str, value: object) -> Iterator[str]:
        if isinstance(value, dict):
            for key, inner in value.items():
                own = f"{name}_{key}" if key == "id" or key in taken else key
                taken.add(own)
                yield from fields(f"{path}.{quoted(key)}", own, inner)
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield f"unnest({path}, recursive := true)"
        elif isinstance(value, list) and name in per_event:
            yield f"unnest({path}) AS {quoted(name)}"
        else:
            yield path if path == quoted(name) else f"{path} AS {quoted(name)}"

    columns = [
        each for name, value in example.items() for each in fields(quoted(name), name, value)
    ]
    return as_option(", ".join(columns)) if columns != list(map(quoted, example)) else ""
