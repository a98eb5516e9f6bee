"""The time audit as text."""

from datetime import UTC, datetime
from typing import Any

from bench.report.table import Table

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_BARS = "·▁▂▃▄▅▆▇█"


def audit_table(audit: dict[str, Any]) -> Table:
    first, last = (
        f"{datetime.fromtimestamp(audit[f'{end}_time'], UTC):%Y-%m-%d}" for end in ("first", "last")
    )
    zone = "local time" if audit["local_time"] else "UTC, or as written"
    labels = ", ".join(f"{name} {rate:.1%}" for name, rate in audit["labels"].items())
    by_item = "yes: a leak under ties=file" if audit["ties_ordered_by_item"] else "no"
    facts = {
        "licence": audit["licence"],
        "citation": audit["citation"],
        "rows read": f"{audit['rows']:,}",
        "events / users / items": "{events:,} / {users:,} / {items:,}".format(**audit),
        "labels": labels or "none, so only next-item can run",
        "categories": str(audit["categories"] or "none"),
        "span": f"{first} to {last}",
        "resolution": audit["resolution"],
        "tied with the previous event": f"{audit['tied_share']:.1%}",
        "gaps of a minute or less": f"{audit['within_a_minute_share']:.1%}",
        "ties ordered by item id": by_item,
        "gaps, from 0 s to over a year": _spark(list(audit["gaps"].values())),
    }
    for slots, title in (("by_hour", "hour, 0-23"), ("by_weekday", "weekday, Mon-Sun")):
        facts[f"activity by {title}"] = f"{_spark(audit[slots]['activity'])} ({zone})"
        for name, rates in audit[slots]["label_rates"].items():
            known = [rate for rate in rates if rate is not None]
            facts[f"{name} by {title}"] = f"{_spark(rates)} {min(known):.0%} to {max(known):.0%}"
    for name, spectrum in audit["spectrum"].items():
        peaks = ", ".join(f"{hours:g} h" for hours in spectrum["peak_hours"])
        facts[f"spectral peaks in {name}"] = peaks or "none"
    for rhythm in audit["own_rhythms"]:
        facts[f"own rhythm of {rhythm['of']}, per {rhythm['period']}"] = (
            f"{'yes' if rhythm['found'] else 'no'} "
            f"(agreement {rhythm['agreement']:+.3f}, p = {rhythm['p_value']:.3f})"
        )
    for part in ("train", "valid", "test"):
        sizes = audit["split"][part]
        unseen = "; unseen: {unseen_users:,} users, {unseen_items:,} items" * (part != "train")
        facts[f"{part} ({audit['split']['kind']} split)"] = (
            "{events:,} events of {users:,} users" + unseen
        ).format(**sizes)
    notes = list(audit["notes"])
    if audit["sampled_users"] < audit["users"]:
        notes.append(
            f"Distributions and rhythms are from a sample of {audit['sampled_users']:,} users."
        )
    title = f"{audit['name']}{' (synthetic)' * audit['synthetic']}"
    rows = [[name, value] for name, value in facts.items() if value]
    return Table(title, ["fact", "value"], rows, [*notes, audit["conclusion"]])


def _spark(values: list[Any]) -> str:
    top = max(value or 0 for value in values) or 1
    return "".join(_BARS[round(8 * (value or 0) / top)] for value in values)
