"""`report.html`: one file that needs no network, with its pictures also saved beside it."""

import base64
import json
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from bench.analysis.ablation import Ablation
from bench.analysis.leaderboard import Leaderboard
from bench.analysis.tables import Tables
from bench.report import pictures
from bench.report.ablation_tables import ablation_tables
from bench.report.answers import ablation_answer, board_answer
from bench.report.audit_text import audit_table
from bench.report.capacity_table import capacity_table
from bench.report.files import write_files
from bench.report.kernel_tables import kernel_rows, kernel_tables
from bench.report.leaderboard import leaderboard_table, slices_table, summary_tables
from bench.report.pictures import Picture
from bench.report.probe_table import probe_table
from bench.report.recipes import recipes
from bench.report.table import Table
from bench.report.tuning_table import tuning_table

_MACHINE = "Clockwise {clockwise}, Python {python}, torch {torch}; {system}, {cpu}, on {device}."


@dataclass(frozen=True)
class Exhibit:
    table: Table
    picture: Picture | None = None
    details: list[Table] = field(default_factory=list)


def write_page(tables: Tables, out: Path) -> None:
    def picture_uri(picture: Picture) -> str:
        return "data:image/png;base64," + base64.b64encode(picture.saved(out).read_bytes()).decode()

    boards = _boards_to_show(tables)
    answers = [(board.name.title, board_answer(board)) for board in boards]
    answers += [(ablation.title, ablation_answer(ablation)) for ablation in tables.ablations]
    environments = (record.environment for record in tables.store.results() if record.environment)
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    page = template.render(
        answers=answers,
        sections=_sections(tables, boards),
        picture_uri=picture_uri,
        commands=[f"{recipe.command_line} --out NEW" for recipe in recipes(tables)],
        machines=sorted({_MACHINE.format(**environment) for environment in environments}),
        skipped=tables.skipped,
    )
    numbers = {
        f"plots/{pictures.probe_picture(probe).stem}.json": json.dumps(probe.content)
        for probe in tables.probes
    }
    write_files(numbers | {"report.html": page}, out)


def _boards_to_show(tables: Tables) -> list[Leaderboard]:
    """Real contests first. A set-up that only a study's later arm has is in that study's table."""
    later_arms = {
        board.setup for ablation in tables.ablations for board in list(ablation.arms.values())[1:]
    }
    boards = [
        board
        for board in tables.leaderboards
        if board.setup not in later_arms or len(board.encodings) > _most_in_an_arm(board)
    ]
    return sorted(
        boards, key=lambda b: (b.name.is_outdated, len(b.encodings) < 2, b.name.synthetic)
    )


def _most_in_an_arm(board: Leaderboard) -> int:
    listings = (each.listing for each in board.asked if each.listing.arm)
    return len({name for each in listings for name in each.rows if name not in each.rivals})


def _sections(tables: Tables, boards: list[Leaderboard]) -> dict[str, list[Exhibit]]:
    sections = {
        "Leaderboards": [_board_exhibit(tables, board) for board in boards],
        "Across data sets": list(map(Exhibit, summary_tables(boards))),
        "Ablations": [
            each for ablation in tables.ablations for each in _ablation_exhibits(ablation)
        ],
        "Probes": [
            Exhibit(probe_table(p.content), pictures.probe_picture(p)) for p in tables.probes
        ],
        "Capacity": [Exhibit(capacity_table(tables.capacities))] if tables.capacities else [],
        "Tuning": [Exhibit(tuning_table(t), pictures.tuning_picture(t)) for t in tables.tunings],
        "Kernels": list(map(Exhibit, kernel_tables(kernel_rows(tables.kernels)))),
        "Data": [Exhibit(audit_table(a), pictures.audit_picture(a)) for a in tables.audits],
    }
    return {title: exhibits for title, exhibits in sections.items() if exhibits}


def _board_exhibit(tables: Tables, board: Leaderboard) -> Exhibit:
    has_points = board.column("train_targets_per_s") and board.cells
    return Exhibit(
        leaderboard_table(board, tables.audit_of(board.setup)),
        pictures.leaderboard_picture(board) if has_points else None,
        [slices_table(board)] if board.slices else [],
    )


def _ablation_exhibits(ablation: Ablation) -> list[Exhibit]:
    main, *others = ablation_tables(ablation)
    return [Exhibit(main, pictures.ablation_picture(ablation)), *map(Exhibit, others)]
