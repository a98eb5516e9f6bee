"""Ablation studies: TOML files that name a few arms, each a set of `--set` values."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.errors import InputError, unknown

_BUILT_IN = Path(__file__).with_name("studies")
_KEYS = {
    "description": str,
    "encodings": list,
    "tasks": list,
    "set": dict,
    "arms": dict,
    "published": dict,
}


@dataclass(frozen=True)
class Ablation:
    name: str
    description: str
    encodings: list[str]
    tasks: list[str]
    arms: dict[str, dict[str, Any]]
    """Each arm's settings. The others are compared with the first."""
    published: dict[str, Any]
    """`labels`, and per metric and encoding a published value for each of them."""

    @property
    def sets(self) -> list[str]:
        """The keys that the study sets itself."""
        return sorted({key for arm in self.arms.values() for key in arm})


def study_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def load_ablation(name_or_path: str) -> Ablation:
    path = (
        _BUILT_IN / f"{name_or_path}.toml" if name_or_path in study_names() else Path(name_or_path)
    )
    if not path.suffix and not path.is_file():
        raise unknown("study", name_or_path, study_names())
    study = read_toml(path)
    for key, value in study.items():
        if key not in _KEYS:
            raise unknown(f"key in {path}:", key, _KEYS)
        if not isinstance(value, _KEYS[key]):
            wanted = {str: "text", list: "a list", dict: "a table"}[_KEYS[key]]
            raise InputError(f"In {path}, {key} must be {wanted}.")
    arms = study.get("arms", {})
    if not arms or not all(isinstance(arm, dict) for arm in arms.values()):
        raise InputError(f"{path} needs its arms as tables, like [arms.defaults].")
    published = study.get("published", {})
    if published and not _is_whole(published):
        raise InputError(
            f"In {path}, [published] needs `labels`, and tables `ne` or `auc` that give each "
            "encoding one number above 0 per label."
        )
    shared = dict(flatten(study.get("set", {})))
    return Ablation(
        path.stem,
        study.get("description", ""),
        list(map(str, study.get("encodings", []))),
        list(map(str, study.get("tasks", []))),
        {name: shared | dict(flatten(arm)) for name, arm in arms.items()},
        published,
    )


def _is_whole(published: dict[str, Any]) -> bool:
    try:
        rows = [row for key in published.keys() - {"labels"} for row in published[key].values()]
        fits = all(len(row) == len(published["labels"]) and min(row) > 0 for row in rows)
    except (AttributeError, KeyError, TypeError, ValueError):
        return False
    return fits and bool(rows) and published.keys() <= {"labels", "ne", "auc"}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as TOML ({error}). Correct it.") from error


def flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested tables as the dotted keys of `--set`."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
