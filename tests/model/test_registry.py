"""A run's id must change whenever the code that it would run does."""

import importlib
import sys

from bench import check_encoding, encoding_class
from bench.experiment.job import ClassSource
from bench.model.registry import source_digest
from bench.plugins import load_plugin
from tests.logs import readme_example

EXAMPLE = readme_example("Add an encoding")
WRAPPER = """
import bench

@bench.register_encoding("wrapper")
class Wrapper(bench.Encoding):
    def __init__(self, dims):
        super().__init__(dims)
        self.inner = bench.create_encoding("recency-bias", dims)
"""
CELL = """
from bench import Encoding, register_encoding

def penalty(distance):
    return RATE * distance

@register_encoding("typed-in")
class TypedIn(Encoding):
    def __init__(self, dims):
        super().__init__(dims)

    def bias(self, query, key):
        return penalty(query.distance(key))
"""


def test_a_reloaded_module_counts_as_edited(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (file := tmp_path / "reloaded.py").write_text(EXAMPLE)
    before = source_digest(importlib.import_module("reloaded").RecencyBias)
    file.write_text(EXAMPLE.replace("0.1", "5.125"))
    assert source_digest(encoding_class("recency-bias")) == before  # the old code still runs
    assert source_digest(importlib.reload(sys.modules["reloaded"]).RecencyBias) != before
    del sys.modules["reloaded"]


def test_a_wrapped_plug_in_is_hashed_and_sent_with_its_wrapper(tmp_path):
    (tmp_path / "outer.py").write_text(WRAPPER)
    digests = set()
    for rate in ("0.1", "0.25"):
        (tmp_path / "inner.py").write_text(EXAMPLE.replace("0.1", rate))
        for name in ("inner.py", "outer.py"):
            load_plugin(tmp_path / name)
        digests.add(source_digest(encoding_class("wrapper")))
    modules = ClassSource.of(encoding_class("wrapper")).modules
    assert [file for _, file, _ in modules] == [str(tmp_path / n) for n in ("inner.py", "outer.py")]
    assert len(digests) == 2


def test_a_notebooks_class_changes_with_its_helpers_and_their_constants():
    def digest_of(cell, rate):
        exec(cell, {"__name__": "notebook", "RATE": rate})
        return source_digest(encoding_class("typed-in"))

    usual = digest_of(CELL, 1)
    assert digest_of(CELL, 1) == usual
    assert usual not in (digest_of(CELL, 2), digest_of(CELL.replace("RATE *", "RATE +"), 1))


def test_the_tutorials_encoding_is_sound(tmp_path):
    (tmp_path / "shift.py").write_text(
        readme_example("Adding an encoding", "docs/adding-an-encoding.md")
    )
    load_plugin(tmp_path / "shift.py")
    report = check_encoding("shift-rope", hours=17)
    assert report, report
    assert report.facts["uses time"] and report.facts["keeps fused attention"]
