"""The results of `capacity` as a table, and as a chapter of the report.

An encoding's capacity is how well its attention score can be fitted to known functions of time,
which are called shapes.
"""

from typing import Any

from bench.records.findings import Capacity
from bench.results.tables import Tables
from bench.views.chapter import Chapter, Exhibit
from bench.views.files import pages
from bench.views.table import Table, csv_text

CAPACITY_COLUMNS = ("encoding", "shape", "explained")


def _latest_shares(findings: list[Capacity]) -> dict[str, dict[str, float]]:
    """Return each encoding's latest explained share of each shape, with the best encoding first."""
    shares = {finding.encoding: finding.shares for finding in findings}
    return dict(sorted(shares.items(), key=lambda pair: (-sum(pair[1].values()), pair[0])))


def capacity_lines(findings: list[Capacity]) -> list[dict[str, Any]]:
    """Return the lines of `capacity.csv`: one for each encoding and shape."""
    return [
        {"encoding": encoding, "shape": shape, "explained": share}
        for encoding, shares in _latest_shares(findings).items()
        for shape, share in shares.items()
    ]


def capacity_table(findings: list[Capacity]) -> Table:
    """Return a table of the share of each shape's variance that each encoding explains."""
    latest = _latest_shares(findings)
    shapes = list(next(iter(latest.values()), {}))
    rows = [[name, *(f"{latest[name][shape]:.2f}" for shape in shapes)] for name in latest]
    note = (
        "The share of each shape's variance that the fitted attention score explains, on queries "
        "later than those that it was fitted to. A term on the values does not show in a score."
    )
    return Table("Capacity (synthetic shapes)", ["encoding", *shapes], rows, [note])


def capacity_chapter(tables: Tables) -> Chapter:
    """Return the report's chapter on capacity, which is empty if none has been measured."""
    if not (findings := tables.store.findings(Capacity)):
        return Chapter("Capacity")
    table = capacity_table(findings)
    files = {"capacity.csv": csv_text(CAPACITY_COLUMNS, capacity_lines(findings))}
    return Chapter("Capacity", files | pages("capacity", [table]), [Exhibit(table)])
