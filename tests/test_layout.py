import ast

import pytest

from tests.logs import ROOT

PARTS = ["data", "model", "tasks", "experiment", "analysis", "report", "workflow", "cli"]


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
