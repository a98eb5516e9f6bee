"""What the rows of one table share. Rows get a verdict against each other only within one."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from bench.records.settings import Pairs, Settings
from bench.records.spec import PROTOCOL_VERSION
from bench.storage import digest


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
        is_known = any(
            other.origin == self.origin or other.fingerprint == self.fingerprint
            for other in namesakes
        )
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
    """As in `RunSpec`."""
    more_metrics: tuple[MetricInfo, ...] = field(default=(), compare=False)

    @cached_property
    def id(self) -> str:
        """For file names. Set-ups are compared as values."""
        values = asdict(self)
        values |= {"data": (self.data.name, self.data.fingerprint), "more_metrics": None}
        return digest(values | {"options": [(key, _text(value)) for key, value in self.options]})

    @property
    def departures(self) -> dict[str, Any]:
        """The keys of `--set` that make it differ from its profile."""
        changed = self.settings.departures(Settings.of_profile(self.profile))
        fixed = {key: getattr(self.settings, key) for key in self.fixed}
        return changed | fixed | dict((*self.retired, *self.reading, *self.options))

    @property
    def name(self) -> str:
        """Like `quick+tuned+epochs=5`. It is for people, and is never parsed."""
        pairs = (f"{key}={_text(value)}" for key, value in sorted(self.departures.items()))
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


def _text(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
