"""What a table says of rivals and controls."""

import numpy as np

from bench.results.frames import headroom_lines
from bench.views.leaderboards import leaderboard_table
from tests.made_up import board_of, made_up_record


def seeds(name, centre, **fields):
    values = np.random.default_rng([*name.encode()]).normal(centre, 0.002, 5)
    return [made_up_record(name, seed, value, **fields) for seed, value in enumerate(values)]


def notes_by_row(records):
    table = leaderboard_table(board_of(records))
    return {row[0]: row[-1] for row in table.rows}, " ".join(table.notes)


def test_a_winner_is_marked_if_it_is_level_with_the_control_or_behind_a_rival():
    records = seeds("rope", 0.9) + seeds("noise", 0.85, is_control=True)
    records += seeds("lucky", 0.849) + seeds("fair", 0.8) + seeds("real", 0.7)
    cells, notes = notes_by_row([*records, made_up_record("trees", 0, 0.75, rival=True)])
    assert cells["real"] == cells["rope"] == ""
    assert cells["fair"] == "behind trees"
    assert cells["lucky"] == "behind trees, not clear of noise"
    assert "The rival trees is ahead of fair" in notes and "may be regularisation: lucky" in notes


def test_a_winner_with_no_control_is_noted():
    assert "No control has run" in notes_by_row(seeds("rope", 0.9) + seeds("good", 0.8))[1]


def test_the_time_headroom_is_a_rivals_difference_from_its_clockless_form():
    users = np.random.default_rng(0).normal(0, 1e-3, (2, 200)).astype(np.float32)
    records = [
        made_up_record("trees", 0, 0.80, users[0], rival=True),
        made_up_record(
            "trees-clock", 0, 0.75, users[0] + users[1] / 10, rival=True, clockless="trees"
        ),
    ]
    (line,) = headroom_lines([board_of(records)])
    reach = 1.97 * np.sqrt(np.square(users[1] / 10).sum())
    np.testing.assert_allclose(
        [line["delta_low"], line["delta_high"]], [-0.05 - reach, -0.05 + reach], atol=3e-5
    )
    assert "the rival trees gains +6.25% ± 0.36%" in (notes_by_row(records)[1])


def test_a_rival_with_nothing_to_say_is_left_out():
    silent = made_up_record("habit", 0, 0.0, rival=True, status="not applicable")
    assert [row.method for row in board_of([*seeds("rope", 0.9), silent]).rows] == ["rope"]
