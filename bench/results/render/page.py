"""`report.html`: one file that needs no network, with its pictures also saved beside it."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from bench.results.ablation import Ablation
from bench.results.leaderboard import Leaderboard
from bench.results.render.answers import ablation_answer, board_answer
from bench.results.render.chapter import Chapter, Exhibit, board_anchor
from bench.results.render.files import write_files
from bench.results.render.leaderboards import (
    THROUGHPUT,
    leaderboard_table,
    slices_table,
    summary_tables,
)
from bench.results.render.plots import (
    Picture,
    ablation_picture,
    leaderboard_picture,
    tuning_picture,
)
from bench.results.render.recipes import recipes
from bench.results.render.studies import ablation_tables, tuning_table
from bench.results.tables import Tables

_MACHINE = "Clockwise {clockwise}, Python {python}, torch {torch}; {system}, {cpu}, on {device}."


def write_page(tables: Tables, chapters: Sequence[Chapter], out: Path) -> None:
    def picture_uri(picture: Picture) -> str:
        return "data:image/png;base64," + base64.b64encode(picture.saved(out).read_bytes()).decode()

    cards = [card for chapter in chapters for card in chapter.cards]
    boards = _boards_to_show(
        tables, {anchor for card in cards for anchor in card.evidence.values()}
    )
    sections = _sections(tables, boards) | {chapter.title: chapter.exhibits for chapter in chapters}
    environments = (run.environment for run in tables.store.results() if "cpu" in run.environment)
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    page = template.render(
        cards=cards,
        sections={title: exhibits for title, exhibits in sections.items() if exhibits},
        picture_uri=picture_uri,
        commands=[f"{recipe.command_line} --out NEW" for recipe in recipes(tables)],
        machines=sorted({_MACHINE.format(**environment) for environment in environments}),
        skipped=tables.skipped,
    )
    write_files({"report.html": page}, out)


def _boards_to_show(tables: Tables, cited: set[str]) -> list[Leaderboard]:
    """Real contests first. A set-up that only a study's later arm has is in that study's table."""
    later_arms = {
        board.setup for ablation in tables.ablations for board in list(ablation.arms.values())[1:]
    }
    boards = [
        board
        for board in tables.leaderboards
        if board_anchor(board) in cited
        or board.setup not in later_arms
        or len(board.encodings) > _most_in_an_arm(board)
    ]
    return sorted(
        boards,
        key=lambda b: (
            not b.setup.is_current,
            b.name.is_outdated,
            len(b.encodings) < 2,
            b.name.synthetic,
        ),
    )


def _most_in_an_arm(board: Leaderboard) -> int:
    listings = (each.listing for each in board.asked if each.listing.arm)
    return len({name for each in listings for name in each.rows if name not in each.rivals})


def _sections(tables: Tables, boards: list[Leaderboard]) -> dict[str, list[Exhibit]]:
    return {
        "Leaderboards": [_board_exhibit(tables, board) for board in boards],
        "Across data sets": list(map(Exhibit, summary_tables(boards))),
        "Ablations": [
            each for ablation in tables.ablations for each in _ablation_exhibits(ablation)
        ],
        "Tuning": [Exhibit(tuning_table(t), tuning_picture(t)) for t in tables.tunings],
    }


def _board_exhibit(tables: Tables, board: Leaderboard) -> Exhibit:
    """Its throughput was taken while other runs shared the machine, so it is left out."""
    has_points = any(row.method in board.cells for row in board.encodings)
    return Exhibit(
        leaderboard_table(board, tables.audit_of(board.setup)).without(THROUGHPUT),
        leaderboard_picture(board) if has_points else None,
        [slices_table(board)] if board.slices else [],
        board_answer(board),
        board_anchor(board),
    )


def _ablation_exhibits(ablation: Ablation) -> list[Exhibit]:
    main, *others = ablation_tables(ablation)
    return [
        Exhibit(main, ablation_picture(ablation), answer=ablation_answer(ablation)),
        *map(Exhibit, others),
    ]
