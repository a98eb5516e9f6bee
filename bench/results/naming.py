"""Names for set-ups that tell a folder's tables apart. They are for display, and never parsed."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from bench.grouping import grouped
from bench.records.records import Listing
from bench.records.setup import DataVersion, SetUp
from bench.records.spec import PROTOCOL_VERSION


@dataclass(frozen=True)
class TableName:
    dataset: str
    """With its version, unless it is the latest."""
    task: str
    setup: str
    synthetic: bool = False
    is_outdated: bool = False
    protocol: int = PROTOCOL_VERSION

    @property
    def dataset_title(self) -> str:
        return self.dataset + (" (synthetic)" if self.synthetic else "")

    @property
    def title(self) -> str:
        title = f"{self.dataset_title} · {self.task} · {self.setup}"
        is_marked = self.protocol == PROTOCOL_VERSION or "~protocol" in self.setup
        return title if is_marked else f"{title} (protocol {self.protocol})"


def version_name(data: DataVersion) -> str:
    """Like `events.csv@2024-03-16`, by the day of its last event."""
    if not data.rows:
        return f"{data.name}@{data.fingerprint[:6]}"
    return f"{data.name}@{datetime.fromtimestamp(data.last_time, UTC):%Y-%m-%d}"


def table_names(listings: Sequence[Listing]) -> dict[SetUp, TableName]:
    """From listings, oldest first. Where two would share a name, the later keeps it."""
    setups = list(dict.fromkeys(listing.setup for listing in reversed(listings)))
    setups.sort(key=lambda setup: -setup.protocol)
    datasets = _dataset_names(setups)
    names = _setup_names(setups, datasets)
    return {
        setup: TableName(
            dataset=datasets[setup],
            task=setup.task,
            setup=names[setup],
            synthetic=setup.data.synthetic,
            is_outdated=datasets[setup] != setup.data.name,
            protocol=setup.protocol,
        )
        for setup in setups
    }


def _dataset_names(newest_first: list[SetUp]) -> dict[SetUp, str]:
    names = {}
    for versions in grouped(newest_first, lambda setup: setup.data.name).values():
        latest_rows = versions[0].data.rows
        # Reading options change the fingerprint too, and make no new version.
        for alike in grouped(versions, lambda setup: setup.reading).values():
            taken: dict[str, str] = {}
            for setup in alike:
                data = setup.data
                has_grown = data.rows and latest_rows and data.rows != latest_rows
                is_latest = data.fingerprint == alike[0].data.fingerprint and not has_grown
                name = version_name(data)
                if taken.setdefault(name, data.fingerprint) != data.fingerprint:
                    name += f"-{data.fingerprint[:4]}"
                names[setup] = data.name if is_latest else name
    return names


def _setup_names(newest_first: list[SetUp], datasets: dict[SetUp, str]) -> dict[SetUp, str]:
    names = {}
    alike = grouped(newest_first, lambda setup: (datasets[setup], setup.task, setup.name))
    for namesakes in alike.values():
        for protocol, (latest, *earlier) in grouped(
            namesakes, lambda setup: setup.protocol
        ).items():
            name = latest.name + f"~protocol-{protocol}" * (latest is not namesakes[0])
            names[latest] = name
            budgets = [setup.trials for setup in (latest, *earlier)]
            for setup in earlier:
                has_own_budget = budgets.count(setup.trials) == 1
                mark = f"{setup.trials}-trials" if has_own_budget else setup.id[:4]
                names[setup] = f"{name}~{mark}"
    return names
