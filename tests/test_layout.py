import ast

import pytest

import bench
from bench.data.dataset import DATASETS
from bench.model.registry import ENCODINGS
from tests.logs import ROOT

PARTS = ["plugins", "data", "model", "tasks", "backbones", "metrics", "rivals", "checking"]
PARTS += ["store", "experiment", "serving", "analysis", "report", "workflow", "cli"]


def imports_in(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "bench":
                yield node.module


@pytest.mark.parametrize("part", PARTS)
def test_each_part_imports_only_from_those_before_it(part):
    used = {module.split(".")[1] for module in imports_in(f"bench/{part}") if "." in module}
    assert used and used.isdisjoint(PARTS[PARTS.index(part) + 1 :])


@pytest.mark.parametrize("folder", ["encodings", "datasets"])
def test_plug_in_folders_are_no_packages_and_use_only_the_public_api(folder):
    assert not (ROOT / folder / "__init__.py").exists()
    assert set(imports_in(folder)) == {"bench"}


def test_the_harness_names_no_encoding_and_no_data_set():
    names = {*ENCODINGS.names(), *DATASETS.names()} - {"none", "learned"}  # also plain words
    for path in (ROOT / "bench").rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        assert not names & {node.value for node in nodes if isinstance(node, ast.Constant)}, path


def test_every_public_name_exists_and_is_documented():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    for name in bench.__all__:
        assert getattr(bench, name) and f"`{name}" in page, name
