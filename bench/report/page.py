"""`report.html`: one file that needs no network, with its pictures also saved beside it."""

import base64
import json
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from bench.analysis.ablation import AblationResult
from bench.analysis.comparison import Board
from bench.report import plots
from bench.report.ablation_tables import ablation_tables
from bench.report.answers import ablation_answer, board_answer
from bench.report.audit_text import audit_table
from bench.report.contents import Contents, tuning_table
from bench.report.files import plot_path, save_plot
from bench.report.kernel_tables import kernel_tables
from bench.report.leaderboard import slices_table, summary_tables
from bench.report.probe_exhibit import probe_plot, probe_table
from bench.report.repeating import ablate_command, machines, run_commands
from bench.report.table import Table
from bench.storage import write_text


@dataclass(frozen=True)
class Exhibit:
    table: Table
    picture: bytes = b""
    details: list[Table] = field(default_factory=list)

    @property
    def picture_uri(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.picture).decode()


def write_page(contents: Contents, out: Path) -> None:
    # An ablation's later arms are shown in its own table.
    arms = {board.title for each in contents.ablations for board in list(each.arms.values())[1:]}
    boards = [board for board in contents.boards if board.title not in arms]
    boards.sort(key=lambda board: (_entrants(board) < 2, board.synthetic))  # real contests first
    audits = {audit["name"]: audit for audit in contents.audits}
    sections = {
        "Leaderboards": [_board_exhibit(contents, board) for board in boards],
        "Across data sets": list(map(Exhibit, summary_tables(boards))),
        "Ablations": [each for result in contents.ablations for each in _ablation_exhibits(result)],
        "Probes": [Exhibit(probe_table(each), probe_plot(each)) for each in contents.probes],
        "Tuning": [],
        "Kernels": list(map(Exhibit, kernel_tables(contents.kernels))),
        "Data": [Exhibit(audit_table(each), plots.audit_plot(each)) for each in audits.values()],
    }
    for results in contents.studies:
        table = tuning_table(results)
        curves = {name: study.best_so_far for name, study in results.items()}
        importances = {name: study.importances for name, study in results.items()}
        metric = next(iter(results.values())).metric
        picture = plots.tuning_plot(table.title, metric, curves, importances)
        sections["Tuning"].append(Exhibit(table, picture))
    for exhibit in (each for section in sections.values() for each in section if each.picture):
        save_plot(out, exhibit.table.title, exhibit.picture)

    for probe in contents.probes:
        write_text(plot_path(out, probe["title"]).with_suffix(".json"), json.dumps(probe))

    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    page = (
        jinja2.Environment(autoescape=True, trim_blocks=True)
        .from_string(source)
        .render(
            answers=[(board.title, board_answer(board)) for board in boards]
            + [(result.title, ablation_answer(result)) for result in contents.ablations],
            commands=[command for board in boards for command in run_commands(board)]
            + list(map(ablate_command, contents.ablations)),
            machines=machines(contents.store.finals()),
            skipped=contents.skipped,
            sections={title: exhibits for title, exhibits in sections.items() if exhibits},
        )
    )
    write_text(out / "report.html", page)


def _entrants(board: Board) -> int:
    return sum(not row.trivial for row in board.rows)


def _board_exhibit(contents: Contents, board: Board) -> Exhibit:
    trained = board.column("train_targets_per_s") and board.column(board.primary)
    picture = plots.board_plot(board) if trained else b""
    return Exhibit(
        contents.leaderboard(board), picture, [slices_table(board)] if board.slices else []
    )


def _ablation_exhibits(result: AblationResult) -> list[Exhibit]:
    main, *others = ablation_tables(result)
    return [Exhibit(main, plots.ablation_plot(result)), *map(Exhibit, others)]
