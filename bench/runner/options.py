"""What a user asked for, checked and typed: options, the keys of `--set`, and studies."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, get_type_hints
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PlainValidator,
    PositiveInt,
)

from bench.data.options import ReadOptions, parse_columns
from bench.data.split import parse_cuts
from bench.defaults import DEFAULT_OUT, DEFAULT_PROFILE, SUITE_FOLDER
from bench.errors import InputError, unknown, validated
from bench.plugins.encodings import ENCODINGS, option_types
from bench.plugins.loading import Module, copies_of
from bench.records.records import Study
from bench.records.setup import RETIRED, NonNegative, Positive, Settings, without_retired
from bench.storage import cache_folder, digest, write_text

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


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as TOML ({error}). Correct it.") from error


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested tables as the dotted keys of `--set`."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


_SETTINGS = get_type_hints(Settings, include_extras=True)
_READING = get_type_hints(ReadOptions) | {
    "min_events": NonNegativeInt,
    "label_window": Annotated[NonNegative, Field(lt=1e10)],
}
del _READING["columns"], _READING["query"]  # which have options of their own


@dataclass(frozen=True)
class Overrides:
    settings: dict[str, Any] = field(default_factory=dict)
    reading: dict[str, Any] = field(default_factory=dict)
    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Per encoding."""

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> "Overrides":
        parsed = cls()
        current, retired = without_retired({key: _text(value) for key, value in values.items()})
        for key, text in retired:
            raise InputError(f"{key}={text} is retired, and always {RETIRED[key]}. Leave it out.")
        for key, text in current.items():
            if "." in key:
                encoding, _, option = key.rpartition(".")
                value = validated(_option_type(encoding, option), text, key)
                parsed.options.setdefault(encoding, {})[option] = value
            elif key in _SETTINGS:
                parsed.settings[key] = validated(_SETTINGS[key], text, key)
            elif key in _READING:
                parsed.reading[key] = validated(_READING[key], text, key)
            else:
                raise unknown("setting", key, [*_SETTINGS, *_READING])
        if "cuts" in parsed.settings:
            parse_cuts(parsed.settings["cuts"])
        if zone := parsed.reading.get("timezone"):
            _check_zone(zone)
        return parsed

    def read_options(self, columns: str, query: str) -> ReadOptions:
        return ReadOptions(parse_columns(columns), query=query, **self.reading)


def _check_zone(zone: str) -> None:
    try:
        ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        near = get_close_matches(zone, available_timezones(), n=1, cutoff=0.5) or ["Europe/Paris"]
        message = f"Unknown timezone {zone!r}. Use an IANA name, such as {near[0]}."
        raise InputError(message) from None


def _option_type(encoding: str, option: str) -> Any:
    types = option_types(ENCODINGS.get(encoding))
    if option not in types:
        raise unknown(f"option of {encoding}", option, types)
    return {bool: bool, int: int, float: FiniteFloat}.get(types[option], str)


def _text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip()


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
    saved = read_toml(path)
    copies = _unpacked(validated(list[Module], saved.pop("sources", []), "sources", str(path)))
    options = parsed_options(saved, str(path))
    # Paths are relative to the working folder, but a recipe's copies lie beside the recipe.
    plugins = [file if file.exists() else path.parent / file for file in options.plugins]
    return replace(options, plugins=[*copies, *plugins])


def _unpacked(sources: list[Module]) -> list[Path]:
    """A recipe of record format 2 holds its plug-ins' text. Returns their files in the cache."""
    texts, plugins = copies_of(sources)
    folder = cache_folder() / "recipes" / digest(texts)
    for name, text in texts.items():
        write_text(folder / name, text)
    return [folder / name for name in plugins]
