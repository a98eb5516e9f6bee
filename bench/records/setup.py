"""What decides a result: settings, the spec of a run, and the set-up of a table."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from bench.data.dataset import Dataset
from bench.data.events import EventLog
from bench.data.placebo import Placebo
from bench.data.split import DEFAULT_CUTS, Split, SplitKind
from bench.defaults import profile_named
from bench.errors import InputError
from bench.storage import digest

SEARCHED = ("lr", "dropout", "weight_decay")
"""What tuning varies for every encoding, unless `--set` has fixed it."""
_OF_THE_SPLIT = ("split", "cuts", "origins", "horizon")
_OF_THE_TASK = (*_OF_THE_SPLIT, "time_is", "query_time", "placebo", "metrics")

Pairs = tuple[tuple[str, Any], ...]
"""Sorted keys of `--set`, with their values."""
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class Settings:
    """All that decides a run, beyond its data, task, encoding and seed."""

    d_model: PositiveInt = 32
    heads: PositiveInt = 2
    layers: PositiveInt = 2
    max_length: PositiveInt = 50
    feed_forward: PositiveInt = 2
    """The feed-forward layer's width, in multiples of `d_model`."""
    head_widths: str = "64"
    """Hidden layers of the engagement head, like `512x256`."""
    dropout: Annotated[NonNegative, Field(le=0.99)] = 0.1
    residual_scale: Positive = 1.0
    attention_scale: NonNegative = 0.0
    """0 for the usual 1/√head."""
    lr: Positive = 0.006
    weight_decay: NonNegative = 0.0
    schedule: Literal["constant", "cosine"] = "constant"
    batch_size: NonNegativeInt = 0
    """In windows; 0 for as many as hold some two thousand events."""
    epochs: PositiveInt = 1000
    """So many that early stopping ends a run."""
    patience: NonNegativeInt = 3
    """Validations without a better result before training may stop; 0 never stops early."""
    negatives: NonNegativeInt = 8192
    """In next-item training, the items that are sampled beside a batch's own; 0 takes them all."""
    precision: Literal["float32", "bfloat16"] = "float32"
    threads: PositiveInt = 1
    split: SplitKind = "time"
    query_time: Literal["request", "last-event"] = "request"
    time_is: Literal["auto", "start", "end"] = "auto"
    """When an event was stamped. `auto` is `start`, but stops at a log that looks like `end`."""
    placebo: Placebo = "none"
    test_length: NonNegativeInt = 0
    """The window at test, if it is to differ from `max_length`."""
    backbone: str = "strong"
    metrics: str = ""
    """More than the task's usual ones, with commas between."""
    cuts: str = DEFAULT_CUTS
    origins: PositiveInt = 5
    horizon: Positive = 0.01
    """The share of the events in each rolling origin's validation part, and in its test part."""

    def __post_init__(self) -> None:
        if 2 * self.origins * self.horizon >= 1:
            raise InputError(
                f"origins={self.origins} with horizon={self.horizon} leave nothing to train on. "
                "Each origin takes two horizons, so lower either."
            )
        if self.d_model % self.heads or self.d_model < 2 * self.heads:
            raise InputError(
                f"d_model={self.d_model} does not divide into heads={self.heads} of width 2 or "
                "more. Choose a d_model that is a multiple of heads."
            )
        if not all(part.isdecimal() and int(part) for part in self.head_widths.split("x")):
            raise InputError(f"head_widths is {self.head_widths!r}; write it like 64 or 512x256.")

    @classmethod
    def of_profile(cls, name: str) -> "Settings":
        """Return the settings of the profile with this name."""
        return cls(**profile_named(name).settings)

    def departures(self, other: "Settings") -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value != getattr(other, key)}

    def for_dataset(self, dataset: Dataset | None) -> "Settings":
        """Return these settings, with `time_is=auto` as `end` if the data set says that it is."""
        if dataset and dataset.stamped_at_end and self.time_is == "auto":
            return replace(self, time_is="end")
        return self

    def splits_of(self, log: EventLog) -> list[Split]:
        """One, or one for each rolling origin; always made on the true times."""
        if self.split == "rolling":
            return Split.rolling(log, self.origins, self.horizon)
        return [Split.of(log, self.split, self.cuts)]

    def without_the_model(self) -> "Settings":
        """Those that decide a rival's result."""
        return Settings(**{key: getattr(self, key) for key in _OF_THE_TASK})


PROTOCOL_VERSION = 4
"""Goes up whenever a change to the harness changes results."""


@dataclass(frozen=True)
class Trial:
    search: str
    """The id of the search that it belongs to: one encoding's tuning on one data set and task."""
    number: int
    parameters: dict[str, Any] = field(default_factory=dict)
    """What was proposed, under the names of the search space; also in settings and options."""


@dataclass(frozen=True)
class RunSpec:
    """It holds no name that is only for display, so one result serves every table that needs it."""

    fingerprint: str
    task: str
    method: str
    """The name of an encoding or a rival."""
    code: str
    """The method's identity."""
    is_rival: bool = False
    seed: int = 0
    settings: Settings = field(default_factory=Settings)
    options: dict[str, Any] = field(default_factory=dict)
    backbone_code: str = ""
    metrics_code: str = ""
    device: str = "cpu"
    """Only its kind."""
    trial: Trial | None = None
    """None for a final run, which alone reads test data."""
    protocol: int = PROTOCOL_VERSION
    retired: Pairs = ()
    """The settings that an earlier release gave this run, and that no longer exist."""

    @cached_property
    def variant(self) -> str:
        """Equal for runs that differ only in their seed or device, and so may be pooled."""
        pooled = replace(self, seed=0, device="", trial=None)
        return digest(vars(pooled) | {"settings": vars(self.settings)})

    @cached_property
    def run_id(self) -> str:
        """The key under which a new result is stored."""
        return digest(self.variant, self.seed, self.device, self.trial and self.trial.search)

    @cached_property
    def model_key(self) -> str:
        """Equal for runs that train the same model, however they then test it."""
        training = replace(self.settings, test_length=0, metrics="")
        variant = replace(self, settings=training, metrics_code="").variant
        return digest(variant, self.seed, self.trial is None)

    def search_id(self, fixed: tuple[str, ...]) -> str:
        """Of the search that starts from this run, and leaves the settings `fixed` as they are."""
        return digest(self.without_test_settings().variant, sorted(fixed))

    def without_test_settings(self) -> "RunSpec":
        """More metrics are nothing to a trial, which has no test."""
        return replace(self, settings=replace(self.settings, metrics=""), metrics_code="")

    @property
    def title(self) -> str:
        if self.is_rival:
            return self.method
        which = f"trial {self.trial.number}" if self.trial else f"seed {self.seed}"
        return f"{self.method} {which}"


@dataclass(frozen=True)
class DataVersion:
    """A data set as it was when it was read."""

    name: str
    fingerprint: str
    synthetic: bool = False
    origin: str = field(default="", compare=False)
    """Tells apart two sources that have one name."""
    rows: int = field(default=0, compare=False)
    """As read, before any option dropped some; 0 if unknown."""
    last_time: int = field(default=0, compare=False)

    def named_apart(self, others: "list[DataVersion]") -> "DataVersion":
        """With a suffix, if `others` have its name only for other sources with other events."""
        namesakes = [other for other in others if other.name == self.name]
        is_known = self.origin in (other.origin for other in namesakes)
        is_known |= self.fingerprint in (other.fingerprint for other in namesakes)
        if is_known or not namesakes:
            return self
        return replace(self, name=f"{self.name}~{self.origin[:4]}")


@dataclass(frozen=True)
class MetricInfo:
    """Enough to show a metric without its plug-in."""

    name: str
    title: str
    lower_is_better: bool

    @property
    def heading(self) -> str:
        return f"{self.title} {'↓' if self.lower_is_better else '↑'}"


@dataclass(frozen=True)
class SetUp:
    data: DataVersion
    task: str
    profile: str
    settings: Settings
    """Before tuning."""
    reading: Pairs = ()
    options: Pairs = ()
    """Like `("rope.base", 500.0)`."""
    trials: int = 0
    """The tuning budget of every encoding."""
    fixed: tuple[str, ...] = ()
    """The settings that tuning would have searched, had `--set` not fixed them."""
    backbone_code: str = ""
    metrics_code: str = ""
    protocol: int = PROTOCOL_VERSION
    retired: Pairs = ()
    """The settings that an earlier release gave this table, and that no longer exist."""
    more_metrics: tuple[MetricInfo, ...] = field(default=(), compare=False)
    profile_settings: Settings = field(default_factory=Settings, compare=False)
    """The profile's settings when the table was made. The table keeps its name if they change."""
    caveats: tuple[str, ...] = field(default=(), compare=False)
    """Warnings about the rules under which an earlier release made this table."""

    @cached_property
    def id(self) -> str:
        """A hash of the set-up, for the names of files. To compare set-ups, use `==`."""
        values = asdict(self)
        for only_for_display in ("more_metrics", "profile_settings", "caveats"):
            del values[only_for_display]
        values["data"] = self.data.name, self.data.fingerprint
        values["options"] = [(key, value_text(value)) for key, value in self.options]
        return digest(values)

    @property
    def departures(self) -> dict[str, Any]:
        """The keys and values of `--set` that make this set-up differ from its profile."""
        changed = self.settings.departures(self.profile_settings)
        fixed = {key: getattr(self.settings, key) for key in self.fixed}
        return changed | fixed | dict((*self.retired, *self.reading, *self.options))

    @property
    def name(self) -> str:
        """Like `quick+tuned+epochs=5`. It is for people, and is never parsed."""
        pairs = (f"{key}={value_text(value)}" for key, value in sorted(self.departures.items()))
        return "+".join([self.profile, *(["tuned"] if self.trials else []), *pairs])

    @property
    def stem(self) -> str:
        """Words for a file's name, which stay the same when its data gets a later version."""
        return f"{self.data.name} {self.task} {self.name}"

    @property
    def is_current(self) -> bool:
        """Whether its results are of today's protocol. No others are ever reused."""
        return self.protocol == PROTOCOL_VERSION

    def with_budget(self, trials: int) -> "SetUp":
        """Without trials nothing is searched, so no setting counts as fixed."""
        return replace(self, trials=trials, fixed=self.fixed if trials else ())

    def before_tuning(self) -> "SetUp":
        """That of the searches behind it."""
        return replace(self, trials=0)

    def without_data(self) -> "SetUp":
        """Equal for set-ups that differ in nothing but their data."""
        return replace(self, data=DataVersion("", "", self.data.synthetic))


def value_text(value: object) -> str:
    """Return the value of a setting as a user would type it, so `30` and not `30.0`."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
