"""The commands that would make a table again, and the machines that made it."""

import re
import shlex
from collections.abc import Iterable, Sequence

from bench.analysis.ablation import AblationResult
from bench.analysis.comparison import Board
from bench.experiment.ablation import study_names
from bench.experiment.records import RunRecord
from bench.tasks.catalogue import DEFAULT_BASELINE


def run_command(board: Board) -> str:
    trials = max(row.trials for row in board.rows)
    return _command(["run", "--trials", str(trials)], board)


def ablate_command(result: AblationResult) -> str:
    name = result.study["name"]
    study = name if name in study_names() else f"{name}.toml"
    return _command(["ablate", study], result.first, result.study.get("sets", ()))


def _command(start: list[str], board: Board, left_out: Sequence[str] = ()) -> str:
    """A set-up's name is its profile and its `--set` pairs, joined by plus signs."""
    profile, *pairs = re.split(r"\+(?=[^+=]+=)", board.setup)
    trained = [row for row in board.rows if not row.trivial]
    words = [*start, "--datasets", board.dataset, "--tasks", board.task]
    words += ["--encodings", ",".join(sorted(row.encoding for row in trained))]
    words += ["--seeds", str(max((len(row.records) for row in trained), default=1))]
    words += ["--profile", profile.removesuffix("+tuned")]
    words += ["--baseline", board.baseline] * (board.baseline != DEFAULT_BASELINE)
    words += [
        w for pair in pairs if pair.partition("=")[0] not in left_out for w in ("--set", pair)
    ]
    return f"python -m bench {shlex.join(words)}"


def machines(records: Iterable[RunRecord]) -> list[str]:
    line = "Clockwise {clockwise}, Python {python}, torch {torch}; {system}, {cpu}, on {device}."
    return sorted({line.format(**record.environment) for record in records if record.environment})
