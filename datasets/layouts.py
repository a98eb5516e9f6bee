"""The headerless files of publishers, so that they can be read by their path alone."""

import re

from bench import register_layout

Rows = list[list[str]]


def mostly(rows: Rows, column: int, pattern: str) -> bool:
    whole = (row for row in rows if len(row) == len(rows[0]))
    return sum(bool(re.fullmatch(pattern, row[column].strip())) for row in whole) > len(rows) / 2


@register_layout("ratings")
def ratings(rows: Rows) -> list[str] | None:
    """MovieLens, MovieTweetings and Amazon, whose 2018 edition has the item first."""
    if len(rows[0]) != 4:
        return None
    if not (mostly(rows, 2, r"(\d|10)([.,]\d+)?") and mostly(rows, 3, r"\d{9,19}(\.\d+)?")):
        return None
    if mostly(rows, 0, r"B\w{9}|\d{9}[\dX]") and mostly(rows, 1, r"A\w{8,}"):
        return ["item", "user", "rating", "time"]
    return ["user", "item", "rating", "time"]


@register_layout("foursquare")
def foursquare(rows: Rows) -> list[str] | None:
    if len(rows[0]) != 8 or not mostly(rows, 7, r"\w{3} \w{3} \d\d [\d:]{8} \+0000 \d{4}"):
        return None
    places = ["venue", "category id", "category name", "latitude", "longitude"]
    return ["user", *places, "utc offset", "utc time"]
