"""Putting the page together from its parts, its template, its style sheet and its script."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from bench.defaults import FEATURED_ENCODING
from bench.results.advice import strongest_advice
from bench.results.tables import Tables
from bench.views.chapter import Chapter, board_anchor, entry_anchor, section_anchor
from bench.views.files import write_files
from bench.views.page.duels import packed_duels
from bench.views.page.entries import entry_views
from bench.views.page.exhibits import boards_to_show, sections_of
from bench.views.page.ranking import ranking_view
from bench.views.plots import leaderboard_picture
from bench.views.recipes import recipes

_MACHINE = "Clockwise {clockwise}, Python {python}, torch {torch}; {system}, {cpu}, on {device}."
_MOST_OPEN_CARDS = 12
"""With more cards than this, the page folds away the figures of each."""


def write_page(tables: Tables, chapters: Sequence[Chapter], out: Path) -> None:
    """Write `report.html` into `out`, and draw the pictures that are missing or out of date."""
    cards = [card for chapter in chapters for card in chapter.cards]
    cited = {anchor for card in cards for anchor in card.evidence.values()}
    cited |= {board_anchor(board) for ranking in tables.overall for board in ranking.boards}
    boards = boards_to_show(tables, cited)
    sections = sections_of(tables, cited) | {
        chapter.title: chapter.exhibits for chapter in chapters
    }
    entries = entry_views(tables, boards)
    entry_anchors = {entry.name: entry_anchor(entry.name) for entry in entries}
    runs = tables.store.results()

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters |= {"linked": _linker(entry_anchors), "with_code": _with_code}
    page = environment.get_template("page.html").render(
        baseline=tables.baseline,
        skipped=tables.skipped,
        rankings=[ranking_view(ranking) for ranking in tables.overall],
        duels=packed_duels(tables.overall),
        first_pair=_first_pair(tables),
        cards=cards,
        most_open_cards=_MOST_OPEN_CARDS,
        unanswered=_unanswered(tables),
        entries=entries,
        entry_anchors=entry_anchors,
        anchors=entry_anchors | {board.name.title: board_anchor(board) for board in boards},
        sections={title: exhibits for title, exhibits in sections.items() if exhibits},
        section_anchor=section_anchor,
        out=out,
        commands=[f"{recipe.command_line} --out NEW" for recipe in recipes(tables)],
        machines=sorted({_MACHINE.format(**r.environment) for r in runs if "cpu" in r.environment}),
    )
    write_files({"report.html": page}, out)
    for board in boards:
        if len(board.encoding_cells) > 1 and not board.setup.confirmation_seeds:
            leaderboard_picture(board).saved(out)  # for MLflow, and for slides


def _first_pair(tables: Tables) -> list[str]:
    """Return the two entries that the page compares when it opens, or none if there are not two.

    They are the best encoding, and the paper's encoding or else the baseline.
    """
    names = [entry.method for ranking in tables.overall for entry in ranking.contenders[:1]]
    ranked = [entry.method for ranking in tables.overall for entry in ranking.standings]
    preferred = (name for name in (FEATURED_ENCODING, tables.baseline) if name in ranked)
    pair = list(dict.fromkeys([*names[:1], *preferred, *ranked]))[:2]
    return pair if len(pair) == 2 else []


def _unanswered(tables: Tables) -> list[str]:
    """Return each data set and task that has a leaderboard, but none that can give an answer."""
    answered = {(a.board.name.dataset, a.board.name.task) for a in strongest_advice(tables)}
    names = (board.name for board in tables.leaderboards if not board.name.is_outdated)
    left = (name for name in names if (name.dataset, name.task) not in answered)
    return list(dict.fromkeys(f"{name.dataset_title} ({name.task})" for name in left))


def _with_code(text: str) -> Markup:
    """Return a text as HTML, with whatever stands between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _linker(anchors: Mapping[str, str]) -> Callable[[str], Markup]:
    """Return a function that turns a text into HTML, in which each of these names is a link."""
    names = "|".join(map(re.escape, sorted(anchors, key=len, reverse=True))) or "(?!)"
    code_or_name = re.compile(rf"(`[^`]+`)|(?<![\w-])({names})(?![\w-])")

    def linked(text: str) -> Markup:
        html, end = Markup(), 0
        for found in code_or_name.finditer(text):
            word = found[0].strip("`")
            shown = Markup("<code>{}</code>").format(word) if found[1] else escape(word)
            if word in anchors:
                shown = Markup('<a href="#{}">{}</a>').format(anchors[word], shown)
            html += text[end : found.start()] + shown
            end = found.end()
        return html + text[end:]

    return linked
