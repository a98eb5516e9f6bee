"""The tests that `primary.toml` declares."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

_DECLARED = tomllib.loads(Path(__file__).with_name("primary.toml").read_text(encoding="utf-8"))

PROFILE: str = _DECLARED["profile"]
TRIALS: int = _DECLARED["trials"]
SEEDS: int = _DECLARED["seeds"]


@dataclass(frozen=True)
class DeclaredTest:
    family: str
    dataset: str
    task: str
    encoding: str
    baseline: str


TESTS = [
    DeclaredTest(family, dataset, task, **comparison)
    for family, logs in _DECLARED["families"].items()
    for dataset, task in logs.items()
    for comparison in _DECLARED["comparisons"]
]

TASK_OF_LOG = {test.dataset: test.task for test in TESTS}
