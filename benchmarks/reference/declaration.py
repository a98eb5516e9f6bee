"""The tests that `sealed.toml` declares."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

_DECLARED = tomllib.loads(Path(__file__).with_name("sealed.toml").read_text(encoding="utf-8"))

PROFILE: str = _DECLARED["profile"]
TRIALS: int = _DECLARED["trials"]
SEEDS: int = _DECLARED["seeds"]
TASK_OF_LOG: dict[str, str] = _DECLARED["tables"]


@dataclass(frozen=True)
class DeclaredTest:
    dataset: str
    task: str
    encoding: str
    baseline: str


TESTS = [
    DeclaredTest(dataset, task, **comparison)
    for comparison in _DECLARED["comparisons"]
    for dataset, task in TASK_OF_LOG.items()
]
