"""Recognisers of publishers' headerless files, so that these can be read by their path alone."""

import re

from bench import register_layout

Rows = list[list[str]]


def mostly(rows: Rows, column: int, pattern: str) -> bool:
    """Return whether the column matches the pattern in more than half of the rows."""
    complete = (row for row in rows if len(row) == len(rows[0]))
    return sum(bool(re.fullmatch(pattern, row[column].strip())) for row in complete) > len(rows) / 2


@register_layout("ratings")
def ratings(rows: Rows) -> list[str] | None:
    """Return the column names of a MovieLens, MovieTweetings or Amazon rating file, or else None.

    Amazon's 2018 edition has the item before the user, and is recognised by the form of its ids.
    """
    if len(rows[0]) != 4:
        return None
    if not (mostly(rows, 2, r"(\d|10)([.,]\d+)?") and mostly(rows, 3, r"\d{9,19}(\.\d+)?")):
        return None
    if mostly(rows, 0, r"B\w{9}|\d{9}[\dX]") and mostly(rows, 1, r"A\w{8,}"):
        return ["item", "user", "rating", "time"]
    return ["user", "item", "rating", "time"]


@register_layout("foursquare")
def foursquare(rows: Rows) -> list[str] | None:
    """Return the column names if the rows are Foursquare check-ins, or else None."""
    if len(rows[0]) != 8 or not mostly(rows, 7, r"\w{3} \w{3} \d\d [\d:]{8} \+0000 \d{4}"):
        return None
    places = ["venue", "category id", "category name", "latitude", "longitude"]
    return ["user", *places, "utc offset", "utc time"]
