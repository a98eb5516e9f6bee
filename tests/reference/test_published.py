"""What the README, the docs and results/reference say is what the committed records say."""

import re
import shutil
from dataclasses import replace

import pandas as pd
import pytest

from bench.defaults import PROFILES
from bench.views.files import write_tables
from bench.views.publisher import chapters_of
from benchmarks.reference import REFERENCE, ROOT
from benchmarks.reference.evidence import RIVAL_COLUMN, Evidence
from benchmarks.reference.overview import overview
from benchmarks.reference.pages import BLOCK, TABLES, pages, refreshed_pages
from benchmarks.reference.sizes import curves

FIGURE = re.compile(r"(?<![\w.:/-])\d[\d,]*(?:\.\d{2,}(?![\w.])|(?:\.\d+)?(?:%| times| s\b| GiB))")
NOT_MEASURED = {
    *("0.05", "95%", "80%", "90%", "1%", "5%", "0.01", "0.02", "0.0003", "64 GiB"),  # the protocol
    *(
        "0.006",
        "0.004",
        "0.0015",
        "0.003",
        "0.001",
        "0.025",
        "0.96",
        "0.98",
        "3.11",
        "2.13",
    ),  # settings and versions
    *("0.95", "0.975", "0.08"),  # a rival's decay, the intervals' quantile, and a guard's limit
    "30 times",  # a time limit
    *("0.044", "0.4%", "0.3%", "2.4%", "1.8%"),  # the paper's
}


@pytest.fixture(scope="module")
def evidence(reference_tables):
    return Evidence(reference_tables)


def test_every_table_in_the_docs_is_what_the_records_give(evidence):
    for path, text in refreshed_pages(evidence).items():
        assert path.read_text(encoding="utf-8") == text, "run python -m benchmarks.reference docs"
    shown = {name for path in pages() for name in BLOCK.findall(path.read_text(encoding="utf-8"))}
    assert shown == set(TABLES)


def sections_of(path):
    """The text under each heading of a page, by the heading's anchor."""
    text = re.sub(r"```.*?```", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    parts = re.split(r"^#+ (.*)", text, flags=re.MULTILINE)[1:]
    anchors = (re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in parts[::2])
    return dict(zip(anchors, parts[1::2], strict=True))


def links_in(path, text):
    """The file and the anchor of each link within the repository."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", text):
        file, _, anchor = link.partition("#")
        yield (path.parent / file if file else path), anchor


def test_a_figure_in_prose_is_in_a_table_of_its_section_or_of_one_that_its_paragraph_links():
    unfounded = []
    for path in set(pages()) - {ROOT / "docs/encodings.md"}:  # its formulas are checked elsewhere
        for section in sections_of(path).values():
            for paragraph in re.split(r"\n\n|\n(?=- )", BLOCK.sub("", section)):
                quoted = set(FIGURE.findall(paragraph)) - NOT_MEASURED
                links = links_in(path, paragraph) if quoted else ()
                linked = [sections_of(file)[anchor] for file, anchor in links if anchor]
                tables = [found[0] for text in (section, *linked) for found in BLOCK.finditer(text)]
                measured = re.findall(r"\d[\d,]*(?:\.\d+)?%?", " ".join(tables))
                unfounded += [(path.name, f) for f in quoted if f.split()[0] not in measured]
    assert not unfounded


def test_the_folders_own_tables_are_those_of_its_records(evidence, tmp_path):
    write_tables(evidence.tables, chapters_of(evidence.tables), tmp_path)
    for made in (*tmp_path.glob("*.md"), tmp_path / "advice.json"):
        assert (REFERENCE / made.name).read_bytes() == made.read_bytes(), made.name
    committed, made = (pd.read_csv(folder / "overall.csv") for folder in (REFERENCE, tmp_path))
    pd.testing.assert_frame_equal(committed, made)


def test_every_encoding_that_applies_is_ranked_on_every_table_with_the_same_seeds():
    suite, ranked = PROFILES["suite"], pd.read_csv(REFERENCE / "overall.csv")
    applying = set(ranked.encoding[ranked.kind != "rival"]) - {"siren-rope-category"}
    assert len(applying) > 40
    for task, logs in suite.tables.items():
        whole = (ranked.task == task) & (ranked.tables == len(logs)) & (ranked.seeds == suite.seeds)
        assert set(ranked.encoding[whole]) == applying


def test_the_folder_is_small_and_whole(evidence):
    files = [*REFERENCE.glob("runs/*"), *REFERENCE.glob("*.md"), REFERENCE / "report.html"]
    assert sum(path.stat().st_size for path in files) < 30e6 and len(files) < 80
    store = evidence.tables.store
    assert not [record.spec.title for record in store.results() if record.status == "failed"]
    assert not any(board.superseded for board in evidence.tables.leaderboards)


def test_prose_is_wrapped_at_100_characters():
    for path in (*pages(), ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"):
        prose = re.sub(r"```.*?```", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
        long = [line for line in prose.splitlines() if len(line) > 100]
        assert not [line for line in long if not line.startswith(("|", "!["))], path.name


def test_every_link_between_pages_leads_somewhere():
    for path in pages():
        for target, anchor in links_in(path, path.read_text(encoding="utf-8")):
            assert target.exists(), (path.name, target)
            assert not anchor or anchor in sections_of(target), (path.name, target, anchor)


@pytest.mark.parametrize("term", ["NE", "[Rr]ival", "[Ss]et-up", "[Aa]rm", "[Pp]lacebo"])
def test_each_page_explains_a_term_where_it_first_uses_it(term):
    """In bold, with its meaning, or as a link to the glossary."""
    unread = r"```.*?```|`[^`]*`|(?m:^#[^\n]*)|\]\((?!(?:docs/)?glossary)[^)]*\)"
    for path in pages():
        prose = re.sub(unread, "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
        first = re.search(rf"(\*\*)?\b{term}s?\b(\]\()?", prose)
        assert not first or any(first.groups()), path.name


def test_a_table_that_marks_a_row_better_shows_the_strongest_rival():
    texts = (path.read_text(encoding="utf-8") for path in pages())
    tables = [found[0] for text in texts for found in BLOCK.finditer(text)]
    marked = [table for table in tables if "**better**" in table]
    assert marked and all(RIVAL_COLUMN in table for table in marked)


@pytest.mark.parametrize("picture", [overview, curves])
def test_a_picture_in_the_docs_is_that_of_the_records(evidence, tmp_path, picture):
    shutil.copytree(ROOT / "docs/plots", tmp_path / "plots")
    stale = replace(picture(evidence), draw=lambda: pytest.fail("run benchmarks.reference docs"))
    assert stale.saved(tmp_path).is_file()
