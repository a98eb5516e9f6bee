"""From a caller's DataFrames, in the log's own ids, to arrays in the model's numbers."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from bench.clock import MICRO
from bench.data.features import Feature, Scaling, scaled
from bench.errors import InputError, describe
from bench.serving.folder import Description, Vocabularies

_LATEST_SECONDS = 1e11
_TRUTH = {"true": 1, "yes": 1, "y": 1, "t": 1, "false": 0, "no": 0, "n": 0, "f": 0}


@dataclass(frozen=True)
class Content:
    """What some events are of."""

    item: np.ndarray
    category: np.ndarray
    features: np.ndarray


@dataclass(frozen=True)
class History:
    """One user's events, oldest first. `micros` and `utc_offset` end with the request's own."""

    content: Content
    micros: np.ndarray
    utc_offset: np.ndarray
    order: np.ndarray
    """The caller's row of each event."""


class Reader:
    def __init__(self, description: Description, vocabularies: Vocabularies) -> None:
        self.description = description
        self.rules = vocabularies.labels
        self.items = {name: number for number, name in enumerate(vocabularies.items, start=1)}
        self.categories = {name: n for n, name in enumerate(vocabularies.categories, start=1)}
        self.item_categories = np.array([0, *vocabularies.item_categories])
        self.features = [Feature(**feature) for feature in vocabularies.features]
        self.scalings = [Scaling(**scaling) for scaling in vocabularies.scalings]

    def history(self, frame: pd.DataFrame, at: object) -> History:
        (now,), own_offset = self._times(pd.Series([at]), "`at`")
        micros, offsets = np.zeros(0, np.int64), None
        if len(frame):
            micros, offsets = self._times(_column(frame, "time"), "The history's time")
        if (micros > now).any():
            row = int((micros > now).argmax())
            raise InputError(
                f"The history has an event later than `at` (row {row}, time "
                f"{frame['time'].iloc[row]}). Leave it out, or give a later `at`."
            )
        order = micros.argsort(kind="stable")
        content = self.content(frame)
        content = Content(content.item[order], content.category[order], content.features[order])
        micros = np.append(micros[order], now)
        if not self.description.has_fractions:
            micros -= micros % MICRO
        offsets = self._offsets(frame, micros, order, offsets, own_offset)
        return History(content, micros, offsets, order)

    def _times(self, column: pd.Series, what: str) -> tuple[np.ndarray, np.ndarray | None]:
        """Microseconds, and the UTC offsets of datetimes that state theirs."""
        column = column.infer_objects() if column.dtype == object else column
        values = column.to_numpy() if column.dtype.kind in "iuf" else None
        if pd.isna(column.array if values is None else values).any():
            raise InputError(f"{what} has a missing value. Give each event its time.")
        if values is not None:
            if values.dtype == np.float32 or np.abs(values).max() >= _LATEST_SECONDS:
                raise InputError(
                    f"{what} is not Unix seconds as int64 or float64. Divide milliseconds by "
                    "1,000, or pass datetimes."
                )
            return np.rint(values.astype(np.float64) * MICRO).astype(np.int64), None
        try:
            stamps = [self._zoned(value) for value in column]
            micros = np.array([stamp.value // 1000 for stamp in stamps])
        except (ValueError, TypeError, OverflowError) as error:
            forms = "Unix seconds, a datetime or ISO 8601 text"
            raise InputError(f"{what} is not {forms} ({describe(error)}).") from error
        offsets = [stamp.utcoffset() for stamp in stamps]
        stated = [int(offset.total_seconds()) for offset in offsets if offset is not None]
        return micros, np.array(stated) if len(stated) == len(stamps) else None

    def _zoned(self, value: Any) -> pd.Timestamp:
        """A datetime with no zone is in the log's."""
        if isinstance(value, int | float | np.number):
            raise TypeError("it mixes numbers with dates")
        stamp = pd.Timestamp(datetime.fromisoformat(value) if isinstance(value, str) else value)
        if stamp.tzinfo or not self.description.timezone:
            return stamp
        zone = ZoneInfo(self.description.timezone)
        return pd.Timestamp(stamp.to_pydatetime().replace(tzinfo=zone))

    def _offsets(
        self,
        frame: pd.DataFrame,
        micros: np.ndarray,
        order: np.ndarray,
        stated: np.ndarray | None,
        of_request: np.ndarray | None,
    ) -> np.ndarray:
        if self.description.timezone:
            zone = ZoneInfo(self.description.timezone)
            local = (datetime.fromtimestamp(second, zone) for second in (micros // MICRO).tolist())
            offsets = (moment.utcoffset() or timedelta() for moment in local)
            return np.array([int(offset.total_seconds()) for offset in offsets])
        if not self.description.has_utc_offsets:
            return np.zeros_like(micros)
        if "utc_offset" in frame and len(frame):
            minutes = _numbers(frame["utc_offset"])
            if not (np.abs(minutes) <= 14 * 60).all():
                raise InputError("The column 'utc_offset' must hold minutes east of UTC.")
            stated = (60 * minutes).astype(np.int64)
        if stated is not None and of_request is not None and not of_request.any():
            of_request = None  # a server's clock is in UTC wherever its user is
        if not len(frame) and of_request is None:
            return np.zeros_like(micros)
        if stated is None and of_request is None:
            raise InputError(
                "This model knows local time. Give datetimes with a zone, or a column "
                "`utc_offset` in minutes."
            )
        known = (None if stated is None else stated[order]), of_request
        joined = np.concatenate([offsets for offsets in known if offsets is not None])
        return np.pad(joined, (0, len(micros) - len(joined)), "edge")

    def content(self, frame: pd.DataFrame) -> Content:
        """A category that is left out is the item's own in training."""
        if not len(frame):
            none = np.zeros(0, np.int64)
            return Content(none, none, scaled(self.scalings, np.zeros((0, len(self.scalings)))))
        item = _numbered(_column(frame, "item"), self.items)
        category = self.item_categories[item]
        if self.categories and "category" in frame:
            category = _numbered(frame["category"], self.categories)
        columns = [_feature(_column(frame, feature.name), feature) for feature in self.features]
        raw = np.hstack([np.zeros((len(frame), 0)), *columns], dtype=np.float32)
        return Content(item, category, scaled(self.scalings, raw))

    def labels(self, frame: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
        """`[rows, labels]`, each from a column of its own name, or else from the log's column."""
        labels = np.zeros((len(rows), len(self.rules)), np.float32)
        for index, (name, rule) in enumerate(self.rules.items() if len(rows) else ()):
            is_derived = name not in frame and rule["column"] in frame
            column = _column(frame, rule["column"] if is_derived else name).iloc[rows]
            if is_derived and rule.get("equals"):
                labels[:, index] = _numbered(column, {rule["equals"]: 1})
                continue
            values = _numbers(column)
            is_binary = not is_derived or rule["low"] == rule["high"] == 1
            if not (np.isin(values, (0, 1)) if is_binary else np.isfinite(values)).all():
                wanted = "0 or 1" if is_binary else "a number"
                raise InputError(f"The column {column.name!r} must hold {wanted} for each event.")
            low, high = (rule["low"], rule["high"]) if is_derived else (1, 1)
            labels[:, index] = (values >= low) & (values <= high)
        return labels


def _column(frame: pd.DataFrame, name: str) -> pd.Series:
    if name not in frame:
        raise InputError(f"The column {name!r} is missing; there are {list(frame)}. Add it.")
    return frame[name]


def _spellings(value: object) -> list[str]:
    """How a log may have had an id, which pandas may since have made a number or a bool of."""
    text = str(value).strip()
    cases = [text.lower(), text.upper()] if isinstance(value, bool) else []
    return [text, text.removesuffix(".0"), *cases]


def _numbered(column: pd.Series, numbers: dict[str, int]) -> np.ndarray:
    def number(value: object) -> int:
        return numbers.get(str(value)) or next(filter(None, map(numbers.get, _spellings(value))), 0)

    return np.array(list(map(number, column.tolist())), np.int64)


def _numbers(column: pd.Series) -> np.ndarray:
    """NaN for what is none. As in a log, they are float32."""
    if column.dtype.kind not in "biuf":
        words = column.map(lambda value: _TRUTH.get(str(value).lower(), value))
        column = pd.to_numeric(words.astype(object), errors="coerce")
    return column.to_numpy(np.float32, na_value=np.nan)


def _feature(column: pd.Series, feature: Feature) -> np.ndarray:
    if feature.kind == "category":
        numbers = {value: number for number, value in enumerate(feature.values, start=1)}
        return np.reshape(_numbered(column, numbers) - 1, (-1, 1))
    missing = [np.nan] * feature.width
    try:
        values = (_parsed(cell) if isinstance(cell, str) else cell for cell in column.tolist())
        rows = [missing if np.ndim(v) == 0 and pd.isna(v) else np.ravel(v) for v in values]
        return np.array(rows, np.float32).reshape(len(column), feature.width)
    except (ValueError, TypeError) as error:
        message = f"The feature {feature.name!r} must hold {feature.width} number(s) per row."
        raise InputError(message) from error


def _parsed(text: str) -> Any:
    parts = re.split(r"\s*[,;|\s]\s*", text.strip("[]() "))
    return None if text.lower() in ("", "na", "nan", "null", "none") else list(map(float, parts))
