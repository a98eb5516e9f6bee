"""report.html, in a real browser where there is one."""

import re
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from bench import encoding_class
from bench.records.store import Store
from bench.views.duel import duel_sentences, duel_table
from bench.views.page.answers import board_answer
from bench.views.plots import leaderboard_picture
from benchmarks.reference import REFERENCE
from tests.made_up import add_table, board_of, made_up_record

A4_TEXT_WIDTH = 718
"""In pixels, inside margins of a centimetre."""
HOSTILE = "<img src=x onerror=\"document.title='run'\">"


def opened(browser, path, width=1366):
    page, faults = browser.new_page(viewport={"width": width, "height": 768}, offline=True), []
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
    page.goto(path.as_uri())
    page.wait_for_selector("#duels > *")
    assert not faults
    return page


def test_the_reference_report_stands_alone_and_fits_a_laptop_a_phone_and_a_page(browser):
    page = opened(browser, REFERENCE / "report.html")
    headings = page.locator("h2").all_inner_texts()
    assert headings == ["Overall", "Compare two", "Each log", "Details"]
    assert page.evaluate("document.documentElement.scrollHeight") < 8000
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    text = page.inner_text("body")
    assert not [words for words in ("targets/s", "`", "<code>") if words in text]
    assert not re.search(r"is ahead of \S+ (by |\()-", text)
    unlinked = "[...document.links].map(a => a.hash).filter(h => !document.querySelector(h))"
    assert page.evaluate(unlinked) == []
    assert page.locator("nav").bounding_box()["y"] == 0
    assert page.evaluate(
        "document.images.length && [...document.images].every(i => i.naturalWidth)"
    )
    overflow = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
    assert page.evaluate(overflow) == 0
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate(overflow) == 0
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_TEXT_WIDTH, "height": 1000})
    assert page.evaluate(overflow) == 0


def test_each_of_many_cards_shows_its_advice_and_unfolds_its_figures_for_print(browser):
    page = opened(browser, REFERENCE / "report.html")
    card = page.locator("#logs .card").first
    assert "Which encoding?" in card.inner_text() and "By how much?" not in card.inner_text()
    page.pdf(page_ranges="1")
    assert "By how much?" in card.inner_text()


def test_the_first_screen_says_which_is_best_how_surely_and_at_what_cost(browser):
    page = opened(browser, REFERENCE / "report.html")
    cards = page.locator("#overall .card").all()
    assert len(cards) == 2
    for card in cards:
        questions = ["Which is best?", "How sure is that?", "At what cost?"]
        assert card.locator("dt").all_inner_texts()[:3] == questions
        box = card.locator("dl").bounding_box()
        assert box["y"] + box["height"] < 768


def test_a_cards_links_lead_to_its_evidence_and_back(browser):
    page = opened(browser, REFERENCE / "report.html")
    for link in page.locator("#logs .card").last.locator(".links a").all():
        link.click()
        expect(page.locator(f"{link.get_attribute('href')} table").first).to_be_in_viewport()
        page.go_back()
        expect(link).to_be_in_viewport()
    assert " 0 test targets" not in page.inner_text("#logs")


@pytest.mark.parametrize("width", [1366, 390])
def test_a_reader_compares_two_encodings_and_opens_one(browser, reference_tables, width):
    page = opened(browser, REFERENCE / "report.html", width)
    page.get_by_role("link", name="Compare two").click()
    page.locator("#first").select_option("siren-rope")
    page.locator("#second").select_option("clock-rope")
    for card, ranking in zip(
        page.locator("#duels .card").all(), reference_tables.overall, strict=True
    ):
        assert card.locator("p").inner_text() == duel_sentences(ranking, "siren-rope", "clock-rope")
        shown = [row.locator("td").all_inner_texts() for row in card.locator("tbody tr").all()]
        in_terminal = duel_table(ranking, "siren-rope", "clock-rope")
        columns = [in_terminal.columns.index(c) for c in ("log", "gain", "95% interval", "verdict")]
        assert shown == [[row[column] for column in columns] for row in in_terminal.rows]
        last_cell = card.locator("td").last.bounding_box()
        assert last_cell["x"] + last_cell["width"] <= width

    page.locator("#compare .links").get_by_role("link", name="clock-rope").click()
    view = page.locator(".entry[open]")
    expect(view.locator("summary")).to_be_in_viewport()
    cls = encoding_class("clock-rope")
    for words in (cls.formula, cls.paper, "Yes. This version", "takes place", "training step"):
        expect(view).to_contain_text(words)
    assert view.locator("tbody tr").count() >= 15
    page.locator("#overall table").get_by_role("link", name="siren-rope", exact=True).first.click()
    page.locator(".entry[open] dd.links a").first.click()
    expect(page.locator("#probes .exhibit[open] img")).to_be_in_viewport()


def test_a_point_is_named_on_hover_and_a_logs_column_sorts_the_ranking(browser):
    page = opened(browser, REFERENCE / "report.html")
    plot = page.locator("#overall svg").first
    point = plot.get_by_role("link", name="tisasrec")
    point.hover()
    assert plot.locator(".label:visible").all_text_contents() == [point.get_attribute("aria-label")]
    table = page.locator("#overall-next-item table")
    table.locator("th.log button").last.click()
    texts = table.locator("td:last-child").all_inner_texts()
    gains = [float(text.rstrip("%")) for text in texts if text.strip()]
    assert len(gains) > 40 and gains == sorted(gains)


def test_a_tuned_leaderboard_links_to_its_trials_and_the_kernels(browser):
    page = opened(browser, REFERENCE / "report.html")
    page.locator("#logs .card", has_text="+tuned").first.get_by_text("leaderboard").click()
    for link, section in [("its tuning trials", "#tuning"), ("the kernel timings", "#kernels")]:
        page.locator("#leaderboards .exhibit[open]").get_by_role("link", name=link).click()
        expect(page.locator(f"{section} summary:visible").nth(1)).to_be_visible()


@pytest.mark.page
def test_columns_sort_as_numbers_and_names_stay_text(browser, cli, tmp_path):
    values = {"rope": 9.5, HOSTILE: 10.5, "alibi": 0.7}
    records = [made_up_record(name, 0, value) for name, value in values.items()]
    add_table(Store(tmp_path / "results/local"), records)
    assert cli("report").status == 0
    page = opened(browser, tmp_path / "results/local/report.html")
    page.locator("#first").select_option(HOSTILE)
    page.locator("#duels").get_by_role("link", name="d", exact=True).click()
    table = page.locator("#leaderboards table:visible").first
    for expected in (["alibi", "rope", HOSTILE], [HOSTILE, "rope", "alibi"]):
        table.get_by_role("button", name="NE ↓").click()
        assert table.locator("td:first-child").all_inner_texts() == expected
    assert page.title() == "Clockwise report"


def test_a_picture_is_drawn_again_only_when_its_results_change(tmp_path):
    def drawn(value):
        record = made_up_record("rope", 0, value, created=value)
        record = replace(record, metrics=record.metrics | {"train_targets_per_s": 9.0})
        return leaderboard_picture(board_of([record])).saved(tmp_path).stat().st_ino

    first = drawn(0.8)
    assert drawn(0.8) == first != drawn(0.7)


def test_the_answer_names_only_what_is_clear():
    rng = np.random.default_rng(0)
    records = [
        made_up_record(name, seed, rng.normal(centre, 0.002))
        for name, centre in (("rope", 0.8), ("good", 0.7), ("same", 0.8), ("bad", 0.9))
        for seed in range(5)
    ]
    words = board_answer(board_of(records))
    assert words.startswith("good is the best encoding, with NE 0.")
    assert "Clearly better than rope: good. Clearly worse than rope: bad. No control" in words
    assert "decides nothing" in board_answer(board_of(records[::5]))
    tied = [record for record in records if record.spec.method in ("rope", "same")]
    assert "best" not in board_answer(board_of(tied))
