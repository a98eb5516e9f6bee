"""From rating and yes/no columns to binary labels. NaN stands for a label that is missing."""

import math
import re
import shlex
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from bench.data.options import ANY_NUMBER, LabelRule, ReadOptions
from bench.data.reading.rows import Coded, Rows
from bench.errors import InputError, unknown

MISSING = r"(?i)^(|#?n/?a|nan|null|none|\\n)$"
MOST_TYPES = 50
_WORDS = {"true": 1.0, "yes": 1.0, "y": 1.0, "t": 1.0, "false": 0.0, "no": 0.0, "n": 0.0, "f": 0.0}
_DISLIKED_AND_LIKED = {5: (2, 4), 10: (4, 8)}
_ENOUGH_RATINGS = 20
_STRAY_SHARE = 0.05
"""Up to this share of values may lie beyond a scale and be errors rather than a wider scale."""


@dataclass(frozen=True)
class Signal:
    """One column's numbers, and the rules of the labels that they give."""

    values: np.ndarray
    rules: dict[str, LabelRule]


def read_signal(rows: Rows, asked: LabelRule, options: ReadOptions, alone: bool) -> Signal:
    """`alone` says that this is the only label column, so that its labels need no prefix."""
    heading = asked.column
    name = re.sub(r":(float|token)$", "", heading).casefold()
    if asked.equals:
        if not of_type(coded := rows.coded[heading], asked.equals).any():
            types = coded.texts[:MOST_TYPES].to_pylist()
            raise unknown(f"value of the column {heading!r}:", asked.equals, types)
        rules = {asked.equals.casefold(): asked}
    elif asked.high == ANY_NUMBER:
        rules = {f"{name}>={asked.low:g}": asked}
    else:
        rules = _rules_of(rows, heading, name, options, alone)
    values = label_values(rows, heading, next(iter(rules.values())))
    if missing := (np.isnan(values) & rows.keep).sum():
        rows.problems.note(
            f"Rows with no {heading!r}, which are history and no target: {missing:,}."
        )
    return Signal(values, rules)


def label_values(rows: Rows, column: str, rule: LabelRule) -> np.ndarray:
    """The numbers that a rule cuts. A row with one that is off its scale is a bad row."""
    coded, cut = rows.coded[column], _cut(rule.column)
    if rule.equals is not None:
        return of_type(coded, rule.equals).astype(np.float32)
    values = numbers(coded)
    is_given = ~coded.where(coded.matches(MISSING))
    without = "do without labels with --columns label=none"
    rows.reject(is_given & np.isnan(values), column, coded.text, "is not a number", without)
    if rule.high == 1:
        rows.reject(
            is_given & (values != 0) & (values != 1), column, coded.text, "is neither 0 nor 1", cut
        )
    elif rule.top:
        is_off = (values < 0) | (values > rule.top)
        fix = "use --set rating_scale=10" if (np.abs(values[is_off] - 5) <= 5).all() else cut
        rows.reject(is_off, column, coded.text, f"is not a rating from 0 to {rule.top}", fix)
    if rule.zero_is_unrated:
        values[values == 0] = np.nan
    return values


def _rules_of(
    rows: Rows, heading: str, name: str, options: ReadOptions, alone: bool
) -> dict[str, LabelRule]:
    """Whether a column is yes and no, or ratings, and on which scale."""
    coded, source = rows.coded[heading], rows.problems.source
    values = numbers(coded)[rows.keep]
    given, is_auto = values[~np.isnan(values)], options.rating_scale == "auto"
    if not len(given) and not coded.matches(MISSING).all() and 1 < len(coded.texts) <= MOST_TYPES:
        raise InputError(f"{source}: {offer_types(heading, coded)}")
    if len(given) < len(values) and (given == 1).all() and not options.label_window:
        ones = f"If a blank means no, use --columns 'label={heading}={coded.texts[-1]}'; else"
        what = f"only blanks and yeses. {ones}" if len(given) else "no number. Choose another, or"
        raise InputError(f"{source}: the column {heading!r} has {what} use --columns label=none.")

    def mostly(fits: np.ndarray) -> bool:
        return bool((~fits).sum() <= _STRAY_SHARE * len(given))

    # Counts and shares are no stars: those have a rating's name or start above 0, and exceed 1.
    binary, highest = (given == 0) | (given == 1), given.max(initial=0)
    named = bool(re.search("rat(e|ing)|star|overall", name)) and highest > 1
    if binary.all() or (
        is_auto and (mostly(binary) or not (named or (given.min() > 0 and highest >= 4)))
    ):
        return {name: LabelRule(heading)}
    if named:
        is_odd = highest <= 3 and len(given) >= _ENOUGH_RATINGS
    else:
        is_odd = highest < 5 or re.search("type|action|behavio|event|code", name) is not None
    if is_auto and is_odd and not (given % 1).any():
        raise InputError(
            f"{source}: the values of {heading!r}, {given.min():g} to {highest:g}, may be codes "
            f"and not stars. For codes, {_cut(heading)}, or one code with "
            f"'label={heading}={highest:g}'. For stars, use --set rating_scale=5 or 10."
        )
    top = (5 if mostly(given <= 5) else 10) if is_auto else int(options.rating_scale)
    low, high = _DISLIKED_AND_LIKED[top]
    rows.problems.note(
        f"Ratings are out of {top}: liked is {high} or more, loved {top}, disliked {low} or less."
    )
    # Many zeros mean "not rated", and a few are the lowest rating.
    is_unrated = {"auto": not mostly(given != 0), "unrated": True}.get(options.rating_zero, False)
    if zeros := (given == 0).sum():
        reading, other = ("not rated", "lowest") if is_unrated else ("the lowest rating", "unrated")
        rows.problems.note(
            f"Ratings of 0: {zeros:,}, read as {reading}. Else use --set rating_zero={other}."
        )
    bounds = {"liked": (high, top), "loved": (top, top), "disliked": (0, low)}
    return {
        label if alone else f"{name}_{label}": LabelRule(heading, *ends, top, is_unrated)
        for label, ends in bounds.items()
    }


def _cut(heading: str) -> str:
    return f"give a threshold with --columns 'label={heading}>=NUMBER'"


def offer_types(heading: str, coded: Coded) -> str:
    """What a column of event types holds, with the option that makes a label of the rarest."""
    counts = dict(zip(coded.texts.to_pylist(), np.bincount(coded.codes).tolist(), strict=True))
    types = sorted(filter(None, counts), key=counts.__getitem__, reverse=True)
    held = ", ".join(f"{kind!r} ({counts[kind]:,})" for kind in types)
    label, view = f"label={heading}={types[-1]}", f"view={heading}={types[0]}"
    return (
        f"The column {heading!r} holds {held}. To predict one, use --columns {shlex.quote(label)}; "
        f"for one that follows a view, add {shlex.quote(view)} and --set label_window=SECONDS."
    )


def of_type(coded: Coded, value: str) -> np.ndarray:
    return coded.where(pc.equal(pc.utf8_lower(coded.texts), value.lower()))


def numbers(coded: Coded) -> np.ndarray:
    """Each row's number as float32, or NaN."""
    return coded.where(np.array([_number(text) for text in coded.texts.to_pylist()], np.float32))


def _number(text: str) -> float:
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        return math.nan  # a thousand and more, or a decimal comma?
    try:
        number = _WORDS.get(text.lower()) if text.isalpha() else float(text.replace(",", "."))
    except ValueError:
        return math.nan
    return number if number is not None and abs(number) < ANY_NUMBER else math.nan
