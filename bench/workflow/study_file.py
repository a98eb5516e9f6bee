"""Ablation studies: TOML files that name a few arms, each a set of `--set` values."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.defaults import SUITE_FOLDER
from bench.errors import InputError, unknown
from bench.workflow.toml_files import flatten, read_toml

_BUILT_IN = SUITE_FOLDER / "studies"
_KEYS = {
    "name": str,
    "description": str,
    "encodings": list,
    "tasks": list,
    "set": dict,
    "arms": dict,
    "published": dict,
}
_KINDS = {str: "text", list: "a list", dict: "a table"}


@dataclass(frozen=True)
class StudyFile:
    name: str
    description: str
    encodings: list[str]
    tasks: list[str]
    arms: dict[str, dict[str, Any]]
    """Each arm's settings. The others are compared with the first."""
    published: dict[str, Any]


def study_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def load_study(name_or_path: str | Path) -> StudyFile:
    is_built_in = name_or_path in study_names()
    path = _BUILT_IN / f"{name_or_path}.toml" if is_built_in else Path(name_or_path)
    if not path.suffix and not path.is_file():
        raise unknown("study", str(name_or_path), study_names())
    return parse_study({"name": path.stem} | read_toml(path), str(path))


def parse_study(table: Mapping[str, Any], where: str) -> StudyFile:
    for key, value in table.items():
        if key not in _KEYS:
            raise unknown(f"key in {where}:", key, _KEYS)
        if not isinstance(value, _KEYS[key]):
            raise InputError(f"In {where}, {key} must be {_KINDS[_KEYS[key]]}.")
    arms = table.get("arms", {})
    if not arms or not all(isinstance(arm, dict) for arm in arms.values()):
        raise InputError(f"{where} needs its arms as tables, like [arms.defaults].")
    published = table.get("published", {})
    if published and not _is_whole(published):
        raise InputError(
            f"In {where}, [published] needs `labels`, and tables `ne` or `auc` that give each "
            "encoding one number above 0 per label."
        )
    shared = dict(flatten(table.get("set", {})))
    return StudyFile(
        name=table.get("name", "study"),
        description=table.get("description", ""),
        encodings=list(map(str, table.get("encodings", []))),
        tasks=list(map(str, table.get("tasks", []))),
        arms={name: shared | dict(flatten(arm)) for name, arm in arms.items()},
        published=published,
    )


def _is_whole(published: dict[str, Any]) -> bool:
    try:
        rows = [row for key in published.keys() - {"labels"} for row in published[key].values()]
        fits = all(len(row) == len(published["labels"]) and min(row) > 0 for row in rows)
    except (AttributeError, KeyError, TypeError, ValueError):
        return False
    return fits and bool(rows) and published.keys() <= {"labels", "ne", "auc"}
