"""What a user asked for, from the command line, a configuration file or Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    NonNegativeInt,
    PlainValidator,
    PositiveInt,
)

from bench.data.options import ReadOptions, parse_columns
from bench.defaults import DEFAULT_OUT, DEFAULT_PROFILE, profile_named
from bench.errors import InputError, validated
from bench.records.setup import Settings
from bench.sweep.overrides import Overrides
from bench.sweep.studies import StudyFile, study_from
from bench.sweep.toml_files import flatten, read_toml

_OTHER_NAMES = {"plugin": "plugins", "set": "settings"}


def split_names(names: object) -> list[str]:
    """From `a,b`, or a list of such."""
    joined = ",".join(map(str, _listed(names)))
    return [name.strip() for name in joined.split(",") if name.strip()]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]


def _named_sources(value: Any) -> list[tuple[str, Any]]:
    """A file's path may have a comma in it."""
    if isinstance(value, Mapping):
        return list(value.items())
    sources: list[Any] = []
    for source in _listed(value):
        is_whole = not isinstance(source, str) or (len(source) < 256 and Path(source).exists())
        sources += [source] if is_whole else split_names(source)
    return [("", source) for source in sources]


def _rivals(value: object) -> list[str]:
    return [name for name in split_names(value) if name != "none"]


def _columns(value: Any) -> str:
    """From `{"user": "uid", "label": ["a", "b"]}` to the text that `--columns` takes."""
    if isinstance(value, Mapping):
        value = [f"{role}={name}" for role, names in value.items() for name in _listed(names)]
    return ",".join(map(str, _listed(value)))


def _settings(value: Any) -> dict[str, object]:
    if isinstance(value, Mapping):
        return dict(flatten(value))
    pairs = [str(pair).partition("=") for pair in _listed(value)]
    for key, equals, _ in pairs:
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, as in --set epochs=5; not {key!r}.")
    return {key.strip(): text for key, _, text in pairs}


_Names = Annotated[Sequence[str], BeforeValidator(split_names)]
_Path = Annotated[Path, AfterValidator(Path.expanduser)]


@dataclass(frozen=True)
class Options:
    """An empty list or a None stands for the profile's."""

    datasets: Annotated[Sequence[tuple[str, Any]], BeforeValidator(_named_sources)] = ()
    """Each name, path or DataFrame, after the name to show for it if it is not to have its own."""
    encodings: _Names = ()
    rivals: Annotated[Sequence[str] | None, BeforeValidator(_rivals)] = None
    tasks: _Names = ()
    out: _Path = Path(DEFAULT_OUT)
    profile: str = DEFAULT_PROFILE
    seeds: PositiveInt | dict[str, PositiveInt | list[NonNegativeInt]] | None = None
    """How many. A recipe gives that per encoding, or else the seeds themselves."""
    trials: NonNegativeInt | None = None
    jobs: PositiveInt | None = None
    device: str = "auto"
    scheduler: str | None = None
    plugins: Annotated[Sequence[_Path], BeforeValidator(_listed)] = ()
    columns: Annotated[str, BeforeValidator(_columns)] = ""
    query: str = ""
    settings: Annotated[dict[str, object], BeforeValidator(_settings)] = field(default_factory=dict)
    baseline: str | None = None
    all: bool = False
    """Skip the data sets that cannot be had, and add advice and the kernel table."""
    against: _Path | None = None
    study: Annotated[StudyFile | None, PlainValidator(study_from)] = None
    fingerprint: str = ""
    """Of the events that a recipe's table was made from."""
    code: dict[str, str] = field(default_factory=dict)
    """The identities of a recipe's encodings."""
    given: frozenset[str] = frozenset()
    """The options that the command itself names, and not its configuration file."""

    @cached_property
    def overrides(self) -> Overrides:
        """The checked values of `--set`. Load the plug-ins first, since it may name them."""
        return Overrides.parse(self.settings)

    @cached_property
    def run_settings(self) -> Settings:
        """The profile's settings, with those of `--set` in their place."""
        return Settings(**{**profile_named(self.profile).settings, **self.overrides.settings})

    @cached_property
    def read_options(self) -> ReadOptions:
        """How logs are to be read, from `--columns`, `--query` and `--set`."""
        return ReadOptions(parse_columns(self.columns), query=self.query, **self.overrides.reading)


def parsed_options(keys: Mapping[str, Any], where: str = "") -> Options:
    """From a configuration file's keys, or a recipe's."""
    named = {_OTHER_NAMES.get(key, key): value for key, value in keys.items()}
    options: Options = validated(Options, named, where=where)
    return options


def options_from(arguments: Mapping[str, Any]) -> Options:
    """Those of the file `config`, if any, with the other arguments in their place."""
    given = {_OTHER_NAMES.get(key, key): value for key, value in arguments.items()}
    given = {key: value for key, value in given.items() if value is not None}
    saved = read_config(Path(given.pop("config"))) if "config" in given else Options()
    options = validated(Options, given)
    for name in given.keys() & {"datasets", "encodings", "rivals", "tasks"}:
        if isinstance(given[name], tuple) and given[name] and not split_names(given[name]):
            raise InputError(f"--{name} is empty. Give names, or leave it out for the usual.")
    # A file of the same name replaces a recipe's copy.
    replaced = {path.name for path in options.plugins} if saved.fingerprint else set()
    plugins = [*(path for path in saved.plugins if path.name not in replaced), *options.plugins]
    changes: dict[str, Any] = {key: getattr(options, key) for key in given}
    changes |= {"plugins": plugins, "settings": saved.settings | options.settings}
    return replace(saved, **changes, given=frozenset(given))


def read_config(path: Path) -> Options:
    """Return the options that a configuration file or a recipe holds."""
    options = parsed_options(read_toml(path), str(path))
    # Paths are relative to the working folder, but a recipe's copies lie beside the recipe.
    plugins = [file if file.exists() else path.parent / file for file in options.plugins]
    return replace(options, plugins=plugins)
