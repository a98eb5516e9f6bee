"""The shapes of time that each encoding can express, as a table."""

from typing import Any

from bench.report.table import Table
from bench.store.records import Finding

CAPACITY_COLUMNS = ("encoding", "shape", "explained")


def _latest(findings: list[Finding]) -> dict[str, dict[str, float]]:
    shares = {each.content["encoding"]: each.content["shares"] for each in findings}
    return dict(sorted(shares.items(), key=lambda pair: (-sum(pair[1].values()), pair[0])))


def capacity_lines(findings: list[Finding]) -> list[dict[str, Any]]:
    return [
        {"encoding": encoding, "shape": shape, "explained": share}
        for encoding, shares in _latest(findings).items()
        for shape, share in shares.items()
    ]


def capacity_table(findings: list[Finding]) -> Table:
    latest = _latest(findings)
    shapes = list(next(iter(latest.values()), {}))
    rows = [[name, *(f"{own[shape]:.2f}" for shape in shapes)] for name, own in latest.items()]
    note = (
        "The share of each shape's variance that the fitted attention score explains, on queries "
        "later than those that it was fitted to. A term on the values does not show in a score."
    )
    return Table("Capacity (synthetic shapes)", ["encoding", *shapes], rows, [note])
