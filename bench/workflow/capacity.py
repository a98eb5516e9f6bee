"""`capacity`: fitting each encoding to each shape, and storing what it explains."""

from collections.abc import Sequence
from functools import partial

from bench.analysis.capacity import CAPACITY_VERSION, SHAPES, share_explained
from bench.errors import NotApplicable, describe
from bench.model.registry import ENCODINGS
from bench.plugins.watchdog import SLOW, watched
from bench.storage import digest
from bench.store.records import Finding
from bench.store.store import Store
from bench.terminal import say
from bench.workflow.request import Method


def measure_capacity(encodings: Sequence[Method], store: Store) -> tuple[list[Finding], bool]:
    """Each one's finding, made unless it is stored; and whether any failed."""
    findings, failed = [], False
    for method in encodings:
        key = "capacity-" + digest(CAPACITY_VERSION, method.code.identity, dict(method.options))
        try:
            finding = store.finding(key) or _fitted(key, method)
        except NotApplicable as reason:
            say(f"{method.name} is left out: {reason}.")
        except Exception as error:  # a plug-in's fault should not cost the other rows
            say(f"Failed: {method.name}: {describe(error)}. `check {method.name}` may say why.")
            failed = True
        else:
            store.add(finding)
            findings.append(finding)
    return findings, failed


def _fitted(key: str, method: Method) -> Finding:
    make = partial(ENCODINGS.get(method.name), **method.options)
    with watched(method.code.files, SLOW):
        shares = {name: share_explained(make, shape) for name, shape in SHAPES.items()}
    say(f"Fitted {method.name}.")
    options = (f"{name}={value}" for name, value in sorted(method.options.items()))
    return Finding(
        key, "capacity", {"encoding": " ".join([method.name, *options]), "shares": shares}
    )
