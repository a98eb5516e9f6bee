"""A data set by name, path or DataFrame, prepared once and then served from the cache."""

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

PREPARATION_VERSION = 7
"""Goes up when the same file and options would give another log."""

_HASH_CONTENT_BELOW = 64 << 20


@dataclass(frozen=True)
class Data:
    name: str
    log: EventLog
    folder: Path
    """Where workers memory-map the log from."""
    origin: str = ""
    """Tells apart two sources that have one name."""
    dataset: Dataset | None = None

    @property
    def synthetic(self) -> bool:
        return self.dataset is not None and self.dataset.synthetic


def load(source: "str | Path | pd.DataFrame", options: ReadOptions, name: str = "") -> Data:
    if not isinstance(source, str | Path):
        return _load_frame(source, options, name)
    if isinstance(source, str) and source in DATASETS.names():
        return _load_named(DATASETS.get(source), options)
    path, shards = _files_at(source)
    return _load_files(path, shards, options, name or path.resolve().name)


def rows_of(source: "str | Path | pd.DataFrame") -> "Path | pd.DataFrame":
    """What `load` reads for a name, a path or a DataFrame."""
    if not isinstance(source, str | Path):
        return source
    if isinstance(source, str) and source in DATASETS.names():
        dataset = DATASETS.get(source)
        return _rows_named(dataset, fetch(dataset) if dataset.events else {})
    return _files_at(source)[0]


def _files_at(source: str | Path) -> tuple[Path, dict[str, Path]]:
    path = Path(source).expanduser()
    if source and (shards := shards_at(path)):
        return path, shards
    if source and path.exists():
        raise InputError(f"{source} holds no file with events. Check the path.")
    if "*" in str(source) or path.suffix or len(path.parts) > 1:
        raise InputError(f"There is no file {source}. Check the path.")
    raise unknown("data set or file", str(source), DATASETS.names())


def _load_files(path: Path, shards: dict[str, Path], options: ReadOptions, name: str) -> Data:
    are_many = len(shards) > 1
    key = [(part, _identity(file, are_many)) for part, file in shards.items()]
    folder = _cached(key, lambda: _read(path, str(path), options), name, options)
    return Data(name, EventLog.open(folder), folder, _origin(str(path.resolve()), options))


def _origin(source: object, options: ReadOptions) -> str:
    return digest(source, options.columns, *filter(None, [options.query]))


def _load_frame(frame: "pd.DataFrame", options: ReadOptions, name: str) -> Data:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"A data set is a name, path or DataFrame, not {type(frame).__name__}.")
    raw = _read(frame, "The DataFrame", options)
    # Like a path, a name stands for a log that may grow. Without one, only the rows tell.
    rows = [zlib.crc32(np.ascontiguousarray(ids.codes).data) for ids in (raw.user, raw.item)]
    origin = _origin(name or rows, options)
    name = name or "dataframe"
    folder = _prepared(raw, name, options)
    return Data(name, EventLog.open(folder), folder, origin)


def _prepared(raw: "RawEvents", name: str, options: ReadOptions) -> Path:
    """For events that no key short of themselves can stand for."""
    from bench.data.prepare import prepare

    log, vocabulary = prepare(raw, name, options)
    names = vars(vocabulary), [vars(feature) for feature in log.feature_columns]
    key = digest(PREPARATION_VERSION, log.fingerprint, log.facts, names)
    folder = cache_folder() / "prepared" / key
    if not _is_whole(folder):
        log.save(folder, vocabulary)
    return folder


def _load_named(dataset: Dataset, options: ReadOptions) -> Data:
    files = fetch(dataset) if dataset.events else {}
    unset = ReadOptions()
    defaults: dict[str, Any] = {
        key: value
        for key, value in dataset.settings.items()
        if getattr(options, key) == getattr(unset, key)
    }
    origin = _origin(dataset.name, options)
    given = dict(options.columns)
    usual = () if _has_stand_in(dataset, files) else parse_columns(dataset.columns)
    columns = (*(pair for pair in usual if pair[0] not in given), *options.columns)
    options = replace(options, columns=columns, **defaults)
    code = code_of(DATASETS, dataset.name)

    def read() -> "RawEvents":
        return _read_named(dataset, files, options, code.files)

    if not code.portable or ((dataset.make or dataset.categories) and not dataset.self_contained):
        folder = _prepared(read(), dataset.name, options)
    else:
        identities = {name: _identity(path) for name, path in files.items()}
        key = [code.identity, dataset.counts, identities]
        folder = _cached(key, read, dataset.name, options)
    return Data(dataset.name, EventLog.open(folder), folder, origin, dataset)


def _has_stand_in(dataset: Dataset, files: Files) -> bool:
    """Whether plain events take the place of the publisher's files."""
    return PLAIN_EVENTS in files and PLAIN_EVENTS not in dataset.events


def _rows_named(dataset: Dataset, files: Files) -> "Path | pd.DataFrame":
    if _has_stand_in(dataset, files):
        return files[PLAIN_EVENTS]
    return dataset.make(files) if dataset.make else files[dataset.events[0]]


def _read(source: "Path | pd.DataFrame", name: str, options: ReadOptions) -> "RawEvents":
    from bench.data.reading.events import Choices, read_events

    return read_events(source, name, options, Choices())


def _read_named(
    dataset: Dataset, files: Files, options: ReadOptions, code_files: set[str]
) -> "RawEvents":
    import pyarrow as pa

    from bench.data.reading.rows import Coded

    path = files.get(PLAIN_EVENTS) or next((files[name] for name in dataset.events), None)
    try:
        with deadline(SLOW, code_files):
            rows = _rows_named(dataset, files)
            categories = dataset.categories(files) if dataset.categories else None
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{dataset.name} could not be built ({describe(error)}). "
            "Check its files and its plug-in."
        ) from error
    raw = _read(rows, str(rows) if isinstance(rows, Path) else dataset.name, options)
    if dataset.synthetic and not isinstance(rows, Path) and "oracle" in rows and not options.query:
        raw.oracle = rows["oracle"].to_numpy(np.float32)

    found = (raw.rows, len(raw.user.texts), len(raw.item.texts))
    counts = zip(("rows", "users", "items"), found, dataset.counts, strict=True)
    for what, count, published in counts:
        if published is not None and count != published and not options.query:
            raise UnavailableError(
                f"{path} has {count:,} {what}, but {dataset.name} has {published:,}. Replace it "
                "with the publisher's file, or run this copy by its path."
            )
    if categories and "category" not in dict(options.columns):
        of_items = [categories.get(item, "") for item in raw.item.texts.to_pylist()]
        raw.category = Coded.of([Coded(raw.item.codes, pa.array(of_items, pa.string()))])
    elif categories is not None and raw.category is None:
        raw.notes.append("This copy has no file of item categories.")
    return raw


def _cached(key: object, read: "Callable[[], RawEvents]", name: str, options: ReadOptions) -> Path:
    codes = [code_of(LAYOUTS, layout) for layout in LAYOUTS.names()]
    # No key would notice another file that a query joins, or a value that a notebook holds.
    if options.query or not all(code.portable for code in codes):
        return _prepared(read(), name, options)
    layouts = [code.identity for code in codes]
    key = digest(PREPARATION_VERSION, key, asdict(options), layouts)
    folder = cache_folder() / "prepared" / key
    if not _is_whole(folder):
        import pyarrow as pa

        from bench.data.prepare import prepare

        raw = read()
        pa.default_memory_pool().release_unused()
        log, vocabulary = prepare(raw, name, options)
        log.save(folder, vocabulary)
    return folder


def _is_whole(folder: Path) -> bool:
    """Whether the folder opens. A damaged one is removed, to be prepared again."""
    if not folder.exists():
        return False
    try:
        EventLog.open(folder)
    except (OSError, ValueError, KeyError, EOFError):
        shutil.rmtree(folder, ignore_errors=True)
        return False
    return True


def _identity(path: Path, among_many: bool = False) -> object:
    """What changes when the file does. For a large one or a shard, that includes the inode's
    change time, which no program can set back, in place of reading it all."""
    stat = path.stat()
    if among_many or stat.st_size >= _HASH_CONTENT_BELOW:
        return str(path.resolve()), stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
