"""The time audit: which temporal signals a log can and cannot show."""

from typing import Any

import numpy as np

from bench.clock import DAY, FIRST_MONDAY, HOUR, MINUTE, WEEK, resolution
from bench.data.load import Data
from bench.data.split import PARTS, Split
from bench.grouping import sample_events
from bench.nn.training_events import user_spectrum
from bench.records.records import Finding
from bench.records.store import Store
from bench.storage import digest
from bench.tools.audit.rhythms import own_rhythm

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
    events = (
        np.arange(len(log))
        if len(log) <= SAMPLE_EVENTS
        else sample_events(log.offsets[:-1], log.offsets[1:], SAMPLE_USERS, SAMPLE_EVENTS)
    )
    user = np.unique(log.user_of(events), return_inverse=True)[1]
    time, local, labels = log.time[events], log.local_time(events), log.labels[events]
    gaps = (np.diff(time) + np.diff(log.fraction(events)))[np.diff(user) == 0]
    step, span = resolution(time), log.facts["last_time"] - log.facts["first_time"]
    gap_counts = np.bincount(np.searchsorted(list(GAPS.values()), gaps), minlength=len(GAPS))
    spectra = {"activity": user_spectrum(user, time, labels[:, :0])}
    if log.label_names:
        spectra["labels"] = user_spectrum(user, time, labels)

    findings: dict[str, Any] = {
        **log.facts,
        "labels": {name: float(log.labels[:, i].mean()) for i, name in enumerate(log.label_names)},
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
                "period_hours": (1 / each.frequency / HOUR).round(3).tolist(),
                "strength": each.strength.round(2).tolist(),
                "peak_hours": [round(peak.period / HOUR, 1) for peak in each.peaks()[:4]],
            }
            for name, each in spectra.items()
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
    rates = {
        name: [
            s / n if n else None
            for s, n in zip(np.bincount(slot, y, slots).tolist(), counts.tolist(), strict=True)
        ]
        for name, y in zip(names, labels.T, strict=True)
    }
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
        own = [r["of"] for r in findings["own_rhythms"] if r["period"] == period and r["found"]]
        found += [f"{adjective} in {', '.join(own)}"] if own else []
    hidden = [
        f"{hours:g}-hour in {name}"
        for name, spectrum in findings["spectrum"].items()
        for hours in spectrum["peak_hours"][:1]
        if min(abs(turns - round(turns)) / turns for turns in (24 / hours, 168 / hours)) > 0.005
        and abs(hours - 168) > 8
    ]
    rhythm = (
        f"Users have rhythms of their own: {'; '.join(found + hidden)}."
        if found or hidden
        else "No personal rhythm was found."
    )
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
