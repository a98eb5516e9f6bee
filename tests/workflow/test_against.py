import pandas as pd
import pytest

from tests.logs import SMALL, readme_example
from tests.records import trained_in


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("trials", [0, 2])
def test_only_the_new_encoding_trains_in_the_published_set_up(
    cli, quickly, log_file, tmp_path, trials
):
    grid = ("--datasets", log_file, "--tasks", "engagement", "--rivals", "smoothed-rates", *SMALL)
    cli(
        "run",
        *grid,
        "--encodings",
        "rope,alibi",
        "--seeds",
        2,
        "--trials",
        trials,
        "--out",
        "theirs",
    )
    before = files_in(tmp_path / "theirs")
    (tmp_path / "recency.py").write_text(readme_example("Add an encoding"))
    command = ("run", "--against", "theirs", "--plugin", "recency.py", "--out", "mine")
    assert f"{2 + trials} runs to do" in cli(*command, "--dry-run").out
    assert not (tmp_path / "mine").exists()

    ended = cli(*command)
    assert ended.status == 0 and files_in(tmp_path / "theirs") == before
    assert "depart" not in ended.err
    assert "depart" in cli(*command, "--set", "recency-bias.initial_rate=0.5", "--dry-run").err
    theirs = {record.created for record in trained_in("theirs")}
    assert [r.spec.method for r in trained_in("mine") if r.created not in theirs] == [
        "recency-bias"
    ] * 2
    board = pd.read_csv("mine/leaderboard.csv").query("metric == 'ne'")
    assert set(board.encoding) == {"rope", "alibi", "recency-bias", "smoothed-rates"}
    assert board.setup.nunique() == 1 and board.delta.count() == 3

    for more, words in (
        (("--out", "theirs"), "untouched"),
        (("--set", "d_model=64"), "no table"),
        (("--datasets", "ml-100k"), "It has log.csv (engagement)"),
    ):
        refused = cli(*command, *more)
        assert refused.status == 2 and words in refused.err
