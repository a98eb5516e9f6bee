"""Which column holds what."""

import re
from dataclasses import dataclass

from bench.data.options import NO_COLUMN, REPEATABLE, Columns
from bench.errors import InputError, unknown

# Names as `plain` spells them. Within a role, the first line that matches decides.
USUAL_NAMES = {
    "user": [
        "user userid uid reviewerid customer customerid visitor visitorid memberid accountid",
        "clientid username reviewer session sessionid",
    ],
    "item": [
        "parentasin",
        "item itemid iid movie movieid asin product productid videoid venue venueid trackid "
        "songid bookid articleid contentid businessid sku",
        "video track song book article isbn",
    ],
    "time": [
        "timestamp ts timems timestampms unixtime unixtimestamp unixreviewtime epoch",
        "time datetime eventtime eventtimestamp localtime utctime utctimestamp createdat ratedat",
        "date eventdate day reviewtime",
    ],
    "category": ["category categoryid itemcategory genre"],
    "utc_offset": ["utcoffset timezoneoffset"],
}
USUAL_LABELS = (
    "rating ratings overall stars label click clicked isclick like liked islike longview "
    "purchase purchased bought converted conversion correct"
)
REQUIRED = ("user", "item", "time")


@dataclass(frozen=True)
class LabelColumn:
    index: int
    threshold: float | None = None
    """Set by `label=COLUMN>=X`."""


@dataclass(frozen=True)
class Roles:
    single: dict[str, int]
    """Role to column. `time_of_day` is present where date and time are separate columns."""
    labels: list[LabelColumn]
    features: dict[int, bool]
    """Each with whether it is to be a category, whatever its values look like."""

    @property
    def wanted(self) -> list[int]:
        return sorted(
            {*self.single.values(), *(label.index for label in self.labels), *self.features}
        )


def plain(name: str) -> str:
    """A column's name without case, punctuation or RecBole's `:type`."""
    name = re.sub(r":(token|float)(_seq)?$", "", name.strip())
    return re.sub(r"[\W_]+", "", name.casefold())


def header_score(cells: list[str], columns: Columns) -> int:
    """How many of the required roles these cells would name."""
    found = set(map(plain, cells))
    given = {role: plain(column) for role, column in columns if not column.isdigit()}
    return sum(
        given.get(role) in found or not found.isdisjoint(" ".join(USUAL_NAMES[role]).split())
        for role in REQUIRED
    )


def assign_roles(names: list[str], columns: Columns, source: str) -> Roles:
    """Apply `--columns`, and recognise the rest by their usual names."""
    given = dict(columns)
    single: dict[str, int] = {}
    for role, column in given.items():
        if role == "time" and "+" in column and not _matches(names, column):
            date, _, clock = column.partition("+")
            single.update(time=_find(names, date, source), time_of_day=_find(names, clock, source))
        elif role not in REPEATABLE and (column != NO_COLUMN or role in REQUIRED):
            single[role] = _find(names, column, source)
    labels = [
        _label(names, column, source)
        for role, column in dict.fromkeys(columns)
        if role == "label" and column != NO_COLUMN
    ]
    features = {
        _find(names, column.removesuffix(":category"), source): column.endswith(":category")
        for role, column in columns
        if role == "feature"
    }
    if len({single[role] for role in REQUIRED if role in single}) < len(given.keys() & REQUIRED):
        raise InputError("--columns gives two of user, item and time the same column.")

    taken = {*single.values(), *(label.index for label in labels)}
    free = {index: plain(name) for index, name in enumerate(names) if index not in taken}
    for role in (role for role in USUAL_NAMES if role not in given):
        single.update(_recognise(role, names, free, source))
    if "label" not in given:
        usual = sorted((name, i) for i, name in free.items() if name in USUAL_LABELS.split())
        labels = [LabelColumn(index) for _, index in usual]
    return Roles(single, labels, features)


def _recognise(role: str, names: list[str], free: dict[int, str], source: str) -> dict[str, int]:
    tiers = ([i for i in free if free[i] in tier.split()] for tier in USUAL_NAMES[role])
    found = next(filter(None, tiers), [])
    if len(found) > 1:
        raise InputError(
            f"{source}: the {role} could be {' or '.join(repr(names[i]) for i in found)}. Choose "
            f"by name or number, as in --columns {role}={found[0] + 1}."
        )
    if not found and role in REQUIRED:
        raise InputError(
            f"{source} has no {role} column among {_listed(names)}. "
            f"Name it with --columns {role}=NAME, or by its number."
        )
    dates = [index for index, name in free.items() if name == "date"]
    if role == "time" and free[found[0]] == "time" and dates:
        return {"time": dates[0], "time_of_day": found[0]}
    return {role: found[0]} if found else {}


def _label(names: list[str], text: str, source: str) -> LabelColumn:
    if match := re.fullmatch(r"(.+?)\s*>=\s*(-?\d+(?:\.\d+)?)", text):
        return LabelColumn(_find(names, match[1], source), float(match[2]))
    return LabelColumn(_find(names, text, source))


def _matches(names: list[str], column: str) -> list[int]:
    exact = [i for i, name in enumerate(names) if name.strip() == column]
    return exact or [i for i, name in enumerate(names) if plain(name) == plain(column) != ""]


def _find(names: list[str], column: str, source: str) -> int:
    found = _matches(names, column)
    if len(found) > 1:
        raise InputError(f"{source} has several columns named {column!r}. Give its number instead.")
    if found:
        return found[0]
    if column.isdecimal() and 1 <= int(column) <= len(names):
        return int(column) - 1
    raise unknown(f"column of {source}", column, names)


def _listed(names: list[str]) -> str:
    return ", ".join(repr(name[:30]) for name in names[:20]) + (", ..." if len(names) > 20 else "")


def describe_roles(names: list[str], roles: Roles) -> str:
    used = [f"{role}={names[index].strip()}" for role, index in roles.single.items()]
    used += [f"label={names[label.index].strip()}" for label in roles.labels]
    used += [f"feature={names[index].strip()}" for index in roles.features]
    unused = [name for i, name in enumerate(names) if i not in roles.wanted and name.strip()]
    return f"Columns: {', '.join(used)}." + (f" Not used: {_listed(unused)}." if unused else "")
