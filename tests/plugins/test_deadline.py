import subprocess
import sys

from tests.logs import ROOT

ENDLESS = """
from bench import Encoding, register_encoding

@register_encoding("endless")
class Endless(Encoding):
    def bias(self, query, key):
        while True:
            try:
                sum(range(99))
            except BaseException:
                continue
"""


def test_a_command_names_an_endless_hook_and_ends(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_HOOK_SECONDS", "2")
    (tmp_path / "mine.py").write_text(ENDLESS)
    command = [sys.executable, "-m", "bench", "check", "endless", "--plugin", tmp_path / "mine.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    assert "`bias` did not return within 2 s (mine.py, line" in done.stderr
    assert "Traceback" not in done.stderr
