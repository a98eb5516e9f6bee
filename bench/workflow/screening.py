"""The quick checks that come before training, so that a leak never tops a leaderboard."""

from contextlib import suppress
from dataclasses import asdict

from bench.analysis import properties
from bench.analysis.conformance import check_encoding
from bench.errors import NotApplicable
from bench.experiment.training import dims_for
from bench.model.tokens import Dims
from bench.plugins import source_of
from bench.storage import cache_folder, digest, write_text
from bench.workflow.selection import Selection


def screen(selection: Selection) -> dict[str, str]:
    """Each broken encoding, with its fault. One that declines the made-up data meets the real."""
    real = [dims_for(arena.split, selection.settings) for arena in selection.arenas]
    faults = {}
    for name in selection.encodings:
        for dims in (selection.dims, *real):
            with suppress(NotApplicable):
                if fault := _fault(selection, name, dims):
                    faults[name] = fault
                break
    return faults


def _fault(selection: Selection, name: str, dims: Dims) -> str:
    """A pass is remembered until the encoding or the checks change."""
    options, source = selection.options(name), selection.sources[name]
    key = digest(source, options, asdict(dims), source_of(properties.__name__))
    passed = cache_folder() / "checked" / key
    if not passed.exists():
        report = check_encoding(name, dims=dims, quick=True, **options)
        for check, advice in report.broken.items():
            return f"it fails the check of {check}: {advice}"
        write_text(passed, name)
    return ""
