from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from bench import InputError
from bench.data.prepare import k_core
from tests.logs import START, read


def frame(rows):
    events = pd.DataFrame(rows, columns=["user", "item", "time", "rating"][: len(rows[0])])
    return events.assign(time=events.time + START)


def test_one_second_decides_the_order():
    log = read(frame([("u", "a", 1), ("u", "b", 0)]))
    assert log.item.tolist() == [1, 0]
    assert np.diff(log.time).tolist() == [1]


def test_milliseconds_order_events_even_over_a_span_too_wide_for_one_key():
    users = np.arange(9000).repeat(3)
    time = np.tile([4 * 10**15 + 7, 10**15 + 1, 10**15], 9000)
    log = read(pd.DataFrame({"user": users, "item": np.tile([0, 1, 2], 9000), "time": time}))
    assert log.item.tolist() == [2, 1, 0] * 9000
    assert log.facts["tied_share"] == 0


def test_ties_keep_the_files_order_only_when_asked():
    assert read(frame([("u", 9, 0), ("u", 3, 0), ("u", 7, 0)]), ties="file").item.tolist() == [
        2,
        0,
        1,
    ]


def test_shuffled_ties_follow_neither_rows_nor_ids_nor_the_machine():
    rows = frame([(user, f"{item:03}", item % 3) for user in range(10) for item in range(100)])
    log = read(rows)
    assert read(rows.sample(frac=1, random_state=1)).fingerprint == log.fingerprint
    assert 0.45 < (np.diff(log.item) > 0).mean() < 0.55
    assert log.item[:5].tolist() != log.item[100:105].tolist()
    assert log.item[:5].tolist() == [
        24,
        27,
        90,
        9,
        15,
    ]  # pinned: stored results depend on this order
    assert log.facts["ties_ascending_share"] == 1


def test_duplicates_are_one_event_but_a_later_repeat_stays():
    rows = [("u", "a", 0, 2), ("u", "a", 0, 5), ("u", "a", 0, 2), ("u", "a", 9, 3)]
    log = read(frame(rows))
    assert (log.facts["rows"], len(log)) == (4, 2)
    assert log.labels.tolist() == [[1, 1, 0], [0, 0, 0]]
    assert "removed: 2." in " ".join(log.facts["notes"])
    assert read(frame(rows[::-1])).fingerprint == log.fingerprint


def test_the_core_is_iterated_and_an_empty_one_is_explained():
    pairs = ["1a", "1b", "2a", "2b", "3b", "3c", "4c", "4d"]
    rows = frame([(*pair, time) for time, pair in enumerate(pairs)])
    assert (read(rows, min_events=2).time - START).tolist() == [0, 1, 2, 3]
    with pytest.raises(InputError, match="min_events"):
        read(rows, min_events=3)


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), min_size=1), st.integers(1, 4))
def test_the_core_equals_a_naive_one(pairs, k):
    kept = pairs
    for _ in pairs:
        users, items = Counter(u for u, _ in kept), Counter(i for _, i in kept)
        kept = [(u, i) for u, i in kept if users[u] >= k and items[i] >= k]
    assert [p for p, keep in zip(pairs, k_core(*np.array(pairs).T, k), strict=True) if keep] == kept
