import shutil
from pathlib import Path

import pytest


@pytest.fixture
def golden(tmp_path, in_process):
    """A copy of this folder's logs, plug-in and stored results, in the test's own folder."""
    ignored = shutil.ignore_patterns("test_*", "conftest.py", "__pycache__")
    return shutil.copytree(Path(__file__).parent, tmp_path, ignore=ignored, dirs_exist_ok=True)
