"""The `runs` folder of an output folder: one JSON file per record, read once and kept in step."""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from bench.errors import InputError
from bench.records.format_1 import OldRun, migrate, read_old
from bench.records.records import (
    FORMAT_VERSION,
    Body,
    Finding,
    NotUnderstood,
    Record,
    RequestRecord,
    RunRecord,
    from_body,
    to_json,
)
from bench.records.setup import DataVersion, RunSpec
from bench.storage import write_text
from bench.terminal import say


class Store:
    """Opening it writes nothing: records of an earlier format are migrated in memory."""

    def __init__(self, out: Path, writes: bool = True) -> None:
        """Without `writes`, what is added stays in memory."""
        self._writes = writes
        self.folder = out / "runs"
        self._records: dict[str, Record] = {}
        self._trials: dict[str, dict[int, RunRecord]] = defaultdict(dict)
        self.added: list[Record] = []
        """Since it was opened."""
        old = [file for path in sorted(self.folder.glob("*.json")) if (file := self._read(path))]
        for record in migrate(old):
            if self._is_news(record):
                self._remember(record)

    def _read(self, path: Path) -> OldRun | Body | None:
        """Returns a record of format 1, which is migrated with the others. Remembers any other."""
        try:
            body = json.loads(path.read_bytes())
            if body["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer Clockwise. Upgrade this one.")
            if body["format_version"] == 1:
                return read_old(body)
            self._remember(from_body(body, path.stem))
        except NotUnderstood as what:
            say(
                f"{path} has {what}, which this Clockwise does not know. It is kept, but left "
                "out of the tables. Upgrade Clockwise to see it."
            )
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, zlib.error):
            say(f"{path} is damaged and is left out. The command that made it will redo it.")
        return None

    def _remember(self, record: Record) -> None:
        self._records[record.id] = record
        if isinstance(record, RunRecord) and record.spec.trial:
            trials, number = self._trials[record.spec.trial.search], record.spec.trial.number
            if number not in trials or trials[number].created <= record.created:
                trials[number] = record

    def _is_news(self, record: Record) -> bool:
        known = self._records.get(record.id)
        if isinstance(known, RequestRecord) and isinstance(record, RequestRecord):
            return known.requested < record.requested
        return known is None or (isinstance(known, RunRecord) and known.status == "failed")

    def add(self, record: Record) -> None:
        if self._writes:
            write_text(self.folder / f"{record.id}.json", to_json(record))
        self.added.append(record)
        self._remember(record)

    def merge(self, other: "Store") -> int:
        """Take the records that are new here, or that failed here. Returns how many."""
        return self.take(other._records.values())

    def take(self, records: Iterable[Record]) -> int:
        taken = 0
        versions = self.data_versions()
        for record in records:
            if isinstance(record, RequestRecord):
                record = _named_apart(record, versions)
            if self._is_news(record):
                self.add(record)
                taken += 1
        return taken

    def result(self, run_id: str) -> RunRecord | None:
        record = self._records.get(run_id)
        return record if isinstance(record, RunRecord) else None

    def settled(self, spec: RunSpec) -> RunRecord | None:
        """The run's result, unless it is still to be done or to be tried again."""
        record = self.result(spec.run_id)
        return record if record and record.is_settled else None

    def results(self) -> list[RunRecord]:
        return [record for record in self._records.values() if isinstance(record, RunRecord)]

    def trials(self, search: str) -> list[RunRecord]:
        """By number, up to the first that is missing. Of two with one number, the later."""
        found = self._trials.get(search, {})
        count = next(number for number in range(len(found) + 1) if number not in found)
        return [found[number] for number in range(count)]

    def requests(self) -> list[RequestRecord]:
        """Oldest first."""
        found = (record for record in self._records.values() if isinstance(record, RequestRecord))
        return sorted(found, key=lambda request: (request.requested, request.id))

    def finding(self, finding_id: str) -> Finding | None:
        record = self._records.get(finding_id)
        return record if isinstance(record, Finding) else None

    def findings(self, kind: str) -> list[Finding]:
        """Oldest first."""
        found = (r for r in self._records.values() if isinstance(r, Finding) and r.kind == kind)
        return sorted(found, key=lambda finding: finding.created)

    def data_versions(self) -> list[DataVersion]:
        return [listing.setup.data for request in self.requests() for listing in request.listings]


def _named_apart(request: RequestRecord, others: list[DataVersion]) -> RequestRecord:
    listings = []
    for listing in request.listings:
        setup = replace(listing.setup, data=listing.setup.data.named_apart(others))
        listings.append(replace(listing, setup=setup))
    return replace(request, listings=listings)
