"""The C kernels' cache, and the structs that they are handed."""

import re
import subprocess
import sys
from typing import get_type_hints

import pytest

from bench.nn import layers, native
from bench.nn.fused import attention
from bench.nn.rotation import c_backend
from bench.tasks.next_item import softmax
from tests.logs import ROOT


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_compiled_file_that_was_cut_short_is_built_again(tmp_path, monkeypatch, kept):
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path))
    (source := tmp_path / "answer.c").write_text("int answer(void) { return 42; }")
    load = f"from bench.nn.native import *; print(library(Path({str(source)!r})).answer())"
    if not native.library(source):
        pytest.skip("no C compiler")
    (built,) = tmp_path.glob("kernels/*/*.so")
    content = built.read_bytes()
    built.unlink()  # this process has the file itself mapped
    built.write_bytes(content[: int(kept * len(content))])
    done = subprocess.run([sys.executable, "-c", load], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "42\n"), done.stderr


@pytest.mark.parametrize(
    ("file", "name", "fields"),
    [
        ("fused/attention.c", "Call", attention.Call),
        ("fused/attention.c", "Operand", attention.Operand),
        ("fused/chain.c", "Call", layers.Call),
        ("fused/chain.c", "Node", layers.NodeFields),
        ("fused/cross_entropy.c", "Call", softmax.Call),
        ("rotation/rotation.c", "Call", c_backend.Call),
        ("rotation/rotation.c", "Operand", c_backend.Operand),
    ],
)
def test_python_and_c_name_the_same_fields_in_the_same_order(file, name, fields):
    source = re.sub(r"/\*.*?\*/", "", (ROOT / "bench/nn" / file).read_text(), flags=re.DOTALL)
    body = re.search(rf"typedef struct {{([^}}]*)}} {name};", source)[1]
    in_c = re.findall(r"(\w+)(?:\[\d\])?[,;]", body)
    in_python = []
    for field, kind in get_type_hints(fields).items():
        in_python += kind._fields if kind in (attention.Terms, attention.Gradients) else [field]
    assert in_python == in_c
