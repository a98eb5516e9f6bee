"""From rating and yes/no columns to binary labels."""

import math
import re
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.data.options import ReadOptions
from bench.data.reading.columns import LabelColumn
from bench.data.reading.rows import Coded, Rows

_WORDS = {"true": 1.0, "yes": 1.0, "y": 1.0, "t": 1.0, "false": 0.0, "no": 0.0, "n": 0.0, "f": 0.0}
_DISLIKED_AND_LIKED = {5: (2, 4), 10: (4, 8)}
_STRAY_SHARE = 0.05
"""Up to this share of values may lie beyond a scale and be errors rather than a wider scale."""


@dataclass(frozen=True)
class Signal:
    """One column's numbers, and the labels that they give: 1 where low ≤ number ≤ high."""

    column: str
    values: np.ndarray
    labels: dict[str, tuple[float, float]]

    @property
    def rules(self) -> dict[str, dict[str, Any]]:
        """For `Vocabulary`. JSON has no infinity."""
        return {
            name: {"column": self.column, "low": low, "high": min(high, sys.float_info.max)}
            for name, (low, high) in self.labels.items()
        }


def read_signal(rows: Rows, column: LabelColumn, options: ReadOptions, alone: bool) -> Signal:
    """`alone` says that this is the only label column, so that its labels need no prefix."""
    coded, name = rows.coded[column.index], rows.name(column.index)
    name = re.sub(r":(float|token)$", "", name).casefold()
    values = numbers(coded)
    without = "do without labels with --columns label=none"
    rows.reject(~np.isfinite(values), column.index, coded.text, "is not a number", without)
    if column.threshold is not None:
        return Signal(
            rows.name(column.index),
            values,
            {f"{name}>={column.threshold:g}": (column.threshold, math.inf)},
        )

    def mostly(fits: np.ndarray) -> bool:
        return bool((~fits & rows.keep).sum() <= _STRAY_SHARE * rows.keep.sum())

    cut = f"give a threshold with --columns 'label={rows.name(column.index)}>=NUMBER'"
    binary = (values == 0) | (values == 1)
    # Counts and shares are no stars: those have a rating's name or start above 0, and exceed 1.
    kept = values[rows.keep]
    named = re.search("rat(e|ing)|star|overall", name) and kept.max() > 1
    stars = not mostly(binary) and (named or (kept.min() > 0 and kept.max() >= 4))
    if (options.rating_scale == "auto" and not stars) or binary[rows.keep].all():
        rows.reject(~binary, column.index, coded.text, "is neither 0 nor 1", cut)
        return Signal(rows.name(column.index), values, {name: (1, 1)})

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
    bounds = {"liked": (liked, top), "loved": (top, top), "disliked": (0, disliked)}
    return Signal(
        rows.name(column.index), values, {k if alone else f"{name}_{k}": bounds[k] for k in bounds}
    )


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
