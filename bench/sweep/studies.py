"""Reading the file that describes an ablation study."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from bench.defaults import SUITE_FOLDER
from bench.errors import InputError, unknown, validated
from bench.records.records import Study
from bench.records.setup import Positive
from bench.sweep.toml_files import flatten, read_toml

_BUILT_IN = SUITE_FOLDER / "studies"


@dataclass(frozen=True)
class StudyFile:
    arms: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]
    """Each arm's settings. The others are compared with the first."""
    name: str = "study"
    description: str = ""
    encodings: list[str] = field(default_factory=list)
    tasks: list[str] = field(default_factory=list)
    set: dict[str, Any] = field(default_factory=dict)
    """What every arm has."""
    published: dict[str, Any] = field(default_factory=dict)

    @property
    def about(self) -> Study:
        return Study(self.name, self.description, self.encodings, self.published)

    def settings_of(self, arm: str) -> dict[str, Any]:
        return dict(flatten(self.set)) | dict(flatten(self.arms[arm]))


@dataclass(frozen=True)
class _Published:
    labels: list[str]
    ne: dict[str, list[Positive]] = field(default_factory=dict)
    auc: dict[str, list[Positive]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if {len(row) for row in (*self.ne.values(), *self.auc.values())} != {len(self.labels)}:
            raise InputError("`ne` or `auc` must give each encoding one number per label.")


def study_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def study_from(study: str | Path | Mapping[str, Any]) -> StudyFile:
    """From a built-in study's name, a file's path, or a mapping with a file's keys."""
    where = "the study"
    if isinstance(study, str | Path):
        path = _BUILT_IN / f"{study}.toml" if study in study_names() else Path(study)
        if not path.suffix and not path.is_file():
            raise unknown("study", str(study), study_names())
        study, where = {"name": path.stem} | read_toml(path), str(path)
    parsed: StudyFile = validated(StudyFile, study, where=where)
    if parsed.published:
        validated(_Published, parsed.published, where=f"[published] of {where}")
    return parsed
