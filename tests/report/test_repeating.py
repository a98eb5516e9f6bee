import shlex

from bench.analysis.comparison import Board
from bench.report.repeating import run_commands
from tests.logs import made_up_record


def test_each_encoding_is_asked_for_the_seeds_that_it_had():
    seeds = {"rope": 4, "siren-rope": 4, "alibi": 2}
    board = Board(
        [made_up_record(name, seed, 0.8) for name in seeds for seed in range(seeds[name])]
    )
    asked = [
        dict(zip(w[4::2], w[5::2], strict=True)) for w in map(shlex.split, run_commands(board))
    ]
    assert [(each["--encodings"], each["--seeds"]) for each in asked] == [
        ("alibi", "2"),
        ("rope,siren-rope", "4"),
    ]
