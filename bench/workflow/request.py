"""What a user asked for, from the command line, a configuration file or Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from bench.tasks.catalogue import DEFAULT_BASELINE

if TYPE_CHECKING:
    import pandas as pd

    Source = str | Path | pd.DataFrame

DEFAULT_OUT = "results/local"


@dataclass(frozen=True)
class Request:
    """An empty list or a None stands for the profile's."""

    datasets: "Sequence[tuple[str, Source]]" = ()
    """Each with the name to show for it, if it is not to have its own."""
    encodings: Sequence[str] = ()
    tasks: Sequence[str] = ()
    out: Path = Path(DEFAULT_OUT)
    profile: str = "quick"
    seeds: int | None = None
    trials: int | None = None
    jobs: int | None = None
    device: str = "auto"
    scheduler: str | None = None
    plugins: Sequence[str | Path] = ()
    columns: str = ""
    settings: Mapping[str, object] = field(default_factory=dict)
    baseline: str = DEFAULT_BASELINE
    everything: bool = False
    """`--all`: skip the data sets that cannot be had, and add the kernel table."""


def split_names(names: str | Sequence[str]) -> list[str]:
    """From `a,b`, or a list of such."""
    joined = names if isinstance(names, str) else ",".join(names)
    return [name.strip() for name in joined.split(",") if name.strip()]


def columns_text(columns: str | Mapping[str, str | Sequence[str]]) -> str:
    """From `{"user": "uid", "label": ["a", "b"]}` to the text that `--columns` takes."""
    if isinstance(columns, str):
        return columns
    listed = {role: v if isinstance(v, list | tuple) else [v] for role, v in columns.items()}
    return ",".join(f"{role}={name}" for role, names in listed.items() for name in names)


def split_sources(values: Sequence[str]) -> list[str]:
    """The same for data sets, except that a file's path may have a comma in it."""
    parts = ([v] if len(v) < 256 and Path(v).is_file() else split_names(v) for v in values)
    return [source for part in parts for source in part]
