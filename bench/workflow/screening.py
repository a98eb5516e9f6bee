"""The quick checks that come before training, so that a leak never tops a leaderboard."""

from dataclasses import asdict

from bench.analysis import properties
from bench.analysis.conformance import check_encoding
from bench.errors import NotApplicable
from bench.model.registry import source_digest
from bench.plugins import source_of
from bench.storage import cache_folder, digest, write_text
from bench.workflow.selection import Selection


def screen(selection: Selection) -> dict[str, str]:
    """Each broken encoding, with its fault. A pass is remembered until the source changes."""
    faults = {}
    for name, cls in selection.encodings.items():
        options, dims = selection.options(name), selection.dims
        key = digest(source_digest(cls), options, asdict(dims), source_of(properties.__name__))
        passed = cache_folder() / "checked" / key
        if passed.exists():
            continue
        try:
            report = check_encoding(name, dims=dims, quick=True, **options)
        except NotApplicable:
            continue
        if report:
            write_text(passed, name)
        else:
            check, advice = next(iter(report.broken.items()))
            faults[name] = f"it fails the check of {check}: {advice}"
    return faults
