"""The default MLflow store: SQLite in the output folder."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from bench.storage import atomic, cache_folder, sqlite_uri
from bench.terminal import say


def artifacts_uri(out: Path) -> str:
    return (out.resolve() / "artifacts").as_uri()


def ensure_database(out: Path) -> Path:
    """The folder's database, whole and pointing at this folder's artifacts."""
    path = out / "mlflow.db"
    if not path.exists():
        _copy(_template(), path)
    try:
        _follow_folder(path, out)
    except sqlite3.OperationalError:  # locked, or a full disk: the file itself may be sound
        raise
    except sqlite3.DatabaseError:
        path.replace(path.with_suffix(".db.damaged"))
        say(f"{path} was damaged. It is set aside, and built again from the records.")
        return ensure_database(out)
    return path


def _template() -> Path:
    """An empty store. Creating one takes many seconds and cannot be resumed, so it is done once."""
    path = cache_folder() / "mlflow" / f"empty-{version('mlflow')}.db"
    if not path.exists():
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        with tempfile.TemporaryDirectory() as folder:
            store = SqlAlchemyStore(sqlite_uri(Path(folder, "empty.db")), Path(folder).as_uri())
            store.engine.dispose()
            _copy(Path(folder, "empty.db"), path)
    return path


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as original, atomic(target) as copy:
        shutil.copyfileobj(original, copy)


def _follow_folder(path: Path, out: Path) -> None:
    """MLflow stores absolute artifact locations, and has no call to change them after a move."""
    here = artifacts_uri(out)
    with closing(sqlite3.connect(path, timeout=30)) as database, database:
        query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location != ?"
        for (old,) in database.execute(query, (here,)).fetchall():
            if old.endswith(("/artifacts", "/0")):  # ours, or the default experiment's
                for table, column in (
                    ("experiments", "artifact_location"),
                    ("runs", "artifact_uri"),
                ):
                    database.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column}, 1, length(:old)) = :old",
                        {"new": here, "old": old},
                    )
