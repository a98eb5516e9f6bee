"""What a named data set is, and the registry of them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from bench.data.shards import unpacked
from bench.errors import InputError
from bench.plugins.registry import Registry

if TYPE_CHECKING:
    import pandas as pd

Files = Mapping[str, Path]
"""A data set's files on this machine, by their names."""


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str = ""
    """Like `md5:0e33…`, where one is published."""
    other_urls: tuple[str, ...] = ()
    """Tried in turn if `url` fails. Each gives the same file, or an archive that holds it."""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class WheelCopy:
    """A copy of the events inside a package, for machines that reach only a package index."""

    requirement: str
    checksum: str
    files: tuple[str, ...]
    """Names inside the wheel, the events first."""


@dataclass(frozen=True)
class Dataset:
    """A publisher's files, or a function that makes the events."""

    name: str
    description: str
    licence: str = ""
    citation: str = ""
    download: Download | None = None
    events: tuple[str, ...] = ()
    """The files with the events: inside the download if it is an archive, else its own name."""
    side_files: tuple[str | Download, ...] = ()
    """Files for `categories`, from the same archive or with their own address. May be absent."""
    categories: Callable[[Files], Mapping[str, str]] | None = None
    """Gives each item id its category."""
    make: Callable[[Files], "pd.DataFrame"] | None = None
    """Builds the events, in place of reading the first of `events`."""
    columns: str = ""
    """As for `--columns`."""
    settings: Mapping[str, str | int] = field(default_factory=dict)
    """Defaults for reading, such as `timezone` or `rating_scale`."""
    counts: tuple[int | None, int | None, int | None] = (None, None, None)
    """The published rows, users and items, so that a partial copy cannot pass."""
    wheel_copy: WheelCopy | None = None
    synthetic: bool = False
    """If so, a column `oracle` in the events may hold the first label's true probability."""
    unfit_for: Mapping[str, str] = field(default_factory=dict)
    """Tasks that make no sense on it, with why. One runs only if it is asked for by name."""
    self_contained: bool = False
    """Says that `make` and `categories` read only the files that they are given. Their events are
    then cached; otherwise both are called by every command."""
    files_of: str = ""
    """Another data set whose download it shares."""


DATASETS: Registry[Dataset] = Registry("data set", "datasets", ["bench.datasets"])

Layout = Callable[[list[list[str]]], list[str] | None]
LAYOUTS: Registry[Layout] = Registry("layout", "datasets", ["bench.datasets"])


def register_dataset(dataset: Dataset) -> Dataset:
    """Offer a data set under its name."""
    if not isinstance(dataset, Dataset) or not (dataset.events or dataset.make):
        raise InputError("register_dataset takes a bench.Dataset that has `events` or `make`.")
    DATASETS.add(dataset.name, dataset)
    return dataset


def register_layout(name: str) -> Callable[[Layout], Layout]:
    """Decorator for a function that knows a publisher's headerless files.

    It is given a file's first rows as text, and returns the columns' names, or None.
    """

    def register(layout: Layout) -> Layout:
        LAYOUTS.add(name, layout)
        return layout

    return register


def text_lines(path: Path) -> Iterator[str]:
    """The non-empty lines of a file, unpacked and decoded as any event file is."""
    from bench.data.reading.text import text_blocks

    with unpacked(path) as shards:
        for text in chain.from_iterable(map(text_blocks, shards.values())):
            yield from filter(str.strip, text.split("\n"))
