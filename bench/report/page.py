"""`report.html`: one file that needs no network, with its pictures also saved beside it."""

import base64
import json
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from bench.analysis.ablation import Ablation
from bench.analysis.advice import Advice, all_advice
from bench.analysis.leaderboard import Leaderboard
from bench.analysis.tables import Tables
from bench.report import pictures
from bench.report.ablation_tables import ablation_tables
from bench.report.advice import four_answers, warnings_of
from bench.report.answers import ablation_answer, board_answer
from bench.report.audit_text import audit_table
from bench.report.capacity_table import capacity_table
from bench.report.files import write_files
from bench.report.kernel_tables import kernel_rows, kernel_tables
from bench.report.leaderboard import THROUGHPUT, leaderboard_table, slices_table, summary_tables
from bench.report.pictures import Picture
from bench.report.probe_table import probe_table
from bench.report.recipes import recipes
from bench.report.table import Table
from bench.report.tuning_table import tuning_table
from bench.storage import digest

_MACHINE = "Clockwise {clockwise}, Python {python}, torch {torch}; {system}, {cpu}, on {device}."


@dataclass(frozen=True)
class Exhibit:
    table: Table
    picture: Picture | None = None
    details: list[Table] = field(default_factory=list)
    answer: str = ""
    anchor: str = ""


@dataclass(frozen=True)
class Card:
    """One data set and task."""

    title: str
    setup: str
    answers: dict[str, str]
    warnings: list[str]
    evidence: dict[str, str]
    """Anchors, by what they lead to."""


def write_page(tables: Tables, out: Path) -> None:
    def picture_uri(picture: Picture) -> str:
        return "data:image/png;base64," + base64.b64encode(picture.saved(out).read_bytes()).decode()

    advice = all_advice(tables)
    cited = {board for each in advice for board in (each.board, each.placebo_board)}
    boards = _boards_to_show(tables, cited)
    environments = (record.environment for record in tables.store.results() if record.environment)
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    page = template.render(
        cards=[_card(each) for each in sorted(advice, key=_fullest_first)],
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


def _fullest_first(advice: Advice) -> tuple[bool, bool]:
    return advice.board.name.synthetic, advice.stage == "unplanned" and not advice.placebo


def _card(advice: Advice) -> Card:
    name = advice.board.name
    evidence = {"leaderboard": _anchor(advice.board)}
    if advice.placebo_board:
        evidence["on shuffled gaps"] = _anchor(advice.placebo_board)
    if advice.audit:
        evidence["time audit"] = f"data-{digest(name.dataset)}"
    title = f"{name.dataset_title} · {name.task}"
    return Card(title, name.setup, four_answers(advice), warnings_of(advice), evidence)


def _anchor(board: Leaderboard) -> str:
    return f"table-{board.setup.id}"


def _boards_to_show(tables: Tables, cited: set[Leaderboard | None]) -> list[Leaderboard]:
    """Real contests first. A set-up that only a study's later arm has is in that study's table."""
    later_arms = {
        board.setup for ablation in tables.ablations for board in list(ablation.arms.values())[1:]
    }
    boards = [
        board
        for board in tables.leaderboards
        if board in cited
        or board.setup not in later_arms
        or len(board.encodings) > _most_in_an_arm(board)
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
        "Data": [
            Exhibit(audit_table(a), pictures.audit_picture(a), anchor=f"data-{digest(a['name'])}")
            for a in tables.audits
        ],
    }
    return {title: exhibits for title, exhibits in sections.items() if exhibits}


def _board_exhibit(tables: Tables, board: Leaderboard) -> Exhibit:
    """Its throughput was taken while other runs shared the machine, so it is left out."""
    has_points = any(row.method in board.cells for row in board.encodings)
    return Exhibit(
        leaderboard_table(board, tables.audit_of(board.setup)).without(THROUGHPUT),
        pictures.leaderboard_picture(board) if has_points else None,
        [slices_table(board)] if board.slices else [],
        board_answer(board),
        _anchor(board),
    )


def _ablation_exhibits(ablation: Ablation) -> list[Exhibit]:
    main, *others = ablation_tables(ablation)
    return [
        Exhibit(main, pictures.ablation_picture(ablation), answer=ablation_answer(ablation)),
        *map(Exhibit, others),
    ]
