"""Loading a log by name, path or DataFrame. It is prepared once, and then read from the cache."""

import hashlib
import shutil
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bench.data.dataset import DATASETS, LAYOUTS, Dataset, Files
from bench.data.events import EventLog
from bench.data.fetch import PLAIN_EVENTS, fetch
from bench.data.options import ReadOptions, parse_columns
from bench.data.shards import shards_at
from bench.errors import InputError, UnavailableError, describe, unknown
from bench.plugins.deadline import SLOW, deadline
from bench.plugins.identity import code_of
from bench.storage import cache_folder, digest

if TYPE_CHECKING:
    import pandas as pd

    from bench.data.reading.events import RawEvents

PREPARATION_VERSION = 9
"""A part of every cache key. Increase it when the same file and options would give another log."""

_HASH_CONTENT_BELOW = 64 << 20
"""The size in bytes below which a single file is identified by a hash of its content."""


@dataclass(frozen=True)
class Data:
    """A prepared event log, together with its name and where it came from."""

    name: str
    log: EventLog
    folder: Path
    """The cache folder from which workers memory-map the log."""
    origin: str = ""
    """A hash of the source, which tells apart two sources that have the same name."""
    dataset: Dataset | None = None
    """The registered data set, or None for a user's own file or DataFrame."""

    @property
    def synthetic(self) -> bool:
        """Whether the log is a registered synthetic data set."""
        return self.dataset is not None and self.dataset.synthetic


def load(source: "str | Path | pd.DataFrame", options: ReadOptions, name: str = "") -> Data:
    """Return the prepared log for a data set's name, a path or a DataFrame, using the cache.

    `name` is what to call the log of a path or a DataFrame in results.
    """
    if not isinstance(source, str | Path):
        return _load_frame(source, options, name)
    if isinstance(source, str) and source in DATASETS.names():
        return _load_dataset(DATASETS.get(source), options)
    path, shards = _files_at(source)
    return _load_files(path, shards, options, name or path.resolve().name)


def rows_of(source: "str | Path | pd.DataFrame") -> "Path | pd.DataFrame":
    """Return the path or DataFrame that holds the raw rows of a source, without preparing them.

    A named data set is fetched first if necessary.
    """
    if not isinstance(source, str | Path):
        return source
    if isinstance(source, str) and source in DATASETS.names():
        dataset = DATASETS.get(source)
        return _rows_of_dataset(dataset, fetch(dataset) if dataset.events else {})
    path, _ = _files_at(source)
    return path


def _files_at(source: str | Path) -> tuple[Path, dict[str, Path]]:
    """Return the expanded path and its files by name, or raise `InputError` if it has none."""
    path = Path(source).expanduser()
    if source and (shards := shards_at(path)):
        return path, shards
    if source and path.exists():
        raise InputError(f"{source} holds no file with events. Check the path.")
    if "*" in str(source) or path.suffix or len(path.parts) > 1:
        raise InputError(f"There is no file {source}. Check the path.")
    raise unknown("data set or file", str(source), DATASETS.names())


def _load_files(path: Path, shards: dict[str, Path], options: ReadOptions, name: str) -> Data:
    """Return the prepared log of these files, from the cache if they have not changed."""
    are_many = len(shards) > 1
    key = [(part, _file_identity(file, are_many)) for part, file in shards.items()]
    folder = _prepare_by_key(key, lambda: _read(path, str(path), options), name, options)
    return Data(name, EventLog.open(folder), folder, _origin(str(path.resolve()), options))


def _origin(source: object, options: ReadOptions) -> str:
    """Return a hash of where a log comes from: its source, its chosen columns and any query."""
    if options.query:
        return digest(source, options.columns, options.query)
    return digest(source, options.columns)


def _load_frame(frame: "pd.DataFrame", options: ReadOptions, name: str) -> Data:
    """Return the prepared log of a DataFrame."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"A data set is a name, path or DataFrame, not {type(frame).__name__}.")
    raw = _read(frame, "The DataFrame", options)
    # Like a path, a name stands for a log that may grow. Without one, only the rows tell.
    if name:
        origin = _origin(name, options)
    else:
        codes = (raw.user.codes, raw.item.codes)
        checksums = [zlib.crc32(np.ascontiguousarray(column).data) for column in codes]
        origin = _origin(checksums, options)
        name = "dataframe"
    folder = _prepare_by_content(raw, name, options)
    return Data(name, EventLog.open(folder), folder, origin)


def _prepare_by_content(raw: "RawEvents", name: str, options: ReadOptions) -> Path:
    """Prepare the events, cache the log under a hash of its content, and return its folder.

    This is for a source whose changes can only be noticed by reading it.
    """
    from bench.data.prepare import prepare

    log, vocabulary = prepare(raw, name, options)
    names = vars(vocabulary), [vars(feature) for feature in log.feature_columns]
    key = digest(PREPARATION_VERSION, log.fingerprint, log.facts, names)
    folder = cache_folder() / "prepared" / key
    if not _check_or_remove(folder):
        log.save(folder, vocabulary)
    return folder


def _load_dataset(dataset: Dataset, options: ReadOptions) -> Data:
    """Return the prepared log of a registered data set, fetching its files if necessary."""
    files = fetch(dataset) if dataset.events else {}
    origin = _origin(dataset.name, options)
    options = _with_defaults(options, dataset, files)
    code = code_of(DATASETS, dataset.name)

    def read() -> "RawEvents":
        return _read_dataset(dataset, files, options, code.files)

    may_read_other_files = (dataset.make or dataset.categories) and not dataset.self_contained
    if not code.portable or may_read_other_files:
        folder = _prepare_by_content(read(), dataset.name, options)
    else:
        identities = {name: _file_identity(path) for name, path in files.items()}
        key = [code.identity, dataset.counts, identities]
        folder = _prepare_by_key(key, read, dataset.name, options)
    return Data(dataset.name, EventLog.open(folder), folder, origin, dataset)


def _with_defaults(options: ReadOptions, dataset: Dataset, files: Files) -> ReadOptions:
    """Return the options, with the data set's own settings and columns where the user gave none."""
    unset = ReadOptions()
    defaults: dict[str, Any] = {
        key: value
        for key, value in dataset.settings.items()
        if getattr(options, key) == getattr(unset, key)
    }
    given = dict(options.columns)
    usual = () if _has_stand_in(dataset, files) else parse_columns(dataset.columns)
    kept = [(role, column) for role, column in usual if role not in given]
    return replace(options, columns=(*kept, *options.columns), **defaults)


def _has_stand_in(dataset: Dataset, files: Files) -> bool:
    """Return whether a plain CSV file of events takes the place of the publisher's files."""
    return PLAIN_EVENTS in files and PLAIN_EVENTS not in dataset.events


def _rows_of_dataset(dataset: Dataset, files: Files) -> "Path | pd.DataFrame":
    """Return the file with the data set's rows, or the DataFrame that its `make` builds."""
    if _has_stand_in(dataset, files):
        return files[PLAIN_EVENTS]
    return dataset.make(files) if dataset.make else files[dataset.events[0]]


def _read(source: "Path | pd.DataFrame", name: str, options: ReadOptions) -> "RawEvents":
    from bench.data.reading.events import Choices, read_events

    return read_events(source, name, options, Choices())


def _read_dataset(
    dataset: Dataset, files: Files, options: ReadOptions, code_files: set[str]
) -> "RawEvents":
    """Read a registered data set's events, check their counts, and add the item categories.

    `code_files` are the source files of the data set's plug-in, which runs under a deadline.
    """
    import pyarrow as pa

    from bench.data.reading.rows import Coded

    try:
        with deadline(SLOW, code_files):
            rows = _rows_of_dataset(dataset, files)
            categories = dataset.categories(files) if dataset.categories else None
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{dataset.name} could not be built ({describe(error)}). "
            "Check its files and its plug-in."
        ) from error
    waits = None
    if dataset.known_after:
        rows, waits = _without_waits(dataset, rows, options)
    raw = _read(rows, str(rows) if isinstance(rows, Path) else dataset.name, options)
    if dataset.synthetic and not isinstance(rows, Path) and "oracle" in rows and not options.query:
        raw.oracle = rows["oracle"].to_numpy(np.float32)
    raw.known_after = waits
    if not options.query:
        _check_counts(dataset, files, raw)
    if categories and "category" not in dict(options.columns):
        of_items = [categories.get(item, "") for item in raw.item.texts.to_pylist()]
        raw.category = Coded.of([Coded(raw.item.codes, pa.array(of_items, pa.string()))])
    elif categories is not None and raw.category is None:
        raw.notes.append("This copy has no file of item categories.")
    return raw


def _without_waits(
    dataset: Dataset, rows: "Path | pd.DataFrame", options: ReadOptions
) -> "tuple[pd.DataFrame, np.ndarray]":
    """Return the rows without the data set's column `known_after`, and that column's seconds."""
    if isinstance(rows, Path):
        raise UnavailableError(
            f"{rows} does not say when each event of {dataset.name} became known. Replace it with "
            "the publisher's file, or run this copy by its path."
        )
    if options.query:
        raise InputError(
            f"--query would lose the time at which each event of {dataset.name} became known. "
            "Leave it out."
        )
    if dataset.known_after not in rows or not (rows[dataset.known_after] >= 0).all():
        raise InputError(
            f"{dataset.name} needs a column {dataset.known_after!r} with 0 or more seconds in "
            "every row. Check its plug-in."
        )
    seconds = np.ceil(rows[dataset.known_after].to_numpy(np.float64)).astype(np.int64)
    return rows.drop(columns=dataset.known_after), seconds


def _check_counts(dataset: Dataset, files: Files, raw: "RawEvents") -> None:
    """Raise `UnavailableError` unless the numbers of rows, users and items are as published."""
    path = files.get(PLAIN_EVENTS)
    if path is None and dataset.events:
        path = files[dataset.events[0]]
    found = (raw.rows, len(raw.user.texts), len(raw.item.texts))
    counts = zip(("rows", "users", "items"), found, dataset.counts, strict=True)
    for what, count, published in counts:
        if published is not None and count != published:
            raise UnavailableError(
                f"{path} has {count:,} {what}, but {dataset.name} has {published:,}. Replace it "
                "with the publisher's file, or run this copy by its path."
            )


def _prepare_by_key(
    key: object, read: "Callable[[], RawEvents]", name: str, options: ReadOptions
) -> Path:
    """Return the cache folder of the log that `key` identifies, and prepare the log if needed.

    `key` must change whenever the source does. `read` is called only if the cache cannot be used.
    """
    codes = [code_of(LAYOUTS, layout) for layout in LAYOUTS.names()]
    # No key would notice another file that a query joins, or a value that a notebook holds.
    if options.query or not all(code.portable for code in codes):
        return _prepare_by_content(read(), name, options)
    layouts = [code.identity for code in codes]
    key = digest(PREPARATION_VERSION, key, asdict(options), layouts)
    folder = cache_folder() / "prepared" / key
    if not _check_or_remove(folder):
        import pyarrow as pa

        from bench.data.prepare import prepare

        raw = read()
        pa.default_memory_pool().release_unused()
        log, vocabulary = prepare(raw, name, options)
        log.save(folder, vocabulary)
    return folder


def _check_or_remove(folder: Path) -> bool:
    """Return whether the folder holds a log that opens, and remove the folder if it is damaged."""
    if not folder.exists():
        return False
    try:
        EventLog.open(folder)
    except (OSError, ValueError, KeyError, EOFError):
        shutil.rmtree(folder, ignore_errors=True)
        return False
    return True


def _file_identity(path: Path, among_many: bool = False) -> object:
    """Return a value that changes whenever the file does, for use in a cache key.

    For a small single file, this is a hash of the content. A large file, or one among many, is not
    read. Its path and metadata are used, including the inode's change time, which no program can
    set back.
    """
    stat = path.stat()
    if among_many or stat.st_size >= _HASH_CONTENT_BELOW:
        return str(path.resolve()), stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
