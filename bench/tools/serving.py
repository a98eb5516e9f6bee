"""`refresh` and `recommend`: applying an exported model to a whole log."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bench.clock import MICRO
from bench.data.load import rows_of
from bench.data.options import parse_columns
from bench.errors import InputError
from bench.serving.model import ExportedModel, Moment, Observed, load_model
from bench.serving.request import CallerEvents
from bench.storage import atomic
from bench.sweep.options import Options
from bench.terminal import say
from bench.views.table import csv_text

_COLUMNS = ["user", "rank", "item", "score"]
_ROWS_AT_ONCE = 100_000


def refresh_counts(folder: Path, options: Options) -> tuple[Observed, pd.Timestamp]:
    """Add a log's new events to the live counts of the model in `folder`, and save the counts.

    Return how many events were counted or skipped, and the time up to which the counts are now
    complete.
    """
    model = load_model(folder)
    events = _read_log(model, options, for_counts=True)
    window = round(model.reader.description.label_window * MICRO)
    if window and len(events) and not events.labels_until:  # the last labels may still change
        events = replace(events, labels_until=int(events.micros.max()) - window)
    observed = model.count(events)
    model.save_counts(folder)
    return observed, model.counted_until


def write_lists(
    folder: Path, options: Options, to: Path, k: int, at: Moment | None
) -> pd.DataFrame:
    """Write each user's top `k` items to the CSV or Parquet file `to`, and return the lists.

    The model in `folder` makes them for the time `at`, or else for a second after the log's last
    event. An existing file is replaced only if it is empty or holds such lists.
    """
    if to.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"--to is {to}, but its name must end in .csv or .parquet.")
    if to.exists() and not _holds_lists(to):
        raise InputError(f"{to} already exists, and holds no lists. Choose another --to.")
    model = load_model(folder)
    events = _read_log(model, options, for_counts=False)
    if not len(events):
        raise InputError("The log has no events. Check --datasets.")
    end = pd.Timestamp(int(events.micros.max()), unit="us", tz="UTC")
    if end > model.counted_until:
        say(f"The model's counts end at {model.counted_until}. `refresh` brings them up to date.")
    lists = model.lists(events, end + pd.Timedelta(seconds=1) if at is None else at, k)
    with atomic(to) as stream:
        if to.suffix.lower() == ".parquet":
            lists.to_parquet(stream, index=False)
        else:
            for start in range(0, max(1, len(lists)), _ROWS_AT_ONCE):
                rows: Any = lists[start : start + _ROWS_AT_ONCE].to_dict("records")
                stream.write(csv_text(_COLUMNS, rows, with_header=start == 0).encode())
    return lists


def _holds_lists(path: Path) -> bool:
    """Return whether a file is empty or has the columns of recommendation lists.

    Such a file may be replaced, whereas a log may not.
    """
    try:
        is_csv = path.suffix.lower() == ".csv"
        found = pd.read_csv(path, nrows=0) if is_csv else pd.read_parquet(path)
    except (OSError, ValueError):
        return path.is_file() and not path.stat().st_size
    return list(found) == _COLUMNS


def _read_log(model: ExportedModel, options: Options, for_counts: bool) -> CallerEvents:
    """Read the one log that the options name, in the way that the model's own log was read.

    With `for_counts`, the events' features are not read.
    """
    if len(options.datasets) != 1:
        raise InputError("Name one log, as in --datasets events.csv.")
    if model.reader.options.query and not options.query:
        raise InputError(
            "This model's log was read through a --query. Pass it again, or --query 'FROM events' "
            "for rows that need none."
        )
    overrides = options.overrides
    training_keys = [*overrides.settings, *overrides.options]
    if training_keys:
        key = training_keys[0]
        raise InputError(f"--set {key} is for training, and this command trains nothing.")
    _, source = options.datasets[0]
    columns = parse_columns(options.columns)
    return model.reader.log(
        rows_of(source), for_counts, columns=columns, query=options.query, **overrides.reading
    )
