"""A data set's time audit, with its name and credit."""

from typing import Any

from bench.analysis.audit import AUDIT_VERSION, audit
from bench.data.load import Data
from bench.data.split import Split
from bench.storage import digest
from bench.store.records import Finding
from bench.store.store import Store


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
