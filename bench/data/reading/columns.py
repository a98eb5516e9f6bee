"""Which column holds what."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile

from bench.data.options import NO_COLUMN, Columns
from bench.errors import InputError, unknown

# Names as `plain` spells them. Within a role, the first line that matches decides.
USUAL_NAMES = {
    "user": [
        "user userid uid reviewerid customer customerid visitor visitorid memberid accountid",
        "clientid username reviewer",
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
_SESSION = "session sessionid"
_PERSON = (
    r"person|member|client|subscriber|reader|student|learner|listener|viewer|buyer|shopper|"
    r".*(user|person|customer|visitor|member|account|client|profile|subscriber|reader|student|"
    r"learner|player|listener|viewer|buyer|shopper|device|cookie)(pseudo)?(id|uuid|guid|key|hash)"
)
_DATE_PARTS = ("year", "month", "day", "hour", "minute", "second")
REQUIRED = ("user", "item", "time")


@dataclass(frozen=True)
class LabelColumn:
    index: int
    threshold: float | None = None
    """Set by `label=COLUMN>=X`."""
    value: str | None = None
    """Set by `label=COLUMN=VALUE`."""


@dataclass(frozen=True)
class Roles:
    single: dict[str, int]
    """Role to column."""
    time: list[int]
    """One column; or a date and a time of day; or the year, the month, the day and so on."""
    view: LabelColumn | None
    doubts: list[str]
    labels: list[LabelColumn]
    features: dict[int, bool]
    """Each with whether it is to be a category, whatever its values look like."""

    @property
    def besides_time(self) -> set[int]:
        typed = (*self.labels, *filter(None, [self.view]))
        return {*self.single.values(), *(each.index for each in typed), *self.features}

    @property
    def wanted(self) -> list[int]:
        return sorted({*self.besides_time, *self.time})


def plain(name: str) -> str:
    """A column's name without case, punctuation or RecBole's `:type`."""
    name = re.sub(r":(token|float)(_seq)?$", "", name.strip())
    return re.sub(r"[\W_]+", "", name.casefold())


def header_score(cells: list[str], columns: Columns) -> int:
    """How many of the required roles these cells would name."""
    found = set(map(plain, cells))
    given = {role: plain(column) for role, column in columns if not column.isdigit()}
    return sum(given.get(role) in found or not found.isdisjoint(_usual(role)) for role in REQUIRED)


def is_usual(name: str) -> bool:
    return plain(name) in USUAL_LABELS.split() + _usual("user") + _usual("item") + _usual("time")


def _usual(role: str) -> list[str]:
    return " ".join([*USUAL_NAMES[role], _SESSION * (role == "user")]).split()


def assign_roles(
    names: list[str], columns: Columns, source: str, example: Mapping[str, object]
) -> Roles:
    """Apply `--columns`, and recognise the rest by their usual names."""
    given = dict(columns)
    single = {
        role: _find(names, column, source)
        for role, column in given.items()
        if role in USUAL_NAMES and role != "time" and (column != NO_COLUMN or role in REQUIRED)
    }
    parts = [given["time"]] if "time" in given else []
    if parts and not _matches(names, parts[0]):
        parts = parts[0].split("+", len(_DATE_PARTS) - 1)
    time = [_find(names, part.strip(), source) for part in parts]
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
    view = _label(names, given["view"], source) if "view" in given else None
    if view and view.value is None:
        raise InputError("view= takes a column and its value, as in --columns view=eventType=VIEW.")
    required = [*time, *(single[role] for role in REQUIRED if role in single)]
    if len(set(required)) < len(required):
        raise InputError("--columns gives two of user, item and time the same column.")

    taken = {*single.values(), *time, *(label.index for label in labels)}
    free = {index: plain(name) for index, name in enumerate(names) if index not in taken}
    for role in (role for role in USUAL_NAMES if role not in given):
        if (found := _recognise(role, names, free, source)) is not None:
            single[role] = found
    if not time:
        first = single.pop("time")
        time = _with_other_parts(first, free, str(example.get(names[first], "")))
    if "label" not in given:
        usual = sorted((name, i) for i, name in free.items() if name in USUAL_LABELS.split())
        labels = [LabelColumn(index) for _, index in usual]
    roles = Roles(single, time, view, [], labels, features)
    if roles.besides_time & set(time):
        raise InputError("--columns gives the time column a second role. Choose another column.")
    others = [names[i] for i in free if free[i].endswith("id") and i not in roles.wanted]
    if free.get(single["user"]) in _SESSION.split() and others:
        roles.doubts.append(
            f"Each session is read as a user. If one of {_listed(others)} is the person, name it "
            "with --columns user=NAME."
        )
    return roles


def _recognise(role: str, names: list[str], free: dict[int, str], source: str) -> int | None:
    tiers = [[i for i in free if free[i] in tier.split()] for tier in USUAL_NAMES[role]]
    if role == "user":  # a session is the last resort
        tiers.append([i for i in free if re.fullmatch(_PERSON, free[i])])
        tiers.append([i for i in free if free[i] in _SESSION.split()])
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
    return found[0] if found else None


def _with_other_parts(column: int, free: dict[int, str], example: str) -> list[int]:
    place = {name: index for index, name in reversed(free.items())}
    if free[column] == "time" and "date" in place:
        return [place["date"], column]
    parts = [place[name] for name in takewhile(place.__contains__, _DATE_PARTS)]
    return parts if column in parts and len(example.strip()) in (1, 2) else [column]


def _label(names: list[str], text: str, source: str) -> LabelColumn:
    if match := re.fullmatch(r"(.+?)\s*>=\s*(-?\d+(?:\.\d+)?)", text):
        return LabelColumn(_find(names, match[1], source), float(match[2]))
    column, equals, value = (part.strip() for part in text.partition("="))
    if equals and text not in names:
        return LabelColumn(_find(names, column, source), value=value)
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
    used.insert(2, "time=" + "+".join(names[index].strip() for index in roles.time))
    for role, label in [*(("label", label) for label in roles.labels), ("view", roles.view)]:
        if label:
            used.append("=".join(filter(None, (role, names[label.index].strip(), label.value))))
    used += [f"feature={names[index].strip()}" for index in roles.features]
    unused = [name for i, name in enumerate(names) if i not in roles.wanted and name.strip()]
    return f"Columns: {', '.join(used)}." + (f" Not used: {_listed(unused)}." if unused else "")
