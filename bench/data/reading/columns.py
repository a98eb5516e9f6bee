"""Which column holds what."""

import re
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from bench.data.options import ANY_NUMBER, NO_COLUMN, Columns, LabelRule, ReadOptions
from bench.errors import InputError, unknown

_SESSION = "session sessionid"
_PERSON = (
    "person member client subscriber reader student learner listener viewer buyer shopper "
    ".*(user|person|customer|visitor|member|account|client|profile|subscriber|reader|student|"
    "learner|player|listener|viewer|buyer|shopper|device|cookie)(pseudo)?(id|uuid|guid|key|hash)"
)
# Names as `plain` spells them. Within a role, the first line that matches decides.
USUAL_NAMES = {
    "user": [
        "user userid uid reviewerid customer customerid visitor visitorid memberid accountid",
        "clientid username reviewer",
        _PERSON,
        _SESSION,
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
_DATE_PARTS = ("year", "month", "day", "hour", "minute", "second")
REQUIRED = ("user", "item", "time")
NESTED = "see docs/data.md for the --query that gives one flat row per event"


@dataclass(frozen=True)
class Roles:
    single: dict[str, str]
    """Role to column."""
    time: list[str]
    """One column; or a date and a time of day; or the year, the month, the day and so on."""
    labels: list[LabelRule]
    view: LabelRule | None
    features: dict[str, bool]
    """Each with whether it is to be a category, whatever its values look like."""
    offset_sign: int

    @property
    def besides_time(self) -> list[str]:
        typed = (rule.column for rule in (*self.labels, self.view) if rule)
        return list(dict.fromkeys([*self.single.values(), *typed, *self.features]))

    @property
    def columns(self) -> Columns:
        """As `--columns` would say them."""
        signs = {"utc_offset": "-" if self.offset_sign < 0 else ""}
        pairs = [(role, signs.get(role, "") + name) for role, name in self.single.items()]
        pairs.insert(2, ("time", "+".join(self.time)))
        for role, rule in [*(("label", rule) for rule in self.labels), ("view", self.view)]:
            pairs += [(role, "=".join(filter(None, [rule.column, rule.equals])))] if rule else []
        return (*pairs, *(("feature", name) for name in self.features))


def plain(name: str) -> str:
    """A column's name without case, punctuation, RecBole's `:type` or a repeated name's number."""
    return re.sub(r":(token|float)(_seq)?$| #\d+$|[\W_]", "", name.strip().casefold())


def header_score(cells: list[str], columns: Columns) -> int:
    """How many of the required roles these cells would name."""
    found = set(map(plain, set(cells)))
    given = {role: plain(column) for role, column in columns if not column.isdigit()}
    usual = ({given.get(role), *" ".join(USUAL_NAMES[role]).split()} for role in REQUIRED)
    return sum(not found.isdisjoint(names) for names in usual)


def assign_roles(
    names: list[str], options: ReadOptions, source: str, required: tuple[str, ...] = REQUIRED
) -> Roles:
    """Apply `--columns`, and recognise the rest by their usual names."""
    find, given = partial(_find, names, source), dict(options.columns)
    single, labels, features = {}, [], {}
    for role, column in dict.fromkeys(options.columns):
        if role == "feature":
            features[find(column.removesuffix(":category"))] = column.endswith(":category")
        elif role == "label" and column != NO_COLUMN:
            labels.append(_label(names, source, column))
        elif role in REQUIRED[:2] or (role in ("category", "utc_offset") and column != NO_COLUMN):
            single[role] = find(column.removeprefix("-") if role == "utc_offset" else column)
    parts = [given["time"]] if given.get("time") in names else given.get("time", "").split("+")
    time = [find(part.strip()) for part in parts[: len(_DATE_PARTS)] if part]
    view = _label(names, source, given["view"]) if "view" in given else None
    if view and not (view.equals and options.label_window):
        example = "--columns view=eventType=VIEW --set label_window=1800"
        raise InputError(f"view= takes a value, and the seconds for a label, as in {example}.")

    taken = {*single.values(), *time, *(label.column for label in labels)}
    free = {name: plain(name) for name in names if name not in taken}
    for role in (role for role in USUAL_NAMES if role not in given):
        if found := _recognise(role, free, names, source):
            single[role] = found
        elif role in required:
            raise InputError(
                f"{source} has no {role} column among {listed(names)}. Name it with --columns "
                f"{role}=NAME, or by its number. For a nested one, {NESTED}."
            )
    time = time or (_with_other_parts(single.pop("time"), free) if "time" in single else [])
    if "label" not in given:
        usual = (name for name in free if free[name] in USUAL_LABELS.split())
        labels = [LabelRule(name) for name in sorted(usual, key=plain)]
    sign = -1 if given.get("utc_offset", "").startswith("-") else 1
    roles = Roles(single, time, labels, view, features, sign)
    if {*roles.besides_time} & {*time} or single.get("user", "") == single.get("item"):
        raise InputError("--columns gives the user, the item or the time a second role.")

    user, offset = single.get("user", ""), single.get("utc_offset", "")
    others = [name for name in free if free[name].endswith("id") and name not in roles.besides_time]
    if free.get(user) in _SESSION.split() and others:
        fix = f"Choose, as in --columns user={user}."
        raise InputError(
            f"{source}: the user may be the session, or one of {listed(others)}. {fix}"
        )
    if free.get(offset) == "timezoneoffset" and not options.timezone:
        raise InputError(
            f"{source}: {offset!r} may be minutes west of UTC, as browsers write them, or east. "
            f"Use --columns utc_offset=-{offset} for west, or utc_offset={offset} for east."
        )
    return roles


def _recognise(role: str, free: dict[str, str], names: list[str], source: str) -> str:
    patterns = [tier.replace(" ", "|") for tier in USUAL_NAMES[role]]
    tiers = ([name for name in free if re.fullmatch(tier, free[name])] for tier in patterns)
    found = next(filter(None, tiers), [""])
    if len(found) > 1:
        raise InputError(
            f"{source}: the {role} could be {' or '.join(map(repr, found))}. Choose by name or "
            f"number, as in --columns {role}={names.index(found[0]) + 1}."
        )
    return found[0]


def _with_other_parts(column: str, free: dict[str, str]) -> list[str]:
    named = {spelled: name for name, spelled in free.items()}
    if free[column] == "time" and "date" in named:
        return [named["date"], column]
    parts = [named[part] for part in takewhile(named.__contains__, _DATE_PARTS)]
    return parts if column in parts else [column]


def _label(names: list[str], source: str, text: str) -> LabelRule:
    if match := re.fullmatch(r"(.+?)\s*>=\s*(-?\d+(?:\.\d+)?)", text):
        return LabelRule(_find(names, source, match[1]), float(match[2]), ANY_NUMBER)
    column, _, value = (text, "", "") if text in names else text.partition("=")
    return LabelRule(_find(names, source, column.strip()), equals=value.strip() or None)


def _find(names: list[str], source: str, column: str) -> str:
    found = [name for name in names if plain(name) == plain(column) != ""]
    if column in names or ("." in column and column.partition(".")[0] in names):
        return column
    if len(found) > 1:
        raise InputError(f"{source} has several columns named {column!r}. Give its number instead.")
    if not found and not (column.isdecimal() and 1 <= int(column) <= len(names)):
        raise unknown(f"column of {source}", column, names)
    return found[0] if found else names[int(column) - 1]


def listed(names: list[str]) -> str:
    return ", ".join(repr(name[:30]) for name in names[:20]) + (", ..." if len(names) > 20 else "")
