"""Making records small enough to commit. No metric changes."""

from dataclasses import replace

import numpy as np

from bench.experiment.records import RecordStore, RunRecord, to_json
from benchmarks.reference.plan import PROBED, SEEDS

_LEADERBOARDS = ("quick", "quick+tuned")


def shrunk(record: RunRecord) -> RunRecord:
    """Influences in half precision, and only the weights and slices that something shows."""
    spec = record.spec
    probed = (spec.encoding, spec.setup) == ("siren-rope", "quick") and spec.dataset in PROBED
    if not probed or spec.seed >= SEEDS:
        record = replace(record, encoding_state={})
    if spec.setup not in _LEADERBOARDS:
        record = replace(record, slices={}, slice_targets={})
    return replace(
        record,
        influence={
            name: sums.astype(np.float16)
            for name, sums in record.influence.items()
            if name in record.metrics or name in record.slices
        },
        curves={
            name: [value and round(value, 6) for value in curve]
            for name, curve in record.curves.items()
        },
    )


def shrink(records: list[RunRecord], store: RecordStore) -> None:
    for record in records:
        if to_json(small := shrunk(record)) != to_json(record):
            store.add(small)
