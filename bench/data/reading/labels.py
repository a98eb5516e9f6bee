"""From rating and yes/no columns to binary labels."""

import math
import re
import shlex
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.data.options import ReadOptions
from bench.data.reading.columns import LabelColumn
from bench.data.reading.rows import Coded, Rows
from bench.errors import InputError, unknown

_WORDS = {"true": 1.0, "yes": 1.0, "y": 1.0, "t": 1.0, "false": 0.0, "no": 0.0, "n": 0.0, "f": 0.0}
_DISLIKED_AND_LIKED = {5: (2, 4), 10: (4, 8)}
_MOST_TYPES, _ENOUGH_RATINGS, _ABOVE_ZERO = 50, 20, 1e-6
_STRAY_SHARE = 0.05
"""Up to this share of values may lie beyond a scale and be errors rather than a wider scale."""


@dataclass(frozen=True)
class Signal:
    """One column's numbers, and the labels that they give: 1 where low ≤ number ≤ high."""

    column: str
    values: np.ndarray
    labels: dict[str, tuple[float, float]]
    equals: str | None = None
    """The event type that is a 1, where the column holds types."""

    @property
    def rules(self) -> dict[str, dict[str, Any]]:
        """For `Vocabulary`. JSON has no infinity."""
        if self.equals is not None:
            return {name: {"column": self.column, "equals": self.equals} for name in self.labels}
        return {
            name: {"column": self.column, "low": low, "high": min(high, sys.float_info.max)}
            for name, (low, high) in self.labels.items()
        }


def read_signal(rows: Rows, column: LabelColumn, options: ReadOptions, alone: bool) -> Signal:
    """`alone` says that this is the only label column, so that its labels need no prefix."""
    coded, heading = rows.coded[column.index], rows.name(column.index)
    name = re.sub(r":(float|token)$", "", heading).casefold()
    if column.value is not None:
        is_it = of_type(rows, column).astype(np.float32)
        return Signal(heading, is_it, {column.value.casefold(): (1, 1)}, column.value)
    values = numbers(coded)
    if not np.isfinite(values[rows.keep]).any() and 1 < len(coded.texts) <= _MOST_TYPES:
        types = coded.texts.to_pylist()
        raise InputError(
            f"{rows.problems.source}: the column {heading!r} holds the types "
            f"{', '.join(map(repr, types))}. Choose one for each label, as in --columns "
            f"{shlex.quote(f'label={heading}={types[np.bincount(coded.codes).argmin()]}')}."
        )
    without = "do without labels with --columns label=none"
    rows.reject(~np.isfinite(values), column.index, coded.text, "is not a number", without)
    if column.threshold is not None:
        bounds = {f"{name}>={column.threshold:g}": (column.threshold, math.inf)}
        return Signal(heading, values, bounds)

    def mostly(fits: np.ndarray) -> bool:
        return bool((~fits & rows.keep).sum() <= _STRAY_SHARE * rows.keep.sum())

    cut = f"give a threshold with --columns 'label={heading}>=NUMBER'"
    binary = (values == 0) | (values == 1)
    # Counts and shares are no stars: those have a rating's name or start above 0, and exceed 1.
    kept = values[rows.keep]
    named = re.search("rat(e|ing)|star|overall", name) and kept.max() > 1
    stars = not mostly(binary) and (named or (kept.min() > 0 and kept.max() >= 4))
    if (options.rating_scale == "auto" and not stars) or binary[rows.keep].all():
        rows.reject(~binary, column.index, coded.text, "is neither 0 nor 1", cut)
        return Signal(heading, values, {name: (1, 1)})

    if options.rating_scale == "auto" and _may_be_codes(name, kept, bool(named)):
        raise InputError(
            f"{rows.problems.source}: the values of {heading!r}, {kept.min():g} to "
            f"{kept.max():g}, may be codes and not stars. For codes, {cut}, or one code with "
            f"'label={heading}={kept.max():g}'. "
            "For stars, use --set rating_scale=5 or 10."
        )
    if options.rating_scale != "auto":
        top = int(options.rating_scale)
    else:
        top = 5 if mostly(values <= 5) else 10
    outside = (values < 0) | (values > top)
    reason = f"is not a rating from 0 to {top}"
    fix = "use --set rating_scale=10 for ten points" if values.max() <= 10 else cut
    rows.reject(outside, column.index, coded.text, reason, fix if top == 5 else cut)
    disliked, liked = _DISLIKED_AND_LIKED[top]
    rows.problems.note(
        f"Ratings are out of {top}: liked is {liked} or more, loved {top}, "
        f"disliked {disliked} or less."
    )
    lowest = _lowest(rows, values, options)
    bounds = {"liked": (liked, top), "loved": (top, top), "disliked": (lowest, disliked)}
    return Signal(heading, values, {k if alone else f"{name}_{k}": bounds[k] for k in bounds})


def of_type(rows: Rows, column: LabelColumn) -> np.ndarray:
    coded = rows.coded[column.index]
    types = coded.texts.to_pylist()
    if column.value not in types:
        kind = f"value of the column {rows.name(column.index)!r}:"
        raise unknown(kind, column.value or "", types[:_MOST_TYPES])
    is_it: np.ndarray = coded.codes == types.index(column.value)
    return is_it


def _may_be_codes(name: str, values: np.ndarray, is_named_rating: bool) -> bool:
    """Whole numbers that never reach the top of a scale, or that are called a type."""
    top = values.max()
    if is_named_rating:
        is_odd = top <= 3 and len(values) >= _ENOUGH_RATINGS
    else:
        is_odd = top < 5 or re.search("type|action|behavio|event|code", name) is not None
    return bool(is_odd and not (values % 1).any())


def _lowest(rows: Rows, values: np.ndarray, options: ReadOptions) -> float:
    """Where ratings begin. Many zeros mean "not rated", and a few are the lowest rating."""
    zeros = int(((values == 0) & rows.keep).sum())
    is_many = zeros > _STRAY_SHARE * rows.keep.sum()
    is_unrated = is_many if options.rating_zero == "auto" else options.rating_zero == "unrated"
    if zeros:
        reading = "not rated, with no label" if is_unrated else "the lowest rating"
        other = "lowest" if is_unrated else "unrated"
        rows.problems.note(
            f"Ratings of 0: {zeros:,}, read as {reading}. Else use --set rating_zero={other}."
        )
    return _ABOVE_ZERO if is_unrated else 0


def numbers(coded: Coded) -> np.ndarray:
    """Each row's number as float32, or NaN."""
    parsed: np.ndarray = np.array([_number(t) for t in coded.texts.to_pylist()], np.float32)
    return coded.where(parsed)


def _number(text: str) -> float:
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        return math.nan  # a thousand and more, or a decimal comma?
    try:
        number = _WORDS.get(text.lower()) if text.isalpha() else float(text.replace(",", "."))
    except ValueError:
        return math.nan
    return number if number is not None and abs(number) < 1e38 else math.nan
