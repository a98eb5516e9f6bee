"""Each log's card says what the leaderboard that it links says."""

import re

import numpy as np
import pytest

import bench
from bench.records.store import Store
from bench.results.tables import Tables
from bench.views.advice import advice_chapter
from bench.views.chapter import board_anchor
from bench.views.leaderboards import leaderboard_table
from tests.made_up import MemoryStore, add_table, made_up_record
from tests.results.test_overall import PEEKS, planted_log

GAIN = r"gains ([-+][\d.]+%) \([\d.]+% interval ([-+][\d.]+%) to ([-+][\d.]+%)\) in"


def checked_cards(tables):
    """The cards by their titles, once each has been held to the printed table that it links."""
    boards = {board_anchor(board): board for board in tables.leaderboards}
    cards = advice_chapter(tables).cards
    for card in cards:
        board = boards[card.evidence["leaderboard"]]
        table = leaderboard_table(board)
        rows = {row[0]: dict(zip(table.columns, row, strict=True)) for row in table.rows}
        which, how_much = card.answers["Which encoding?"], card.answers["By how much?"]
        assert card.setup == board.name.setup_title and "No verdict" not in which
        quoted = re.findall(rf"(\S+) (?:leads[^.]*test data )?{GAIN}", how_much)
        for name, gain, low, high in quoted:
            row = rows[name]
            assert (row["gain over rope"], row["gain interval"]) == (gain, f"[{low}, {high}]")
        winners = {
            row.method for row in board.encodings if rows[row.method].get("verdict") == "better"
        }
        advised = re.findall(r"Use (?!the rival)(\S+)\.", which)
        assert set(advised) <= winners and bool(advised) == bool(winners), card.title
        rivals = re.findall(r"Use the rival (\S+),", which)
        assert {*advised, *rivals} <= {name for name, *_ in quoted}
        assert all(f"testing {rival} took" in card.answers["At what cost?"] for rival in rivals)
    by_title = {card.title: card for card in cards}
    assert len(by_title) == len(cards)
    return by_title


def test_on_the_reference_results(reference_tables):
    cards = checked_cards(reference_tables)
    for ranking in reference_tables.overall:
        for board in ranking.boards:
            setup = cards[f"{board.name.dataset} · {board.name.task}"].setup
            assert setup.partition(" ")[0].removesuffix("+confirmation") in ("suite", "suite+tuned")
    assert "tuned" in cards["gowalla-cut · next-item"].setup


def runs(levels, seeds, code, rng, validation=None):
    """Made-up runs. A row's validation score is its level, unless `validation` gives another."""
    scores = levels | (validation or {})
    return [
        made_up_record(name, seed, rng.normal(level, 0.002), code=code, validation=scores[name])
        for name, level in levels.items()
        for seed in range(seeds)
    ]


def test_a_tuned_table_outweighs_an_untuned_one_and_one_seed_gets_no_card():
    rng, store = np.random.default_rng(0), MemoryStore()
    add_table(store, runs({"rope": 0.8, "a": 0.8, "b": 0.7}, 5, "untuned", rng))
    add_table(store, runs({"rope": 0.8, "a": 0.6}, 3, "tuned", rng), trials=4)
    add_table(store, runs({"rope": 0.8, "a": 0.5}, 1, "other", rng), dataset="first look")
    (card,) = checked_cards(Tables(store)).values()
    assert (card.setup, card.answers["Which encoding?"]) == ("quick+tuned", "Use a.")


def test_a_clear_winner_is_advised_though_another_row_leads_on_validation_data():
    levels = {"rope": 0.8, "lucky": 0.8, "good": 0.7}
    records = runs(levels, 3, "s", np.random.default_rng(0), validation={"lucky": 0.1})
    (card,) = checked_cards(Tables(add_table(MemoryStore(), records))).values()
    assert card.answers["Which encoding?"] == "Use good."


@pytest.mark.usefixtures("in_process")
def test_a_confirmation_has_a_table_of_its_own_at_every_look(tmp_path):
    (tmp_path / "reads.py").write_text(PEEKS)
    settings = {"epochs": 4, "batch_size": 16, "d_model": 16, "layers": 1}
    options = {"out": tmp_path, "plugins": tmp_path / "reads.py", "rivals": "smoothed-rates"}
    for look, seeds in enumerate((3, 4), start=1):
        bench.advise(
            planted_log(0), "reads-3", "engagement", seeds=seeds, settings=settings, **options
        )
        tables = Tables(Store(tmp_path))
        (card,) = checked_cards(tables).values()
        assert card.answers["Which encoding?"] == "Use reads-3." and "+confirmation" in card.setup
        assert any(f"look {look}" in warning for warning in card.warnings) == (look > 1)
        (ranking,) = tables.overall
        assert {len(row.finished) for row in ranking.first.rows} == {1}
