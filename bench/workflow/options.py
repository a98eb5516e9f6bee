"""What a user asked for, as given on the command line, in a configuration file or from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from bench.defaults import DEFAULT_OUT, DEFAULT_PROFILE
from bench.plugins.modules import Module

if TYPE_CHECKING:
    import pandas as pd

    from bench.workflow.study_file import StudyFile

    DataSource = str | Path | pd.DataFrame


@dataclass(frozen=True)
class Expectations:
    """What a recipe says of the table that it repeats."""

    fingerprint: str = ""
    code: Mapping[str, str] = field(default_factory=dict)
    is_overridden: bool = False
    """Whether the command line has changed the recipe's data, so that other events are no error."""


@dataclass(frozen=True)
class Options:
    """An empty list or a None stands for the profile's."""

    datasets: "Sequence[tuple[str, DataSource]]" = ()
    """Each with the name to show for it, if it is not to have its own."""
    encodings: Sequence[str] = ()
    rivals: Sequence[str] | None = None
    tasks: Sequence[str] = ()
    out: Path = Path(DEFAULT_OUT)
    profile: str = DEFAULT_PROFILE
    seeds: int | Mapping[str, int | Sequence[int]] | None = None
    """How many. A recipe gives that per encoding, or else the seeds themselves."""
    trials: int | None = None
    jobs: int | None = None
    device: str = "auto"
    scheduler: str | None = None
    plugins: Sequence[str | Path] = ()
    plugin_texts: Sequence[Module] = ()
    columns: str = ""
    query: str = ""
    settings: Mapping[str, object] = field(default_factory=dict)
    baseline: str | None = None
    everything: bool = False
    """`--all`: skip the data sets that cannot be had, and add the kernel table."""
    study: "StudyFile | None" = None
    expected: Expectations = Expectations()


def split_names(names: str | Sequence[str]) -> list[str]:
    """From `a,b`, or a list of such."""
    joined = names if isinstance(names, str) else ",".join(names)
    return [name.strip() for name in joined.split(",") if name.strip()]


def split_sources(values: Sequence[str]) -> list[str]:
    """The same for data sets, except that a file's path may have a comma in it."""
    sources = []
    for value in values:
        is_file = len(value) < 256 and Path(value).exists()
        sources += [value] if is_file else split_names(value)
    return sources


def columns_text(columns: str | Mapping[str, str | Sequence[str]]) -> str:
    """From `{"user": "uid", "label": ["a", "b"]}` to the text that `--columns` takes."""
    if isinstance(columns, str):
        return columns
    pairs = []
    for role, names in columns.items():
        pairs += [
            f"{role}={name}" for name in (names if isinstance(names, list | tuple) else [names])
        ]
    return ",".join(pairs)
