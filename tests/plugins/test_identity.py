"""A plug-in's identity changes whenever the code in its files does."""

import importlib
import sys

import pytest

import bench
from bench import check_encoding
from bench.plugins.encodings import ENCODINGS
from bench.plugins.identity import code_of
from bench.plugins.loading import load_plugins
from tests.logs import event_frame, readme_example

EXAMPLE = readme_example("Add an encoding")
WRAPPER = """
import bench
{before}

@bench.register_encoding("wrapper")
class Wrapper(bench.Encoding):
    def __init__(self, dims, inner="none"):
        super().__init__(dims)
        self.inner = {inner}
"""


@pytest.fixture
def identity(tmp_path):
    """Writes these files, loads those that register something, and gives one's identity."""

    def of(name, **files):
        for stem, text in files.items():
            path = tmp_path / f"{stem.replace('__', '/')}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        load_plugins(tmp_path / f"{s}.py" for s, text in files.items() if "register_" in text)
        return code_of(ENCODINGS, name).identity

    return of


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import torch\n", "# a comment\nimport torch  # another\n\n\n"),
        ("Each head learns", "Every head learns"),
        ("-> torch.Tensor:\n", '-> torch.Tensor:\n        """A new docstring."""\n'),
        ("(min=0)", "(\n            min=0,\n        )"),
    ],
)
def test_comments_docstrings_and_layout_are_no_part_of_it(identity, old, new):
    assert old in EXAMPLE
    edited = EXAMPLE.replace(old, new)
    assert identity("recency-bias", mine=EXAMPLE) == identity("recency-bias", mine=edited)


@pytest.mark.parametrize(
    ("start", "use", "files"),
    [
        ("RATE = 0.25", "RATE", {}),
        ("def rate():\n    return inner()\ndef inner():\n    return 0.25", "rate()", {}),
        ("RATES = {}\nRATES['a'] = 0.25", "RATES['a']", {}),
        ("import helper", "helper.RATE", {"helper": "RATE = 0.25"}),
        ("from helper import rate", "rate()", {"helper": "def rate():\n    return 0.25"}),
        ("import helper", "helper.RATE", {"helper": "from deep import *", "deep": "RATE = 0.25"}),
        ("def late():\n    import helper\n    return helper.R", "late()", {"helper": "R = 0.25"}),
        ("from kit import rates", "rates.RATE", {"kit__rates": "RATE = 0.25"}),
        ("import importlib", "importlib.import_module('helper').R", {"helper": "R = 0.25"}),
    ],
)
def test_whatever_it_reaches_is_part_of_it(identity, start, use, files):
    files = files | {"mine": f"{start}\n" + EXAMPLE.replace("-self.rate", f"-{use} * self.rate")}
    usual = identity("recency-bias", **files)
    commented = {name: f"# hello\n{text}" for name, text in files.items()}
    assert identity("recency-bias", **commented) == usual
    edited = {name: text.replace("0.25", "0.125") for name, text in files.items()}
    assert identity("recency-bias", **edited) != usual


@pytest.mark.parametrize(
    ("before", "inner"),
    [
        ("", "bench.create_encoding('recency-bias', dims)"),
        ("NAME = 'recency-bias'", "bench.create_encoding(NAME, dims)"),
        ("from bench import encoding_class as find", "find('recency-bias')(dims)"),
        ("", "bench.create_encoding(inner, dims)"),
    ],
)
def test_a_wrapped_encoding_is_part_of_it_and_is_sent_first(identity, before, inner):
    outer = WRAPPER.format(before=before, inner=inner)
    usual = identity("wrapper", inner=EXAMPLE, outer=outer)
    assert identity("wrapper", inner=EXAMPLE.replace("0.1", "0.3"), outer=outer) != usual
    modules = code_of(ENCODINGS, "wrapper").modules
    own = [module.file[-8:] for module in modules if not module.is_built_in]
    assert own == ["inner.py", "outer.py"]


def test_a_reloaded_module_counts_as_edited(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (file := tmp_path / "reloaded.py").write_text(EXAMPLE)
    module = importlib.import_module("reloaded")
    before = code_of(ENCODINGS, "recency-bias")
    file.write_text(EXAMPLE.replace("0.1", "5.125"))
    assert code_of(ENCODINGS, "recency-bias") == before  # the old code still runs
    importlib.reload(module)
    assert code_of(ENCODINGS, "recency-bias").identity != before.identity
    del sys.modules["reloaded"]


def test_the_tutorials_encoding_is_sound(tmp_path):
    (tmp_path / "shift.py").write_text(
        readme_example("Adding an encoding", "docs/adding-an-encoding.md")
    )
    load_plugins([tmp_path / "shift.py"])
    report = check_encoding("shift-rope", hours=17)
    assert report, report
    assert report.facts["uses time"] and report.facts["keeps fused attention"]


CELL = """
import dataclasses, numpy as np, torch
from bench import Encoding, register_encoding

@dataclasses.dataclass
class Config:
    rate: float

RATES, CONFIG, RATE = np.zeros(1), Config(0.0), 0.0

@register_encoding("typed-in")
class TypedIn(Encoding):
    def bias(self, query, key):
        return -(RATES[0].item() + CONFIG.rate + RATE) * query.distance(key)[:, None].float()
"""


@pytest.mark.parametrize("change", ["RATES[0] = 2", "CONFIG.rate = 2", "RATE = 2"])
def test_a_notebooks_class_never_gets_a_stale_result(tmp_path, in_process, change):
    def result():
        options = {"out": tmp_path, "rivals": [], "settings": {"epochs": 1}}
        return bench.run(event_frame(), "typed-in", "engagement", **options)["mean"][0]

    notebook = {"__name__": "__main__"}
    exec(CELL, notebook)
    before = result()
    exec(change, notebook)
    assert result() != before
