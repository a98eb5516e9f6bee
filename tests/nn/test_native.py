"""The C kernels' cache, and the structs that they are handed."""

import re
import shutil
import subprocess
import sys
from itertools import chain

import pytest
import torch

from bench import encoding_class
from bench.data.load import load
from bench.data.options import ReadOptions
from bench.nn import native
from bench.nn.fused import attention
from bench.nn.rotation import c_backend
from bench.records.setup import Settings
from bench.runner.job import origin_tasks
from bench.runner.training import Trainer
from tests.logs import ROOT


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_compiled_file_that_was_cut_short_is_built_again(tmp_path, monkeypatch, kept):
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path))
    (source := tmp_path / "answer.c").write_text("int answer(void) { return 42; }")
    script = f"from bench.nn.native import *; print(library(Path({str(source)!r})).answer())"
    if not native.library(source):
        pytest.skip("no C compiler")
    (built,) = tmp_path.glob("kernels/*/*.so")
    content = built.read_bytes()
    built.unlink()  # this process has the file itself mapped
    built.write_bytes(content[: int(kept * len(content))])
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "42\n"), done.stderr


def structs_in_c():
    for path in (ROOT / "bench/nn").glob("*/*.c"):
        source = re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)
        for body in re.findall(r"typedef struct {([^}]*)}", source):
            yield tuple(re.findall(r"(\w+)(?:\[\d?\])?[,;]", body))


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
def test_python_and_c_name_the_same_fields_in_the_same_order(log_file, monkeypatch):
    in_python, packed = {attention.Operand._fields}, native.packed
    inlined = attention.Terms, attention.Gradients, attention.Pointing

    def noted(**fields):
        names = (
            value._fields if isinstance(value, inlined) else [n] for n, value in fields.items()
        )
        in_python.add(tuple(chain(*names)))
        in_python.update(map(tuple, fields.get("node", fields.get("operand", ()))))
        return packed(**fields)

    monkeypatch.setattr(native, "packed", noted)
    monkeypatch.setattr(c_backend, "packed", noted)
    settings = Settings(epochs=1)
    (task,) = origin_tasks(load(log_file, ReadOptions()).log, "next-item", settings)
    Trainer(task, encoding_class("rope"), settings, 0, torch.device("cpu")).fit()
    assert len(in_python) == 9 and in_python <= set(structs_in_c())
