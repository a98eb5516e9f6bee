"""`verify`: check an entry by training a random sample of its runs again. Nothing is written."""

import random
from dataclasses import replace
from pathlib import Path
from statistics import stdev

from bench.errors import InputError
from bench.records.records import RunRecord
from bench.results.leaderboard import Leaderboard
from bench.sweep.options import Options
from bench.terminal import say
from bench.tools.against import Published
from bench.training.environment import devices_for
from bench.training.job import Job, run_job
from bench.views.numbers import number
from bench.views.table import Table

VERIFY_COLUMNS = ("encoding", "dataset", "task", "seed", "claimed", "found", "outcome")
_SAME = 1e-6
_DEVIATIONS = 3
"""Another processor rounds otherwise, which can move a run as far as another seed would."""


def verify_entry(folder: Path, options: Options, runs: int) -> list[dict[str, object]]:
    """A line for each run that was repeated, and for each that breaks its table's rules."""
    entry = Published(folder, replace(options, out=folder.resolve().parent, rivals=[]))
    claims = [
        (board, record)
        for ranking in entry.tables.overall
        for board in ranking.boards
        for row in board.encodings
        for record in row.finished
        if row.method in entry.encodings and board.setup.is_current
    ]
    if not claims:
        raise InputError(f"{folder} has no current runs of {', '.join(entry.encodings)}.")
    lines = [_line(*claim, None, fault) for claim in claims if (fault := _fault(*claim))]
    # The draw is unseeded, so that an entrant cannot know which runs will be looked at.
    for board, record in random.SystemRandom().sample(claims, min(runs, len(claims))):
        (table,) = entry.request_for(board).tables
        method = next(method for method in table.encodings if method.name == record.spec.method)
        if method.code.identity != record.spec.code:
            lines.append(_line(board, record, None, "made by other code"))
            continue
        say(f"Repeating {record.spec.title} on {board.name.title}.")
        job = Job(record.spec, record.spec.title, table.data.folder, method.code, table.other_code)
        again = run_job(job, devices_for(options.device)[0])
        found = again.metrics.get(board.primary.name)
        outcome = f"failed: {again.reason}" if found is None else _outcome(board, record, found)
        lines.append(_line(board, record, found, outcome))
    return lines


def verify_table(folder: str | Path, lines: list[dict[str, object]]) -> Table:
    def cell(value: object) -> str:
        return number(value, ".6f") if value is None or isinstance(value, float) else str(value)

    rows = [list(map(cell, line.values())) for line in lines]
    return Table(f"Runs of {folder}, repeated", list(VERIFY_COLUMNS), rows)


def _fault(board: Leaderboard, record: RunRecord) -> str:
    spec, baseline = record.spec, board.row(board.baseline)
    assert baseline
    if not baseline.is_rival and spec.seed not in baseline.by_seed(board.primary.name):
        return "not one of the table's seeds"
    is_as_set = board.setup.trials or spec.settings == board.setup.settings
    return (
        "" if is_as_set and spec.fingerprint == board.setup.data.fingerprint else "other settings"
    )


def _outcome(board: Leaderboard, record: RunRecord, found: float) -> str:
    metric, baseline = board.primary.name, board.row(board.baseline)
    assert baseline
    distance = abs(found - (record.metrics[metric] or 0.0))
    if distance <= _SAME:
        return "same"
    values = [sample.value for sample in baseline.by_seed(metric).values()]
    is_noise = len(values) > 1 and distance <= _DEVIATIONS * stdev(values)
    return "within noise" if is_noise else "differs"


def _line(
    board: Leaderboard, record: RunRecord, found: float | None, outcome: str
) -> dict[str, object]:
    spec, claimed = record.spec, record.metrics.get(board.primary.name)
    values = spec.method, board.name.dataset, spec.task, spec.seed, claimed, found, outcome
    return dict(zip(VERIFY_COLUMNS, values, strict=True))
