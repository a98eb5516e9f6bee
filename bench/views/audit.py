"""A log's audit as a table, as plots, and as a chapter of the report."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.records.findings import Audit, BySlot
from bench.results.tables import Tables
from bench.storage import file_stem
from bench.views.chapter import Chapter, Exhibit, data_anchor
from bench.views.plots import NEUTRAL, Picture, period_axis
from bench.views.table import Table

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_BARS = "·▁▂▃▄▅▆▇█"


def audit_table(audit: Audit) -> Table:
    """Return a table with a row for each fact, and the conclusion as its last note."""
    facts = (
        _basic_facts(audit)
        | _distribution_facts(audit)
        | _rhythm_facts(audit)
        | _split_facts(audit)
    )
    notes = list(audit.notes)
    if audit.sampled_users < audit.users:
        notes.append(f"Distributions and rhythms are of {audit.sampled_users:,} sampled users.")
    rows = [[name, value] for name, value in facts.items() if value]
    return Table(_title(audit), ["fact", "value"], rows, [*notes, audit.conclusion])


def _title(audit: Audit) -> str:
    return f"{audit.name} (synthetic)" if audit.synthetic else audit.name


def _basic_facts(audit: Audit) -> dict[str, str]:
    """Return the table's rows on the log's source, size, time span and tied timestamps."""
    first = datetime.fromtimestamp(audit.first_time, UTC)
    last = datetime.fromtimestamp(audit.last_time, UTC)
    labels = ", ".join(f"{name} {rate:.1%}" for name, rate in audit.labels.items())
    by_item = "yes: a leak under ties=file" if audit.ties_ordered_by_item else "no"
    return {
        "licence": audit.licence,
        "citation": audit.citation,
        "rows read": f"{audit.rows:,}",
        "events / users / items": f"{audit.events:,} / {audit.users:,} / {audit.items:,}",
        "labels": labels if labels else "none, so only next-item can run",
        "categories": str(audit.categories) if audit.categories else "none",
        "span": f"{first:%Y-%m-%d} to {last:%Y-%m-%d}",
        "resolution": audit.resolution,
        "tied with the previous event": f"{audit.tied_share:.1%}",
        "gaps of a minute or less": f"{audit.within_a_minute_share:.1%}",
        "ties ordered by item id": by_item,
    }


def _distribution_facts(audit: Audit) -> dict[str, str]:
    """Return the table's rows on the gaps, and on activity and labels by hour and weekday."""
    zone = "local time" if audit.local_time else "UTC, or as written"
    facts = {"gaps, from 0 s to over a year": _sparkline(list(audit.gaps.values()))}
    for title, slots in {"hour, 0-23": audit.by_hour, "weekday, Mon-Sun": audit.by_weekday}.items():
        facts[f"activity by {title}"] = f"{_sparkline(slots.activity)} ({zone})"
        for name, rates in slots.label_rates.items():
            known = [rate for rate in rates if rate is not None]
            span = f"{min(known):.0%} to {max(known):.0%}"
            facts[f"{name} by {title}"] = f"{_sparkline(rates)} {span}"
    return facts


def _rhythm_facts(audit: Audit) -> dict[str, str]:
    """Return the table's rows on periodic patterns, of the whole log and of single users."""
    facts = {}
    for name, spectrum in audit.spectrum.items():
        peaks = ", ".join(f"{hours:g} h" for hours in spectrum.peak_hours)
        facts[f"spectral peaks in {name}"] = peaks if peaks else "none"
    for rhythm in audit.own_rhythms:
        evidence = f"agreement {rhythm.agreement:+.3f}, p = {rhythm.p_value:.3f}"
        answer = "yes" if rhythm.found else "no"
        facts[f"own rhythm of {rhythm.of}, per {rhythm.period}"] = f"{answer} ({evidence})"
    return facts


def _split_facts(audit: Audit) -> dict[str, str]:
    """Return the table's rows on the sizes of the training, validation and test parts."""
    split = audit.split
    facts = {}
    for part, size in {"train": split.train, "valid": split.valid, "test": split.test}.items():
        counts = f"{size.events:,} events of {size.users:,} users"
        if part != "train":
            counts += f"; unseen: {size.unseen_users:,} users, {size.unseen_items:,} items"
        facts[f"{part} ({split.kind} split)"] = counts
    return facts


def _sparkline(values: Sequence[float | None]) -> str:
    """Return a small bar chart as text, with one character for each value."""
    heights = [0.0 if value is None else value for value in values]
    tallest = max(heights)
    if tallest == 0:
        return _BARS[0] * len(heights)
    return "".join(_BARS[round(8 * height / tallest)] for height in heights)


def audit_picture(audit: Audit) -> Picture:
    """Return the picture of an audit. It is drawn only when it is saved."""
    stem = file_stem(f"audit {audit.name}", audit.fingerprint)
    content = audit.name, audit.fingerprint
    return Picture(stem, content, partial(audit_plot, audit))


def audit_plot(audit: Audit) -> Figure:
    """Draw a log's gaps, its activity and label rates by hour and weekday, and its spectrum."""
    figure = Figure(figsize=(10, 5.6))
    (gaps, hours, days), (spectrum, hour_rates, day_rates) = figure.subplots(2, 3)
    gaps.barh(list(audit.gaps), list(audit.gaps.values()), color=NEUTRAL)
    gaps.invert_yaxis()
    gaps.set(title="Gaps between a user's events", xlabel="share")

    zone = "local" if audit.local_time else "UTC, or as written"
    has_labels = bool(audit.labels)
    _draw_slots(hours, hour_rates, audit.by_hour, range(24), has_labels)
    hours.set_title(f"Activity by hour ({zone})")
    hour_rates.set_title("Label rate by hour")
    _draw_slots(days, day_rates, audit.by_weekday, WEEKDAYS, has_labels)
    days.set_title("Activity by weekday")
    day_rates.set_title("Label rate by weekday")

    _draw_spectra(spectrum, audit)
    figure.suptitle(_title(audit), x=0.01, ha="left")
    return figure


def _draw_slots(
    activity: Axes,
    rates: Axes,
    by_slot: BySlot,
    slots: Sequence[int] | Sequence[str],
    has_labels: bool,
) -> None:
    """Draw the share of events in each hour or weekday, and each label's rate in them."""
    activity.bar(slots, by_slot.activity, color=NEUTRAL)
    activity.set_ylabel("share")
    for name, values in by_slot.label_rates.items():
        # The space keeps a name that starts with an underscore in the legend.
        rates.plot(slots, np.array(values, float), ".-", label=f" {name}")
    if has_labels:
        rates.set_ylim(0, 1.25 * rates.get_ylim()[1])
        rates.set_xlim(activity.get_xlim())
        rates.legend(ncols=3, fontsize=7, loc="upper left", columnspacing=0.8)
    else:
        rates.text(0.5, 0.5, "no labels", ha="center")
        rates.set(xticks=[], yticks=[])


def _draw_spectra(axes: Axes, audit: Audit) -> None:
    """Draw how strongly the users' activity and labels repeat with each period."""
    for name, spectrum in audit.spectrum.items():
        axes.plot(np.log(spectrum.period_hours), spectrum.strength, linewidth=0.8, label=name)
    period_axis(axes)
    axes.set(title="Users' spectrum", ylabel="power over its surroundings")
    axes.set_ylim(0, max(2.5, 1.15 * axes.get_ylim()[1]))
    axes.legend(ncols=2, fontsize=7, loc="upper left")


def audit_chapter(tables: Tables) -> Chapter:
    """Return the report's chapter on the data, with one audit for each version of a data set.

    If a data set was read in several ways, the audit is of the reading with the fewest options.
    """
    exhibits: dict[str, Exhibit] = {}
    for setup in sorted(tables.names, key=lambda setup: len(setup.reading)):
        name = tables.names[setup].dataset
        if name not in exhibits and (stored := tables.audit_of(setup)):
            audit = replace(stored, name=name)
            exhibits[name] = Exhibit(
                audit_table(audit), audit_picture(audit), anchor=data_anchor(name)
            )
    return Chapter("Data", exhibits=[exhibits[name] for name in sorted(exhibits)])
