"""The time audit of `data`: which temporal signals a log can and cannot show.

To find personal rhythms, each user's events in one cycle (a day or a week) are summed into one
vector on the clock face. A user with a rhythm has vectors that agree from cycle to cycle. Dealing
the vectors out to other users keeps every burst and the population's rhythm, and removes only that
agreement. Neighbouring cycles are not compared, since one session can straddle them.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bench.clock import DAY, FIRST_MONDAY, HOUR, MINUTE, WEEK, phase, resolution
from bench.data.load import Data
from bench.data.split import PARTS, Split
from bench.grouping import sample_events
from bench.nn.training_events import user_spectrum
from bench.records.records import Finding
from bench.records.store import Store
from bench.results.render.files import Chapter, Exhibit, data_anchor
from bench.results.render.plots import NEUTRAL, Picture, period_axis
from bench.results.render.table import Table
from bench.results.tables import Tables
from bench.storage import digest, file_stem

AUDIT_VERSION = 2
SAMPLE_USERS, SAMPLE_EVENTS = 30_000, 500_000
BURSTY = 0.5
"""A log comes in bursts if more than this share of its gaps are a minute or less."""

GAPS = {
    "0 s": 0,
    "≤ 10 s": 10,
    "≤ 1 min": MINUTE,
    "≤ 10 min": 10 * MINUTE,
    "≤ 1 h": HOUR,
    "≤ 6 h": 6 * HOUR,
    "≤ 1 day": DAY,
    "≤ 1 week": WEEK,
    "≤ 30 days": 30 * DAY,
    "≤ 1 year": 365 * DAY,
    "longer": np.inf,
}
_RESOLUTIONS = {DAY: "day", HOUR: "hour", MINUTE: "minute", 1: "second"}


def audit(split: Split) -> dict[str, Any]:
    """Plain data, ready for JSON. Counts are of the whole log; distributions, of sampled users."""
    log = split.log
    events = np.arange(len(log))
    if len(log) > SAMPLE_EVENTS:
        events = sample_events(log.offsets[:-1], log.offsets[1:], SAMPLE_USERS, SAMPLE_EVENTS)
    user = np.unique(log.user_of(events), return_inverse=True)[1]
    time, local, labels = log.time[events], log.local_time(events), log.labels_at(events)
    gaps = (np.diff(time) + np.diff(log.fraction(events)))[np.diff(user) == 0]
    step, span = resolution(time), log.facts["last_time"] - log.facts["first_time"]
    gap_counts = np.bincount(np.searchsorted(list(GAPS.values()), gaps), minlength=len(GAPS))
    spectra = {"activity": user_spectrum(user, time, labels[:, :0])}
    if log.label_names:
        spectra["labels"] = user_spectrum(user, time, labels)

    rates = log.labels.sum(axis=0) / log.is_labelled.sum(axis=0).clip(min=1)
    findings: dict[str, Any] = {
        **log.facts,
        "labels": dict(zip(log.label_names, rates.tolist(), strict=True)),
        "categories": max(0, split.categories - 1),
        "sampled_users": int(user[-1]) + 1,
        "resolution": "sub-second" if log.facts["sub_second"] else _RESOLUTIONS[step],
        "local_time": log.utc_offset is not None,
        "within_a_minute_share": float((gaps <= MINUTE).sum() / max(1, len(gaps))),
        "gaps": dict(zip(GAPS, (gap_counts / max(1, len(gaps))).tolist(), strict=True)),
        "by_hour": _by_slot(local % DAY // HOUR, 24, labels, log.label_names),
        "by_weekday": _by_slot((local - FIRST_MONDAY) % WEEK // DAY, 7, labels, log.label_names),
        "spectrum": {
            name: {
                "period_hours": (1 / spectrum.frequency / HOUR).round(3).tolist(),
                "strength": spectrum.strength.round(2).tolist(),
                "peak_hours": [round(peak.period / HOUR, 1) for peak in spectrum.peaks()[:4]],
            }
            for name, spectrum in spectra.items()
        },
        "own_rhythms": [
            {"of": name, "period": title, "found": rhythm.found, **vars(rhythm)}
            for title, period in (("day", DAY), ("week", WEEK))
            for name, label in [("activity", None), *zip(log.label_names, labels.T, strict=True)]
            if step < period <= span / 3 and (rhythm := own_rhythm(user, local, period, label))
        ],
        "split": {"kind": split.kind, **_part_sizes(split)},
    }
    ascending, ties = log.facts["ties_ascending_share"], log.facts["tied_share"] * len(log)
    findings["ties_ordered_by_item"] = bool(ties >= 30 and ascending > 0.8)
    return findings | {"conclusion": conclusion(findings)}


def _by_slot(slot: np.ndarray, slots: int, labels: np.ndarray, names: list[str]) -> dict[str, Any]:
    counts = np.bincount(slot, minlength=slots)
    rates = {}
    for name, label in zip(names, labels.T, strict=True):
        sums = (np.bincount(slot, values, slots).tolist() for values in (label == 1, label >= 0))
        totals = zip(*sums, strict=True)
        rates[name] = [total / count if count else None for total, count in totals]
    return {"activity": (counts / len(slot)).tolist(), "label_rates": rates}


def _part_sizes(split: Split) -> dict[str, dict[str, int]]:
    newcomer = split.train_end == split.log.offsets[:-1]
    sizes: dict[str, dict[str, int]] = {}
    for part in PARTS:
        starts, ends = split.bounds(part)
        held_out = split.events(part) if part != "train" else np.zeros(0, int)
        unseen = split.log.item[held_out[split.item(held_out) == 0]]
        sizes[part] = {
            "events": split.size(part),
            "users": int((ends > starts).sum()),
            "unseen_users": int(((ends > starts) & newcomer).sum()),
            "unseen_items": len(np.unique(unseen)),
            "events_with_unseen_items": len(unseen),
        }
    return sizes


def conclusion(findings: dict[str, Any]) -> str:
    """In plain words."""
    days = (findings["last_time"] - findings["first_time"]) / DAY
    bursts = findings["within_a_minute_share"]
    can, cannot = ["order"], []
    if findings["resolution"] == "day":
        opening = f"Day-resolution timestamps, {findings['tied_share']:.0%} of them tied."
        can = ["order between days", "gaps of a day or more"]
        cannot = ["time of day", "order within a day"]
    elif bursts > BURSTY:
        opening = f"Events come in bursts: {bursts:.0%} of gaps are a minute or less."
        can.append("where sessions break")
        cannot.append("much about time of day within a history")
    else:
        opening = f"Events are spread out in time, at {findings['resolution']} resolution."
        can.append("gaps")
    if days < 21:
        cannot.append("a weekly cycle (it spans under three weeks)")

    found = []
    for period, adjective in (("day", "daily"), ("week", "weekly")):
        signals = [r["of"] for r in findings["own_rhythms"] if r["period"] == period and r["found"]]
        found += [f"{adjective} in {', '.join(signals)}"] if signals else []
    hidden = [
        f"{hours:g}-hour in {name}"
        for name, spectrum in findings["spectrum"].items()
        for hours in spectrum["peak_hours"][:1]
        if min(abs(turns - round(turns)) / turns for turns in (24 / hours, 168 / hours)) > 0.005
        and abs(hours - 168) > 8
    ]
    if label := findings["told_by_gap"]:
        opening += f" The gap before an event tells its label {label!r}: see --set time_is."
    rhythm = "No personal rhythm was found."
    if found or hidden:
        rhythm = f"Users have rhythms of their own: {'; '.join(found + hidden)}."
    limits = f"; it cannot show {' or '.join(cannot)}" if cannot else ""
    return f"{opening} It can show {' and '.join(can)}{limits}. {rhythm}"


def audit_of(data: Data, split: Split) -> dict[str, Any]:
    return {
        "name": data.name,
        "synthetic": data.synthetic,
        "licence": data.dataset.licence if data.dataset else "",
        "citation": data.dataset.citation if data.dataset else "",
        "fingerprint": data.log.fingerprint,
        **audit(split),
    }


def record_audit(data: Data, split: Split, store: Store) -> None:
    record_id = "audit-" + digest(AUDIT_VERSION, data.name, data.log.fingerprint, split.kind)
    if not store.finding(record_id):
        store.add(Finding(record_id, "audit", audit_of(data, split)))


PERMUTATIONS = 199
_MIN_AGREEMENT = 0.01
_MIN_PAIRS = 100


@dataclass(frozen=True)
class Rhythm:
    agreement: float
    """The mean correlation between two cycles of one user, on a scale from chance, 0, to 1."""
    p_value: float

    @property
    def found(self) -> bool:
        return self.p_value <= 0.01 and self.agreement >= _MIN_AGREEMENT


def own_rhythm(
    user: np.ndarray, local_time: np.ndarray, period: int, label: np.ndarray | None = None
) -> Rhythm | None:
    """Of activity, or of a label. None if too few users come back in later cycles."""
    if label is not None:
        user, local_time, label = (values[label >= 0] for values in (user, local_time, label))
    if not len(user):
        return None
    cycle = (local_time - FIRST_MONDAY) // period
    starts = np.flatnonzero(np.append(True, (np.diff(user) != 0) | (np.diff(cycle) != 0)))
    on_clock = np.exp(1j * phase(local_time, period))
    sizes = np.diff(starts, append=len(user))
    if label is not None:
        # Against the cycle's own rate, so that a drift in taste, met by a habit of visiting at
        # one hour, does not pass for a rhythm. A cycle with one class then says nothing.
        rates = np.add.reduceat(label, starts, dtype=np.float64) / sizes
        on_clock *= label - rates.repeat(sizes)
    vectors = np.add.reduceat(on_clock, starts) / sizes
    if label is not None:
        mixed = (rates > 0) & (rates < 1)
        vectors, starts = vectors[mixed], starts[mixed]
    if len(starts) < 2:
        return None
    vectors = (vectors - vectors.mean()).astype(np.complex64)
    user, cycle = user[starts], cycle[starts]
    firsts = np.flatnonzero(np.append(True, np.diff(user) != 0))
    adjacent = ((np.diff(user) == 0) & (np.diff(cycle) == 1)).astype(np.float32)
    counts = np.diff(firsts, append=len(user))
    pairs = int((counts * (counts - 1)).sum()) - 2 * int(adjacent.sum())
    energy = float(np.vdot(vectors, vectors).real)
    if pairs < _MIN_PAIRS or energy < 1e-6:
        return None

    partners = (counts - 1).repeat(counts) - np.append(adjacent, 0) - np.append(0, adjacent)
    partners = partners.astype(np.float32)

    def agreement(z: np.ndarray) -> float:
        totals = np.add.reduceat(z, firsts)
        of_neighbours = 2 * np.vdot(z[:-1] * adjacent, z[1:]).real
        products = np.vdot(totals, totals).real - energy - of_neighbours
        # Each vector counts once per partner here too, or a few long histories could give over 1.
        return float(products / max(1e-12, np.vdot(z * partners, z).real))

    rng = np.random.default_rng(0)
    chance = np.array([agreement(rng.permutation(vectors)) for _ in range(PERMUTATIONS)])
    seen = agreement(vectors)
    expected = float(chance.mean())
    beyond_chance = max(-1.0, min(1.0, (seen - expected) / max(1e-6, 1 - expected)))
    return Rhythm(beyond_chance, (1 + int((chance >= seen).sum())) / (1 + PERMUTATIONS))


WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_BARS = "·▁▂▃▄▅▆▇█"


def audit_table(audit: dict[str, Any]) -> Table:
    first, last = (datetime.fromtimestamp(audit[f"{end}_time"], UTC) for end in ("first", "last"))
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
        "span": f"{first:%Y-%m-%d} to {last:%Y-%m-%d}",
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
        evidence = "agreement {agreement:+.3f}, p = {p_value:.3f}".format(**rhythm)
        answer = "yes" if rhythm["found"] else "no"
        facts["own rhythm of {of}, per {period}".format(**rhythm)] = f"{answer} ({evidence})"
    for part in ("train", "valid", "test"):
        sizes = audit["split"][part]
        unseen = "; unseen: {unseen_users:,} users, {unseen_items:,} items" * (part != "train")
        counts = "{events:,} events of {users:,} users" + unseen
        facts[f"{part} ({audit['split']['kind']} split)"] = counts.format(**sizes)
    notes = list(audit["notes"])
    if audit["sampled_users"] < audit["users"]:
        notes.append(f"Distributions and rhythms are of {audit['sampled_users']:,} sampled users.")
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
    for name, found in audit["spectrum"].items():
        spectrum.plot(np.log(found["period_hours"]), found["strength"], linewidth=0.8, label=name)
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
