"""Making records fit to commit: small, and free of local paths. No metric changes."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.analysis.tables import Tables
from bench.store.records import Record, RequestRecord, RunRecord
from bench.store.serialisation import to_json
from benchmarks.reference.evidence import own_settings
from benchmarks.reference.plan import PROBED, SEEDS


def shrunk(record: RunRecord, keep_weights: bool = False, keep_slices: bool = False) -> RunRecord:
    """Influences in half precision, and curves to six decimals."""
    if not keep_weights:
        record = replace(record, encoding_state={})
    if not keep_slices:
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


def without_paths(request: RequestRecord) -> RequestRecord:
    plugins = [replace(module, file=Path(module.file).name) for module in request.plugins]
    return replace(request, plugins=plugins)


def shrink(tables: Tables) -> None:
    """Keeps only the weights and slices that something shows."""
    with_slices, with_weights = set(), set()
    for board in tables.leaderboards:
        if board.setup.profile != "quick" or own_settings(board.setup):
            continue
        with_slices |= {record.id for record in board.records}
        row = board.row("siren-rope")
        if row and board.name.dataset in PROBED and not board.setup.trials:
            with_weights |= {record.id for record in row.records[:SEEDS]}

    store = tables.store
    pairs: list[tuple[Record, Record]] = [(each, without_paths(each)) for each in store.requests()]
    for result in store.results():
        pairs.append((result, shrunk(result, result.id in with_weights, result.id in with_slices)))
    for record, small in pairs:
        if to_json(small) != to_json(record):
            store.add(small)
