"""The tests that `sealed.toml` declares."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

_DECLARED = tomllib.loads(Path(__file__).with_name("sealed.toml").read_text(encoding="utf-8"))

PROFILE: str = _DECLARED["profile"]
TRIALS: int = _DECLARED["trials"]
SEEDS: int = _DECLARED["seeds"]
LOGS_OF_TASK: dict[str, list[str]] = _DECLARED["tables"]
TABLES = [(log, task) for task, logs in LOGS_OF_TASK.items() for log in logs]


@dataclass(frozen=True)
class DeclaredTest:
    dataset: str
    task: str
    encoding: str
    baseline: str


TESTS = [
    DeclaredTest(dataset, task, **comparison)
    for comparison in _DECLARED["comparisons"]
    for dataset, task in TABLES
]
