"""report.html, in a real browser where there is one."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from bench.records.store import Store
from bench.views.page import board_answer
from bench.views.plots import leaderboard_picture
from benchmarks.reference import REFERENCE
from tests.made_up import add_table, board_of, made_up_record

A4_TEXT_WIDTH = 718
"""In pixels, inside margins of a centimetre."""
HOSTILE = "<img src=x onerror=\"document.title='run'\">"


def opened(browser, path):
    page, faults = browser.new_page(viewport={"width": 1366, "height": 768}, offline=True), []
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
    page.goto(path.as_uri())
    assert not faults
    return page


def test_the_reference_report_stands_alone_and_fits_a_laptop_a_phone_and_a_page(browser):
    page = opened(browser, REFERENCE / "report.html")
    headings = page.locator("h2").all_inner_texts()
    assert headings == ["Overall", "Each log", "Contents"]
    assert page.evaluate("document.documentElement.scrollHeight") < 8000
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    assert "targets/s" not in page.inner_text("body")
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
    for link in page.locator("#logs .card").last.locator("a").all():
        link.click()
        expect(page.locator(f"{link.get_attribute('href')} table").first).to_be_in_viewport()
        page.go_back()
        expect(link).to_be_in_viewport()
    assert " 0 test targets" not in page.inner_text("#logs")


@pytest.mark.page
def test_columns_sort_as_numbers_and_names_stay_text(browser, cli, tmp_path):
    values = {"rope": 9.5, HOSTILE: 10.5, "alibi": 0.7}
    records = [made_up_record(name, 0, value) for name, value in values.items()]
    add_table(Store(tmp_path / "results/local"), records)
    assert cli("report").status == 0
    page = opened(browser, tmp_path / "results/local/report.html")
    page.get_by_role("link", name="leaderboard").click()
    table = page.locator("table:visible").first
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
    assert words.startswith("good has the best NE, 0.")
    assert "Clearly better than rope: good. Clearly worse than rope: bad. No control" in words
    assert "decides nothing" in board_answer(board_of(records[::5]))
    tied = [record for record in records if record.spec.method in ("rope", "same")]
    assert "best" not in board_answer(board_of(tied))
