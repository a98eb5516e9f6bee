"""The time audit as a table and a picture."""

from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bench.results.render.chapter import Chapter, Exhibit, data_anchor
from bench.results.render.plots import NEUTRAL, Picture, period_axis
from bench.results.render.table import Table
from bench.results.tables import Tables
from bench.storage import file_stem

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


def audit_picture(audit: dict[str, Any]) -> Picture:
    stem = file_stem(f"audit {audit['name']}", audit["fingerprint"])
    content = audit["name"], audit["fingerprint"]
    return Picture(stem, content, partial(audit_plot, audit))


def audit_plot(audit: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(10, 5.6))
    (gaps, hours, days), (spectrum, hour_rates, day_rates) = figure.subplots(2, 3)
    gaps.barh(list(audit["gaps"]), list(audit["gaps"].values()), color=NEUTRAL)
    gaps.invert_yaxis()
    gaps.set(title="Gaps between a user's events", xlabel="share")
    zone = "local" if audit["local_time"] else "UTC, or as written"
    for activity, rates, key, slots, title in (
        (hours, hour_rates, "by_hour", range(24), f"hour ({zone})"),
        (days, day_rates, "by_weekday", WEEKDAYS, "weekday"),
    ):
        activity.bar(slots, audit[key]["activity"], color=NEUTRAL)
        activity.set(title=f"Activity by {title}", ylabel="share")
        rates.set_title(f"Label rate by {title.partition(' ')[0]}")
        for name, values in audit[key]["label_rates"].items():
            rates.plot(slots, np.array(values, float), ".-", label=f" {name}")
        if audit["labels"]:
            rates.set_ylim(0, 1.25 * rates.get_ylim()[1])
            rates.set_xlim(activity.get_xlim())
            rates.legend(ncols=3, fontsize=7, loc="upper left", columnspacing=0.8)
        else:
            rates.text(0.5, 0.5, "no labels", ha="center")
            rates.set(xticks=[], yticks=[])
    for name, each in audit["spectrum"].items():
        spectrum.plot(np.log(each["period_hours"]), each["strength"], linewidth=0.8, label=name)
    period_axis(spectrum)
    spectrum.set(title="Users' spectrum", ylabel="power over its surroundings")
    spectrum.set_ylim(0, max(2.5, 1.15 * spectrum.get_ylim()[1]))
    spectrum.legend(ncols=2, fontsize=7, loc="upper left")
    figure.suptitle(audit["name"] + " (synthetic)" * audit["synthetic"], x=0.01, ha="left")
    return figure


def audit_chapter(tables: Tables) -> Chapter:
    """One audit for each version of each data set, as read with the fewest options."""
    exhibits: dict[str, Exhibit] = {}
    for setup in sorted(tables.names, key=lambda setup: len(setup.reading)):
        name = tables.names[setup].dataset
        if name not in exhibits and (stored := tables.audit_of(setup)):
            audit = stored | {"name": name}
            table, picture = audit_table(audit), audit_picture(audit)
            exhibits[name] = Exhibit(table, picture, anchor=data_anchor(name))
    return Chapter("Data", exhibits=[exhibits[name] for name in sorted(exhibits)])
