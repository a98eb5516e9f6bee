"""The commands that would make a table again, and the machines that made it."""

import shlex
from collections.abc import Iterable, Sequence

from bench.analysis.ablation import AblationResult
from bench.analysis.comparison import Board, Row, grouped
from bench.experiment.ablation import study_names
from bench.experiment.records import RunRecord
from bench.experiment.settings import split_setup_name
from bench.tasks.catalogue import DEFAULT_BASELINE


def run_commands(board: Board) -> list[str]:
    """One for each budget of trials and seeds that the board's rows had."""
    budgets = grouped(_trained(board), lambda row: (row.trials, len(row.records)))
    return [
        _command(["run", "--trials", str(trials)], board, rows)
        for (trials, _), rows in sorted(budgets.items())
    ]


def ablate_command(result: AblationResult) -> str:
    name, board = result.study["name"], result.first
    study = name if name in study_names() else f"{name}.toml"
    return _command(["ablate", study], board, _trained(board), result.study.get("sets", ()))


def _trained(board: Board) -> list[Row]:
    return [row for row in board.rows if not row.trivial]


def _command(start: list[str], board: Board, rows: list[Row], left_out: Sequence[str] = ()) -> str:
    profile, pairs = split_setup_name(board.setup)
    words = [*start, "--datasets", board.dataset, "--tasks", board.task]
    words += ["--encodings", ",".join(sorted(row.encoding for row in rows))]
    words += ["--seeds", str(max((len(row.records) for row in rows), default=1))]
    words += ["--profile", profile]
    words += ["--baseline", board.baseline] * (board.baseline != DEFAULT_BASELINE)
    words += [
        w for pair in pairs if pair.partition("=")[0] not in left_out for w in ("--set", pair)
    ]
    return f"python -m bench {shlex.join(words)}"


def machines(records: Iterable[RunRecord]) -> list[str]:
    line = "Clockwise {clockwise}, Python {python}, torch {torch}; {system}, {cpu}, on {device}."
    return sorted({line.format(**record.environment) for record in records if record.environment})
