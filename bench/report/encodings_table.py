"""The table of encodings in the docs, from the registry and the checker."""

from bench.checking.conformance import CheckReport, show_fact
from bench.model.registry import ENCODINGS, default_options
from bench.report.table import Table


def encodings_table(reports: list[CheckReport]) -> Table:
    facts = list(dict.fromkeys(name for report in reports for name in report.facts))
    rows = []
    for report in sorted(reports, key=lambda report: report.encoding):
        cls = ENCODINGS.get(report.encoding)
        options = ", ".join(
            f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in default_options(cls).items()
        )
        measured = [show_fact(report.facts[fact]) if report else "broken" for fact in facts]
        rows.append([report.encoding, cls.formula, cls.paper, options, *measured])
    return Table("Encodings", ["encoding", "formula", "source", "options", *facts], rows)
