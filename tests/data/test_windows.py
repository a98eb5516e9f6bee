import numpy as np
from hypothesis import given, strategies as st

from bench.data.events import EventLog
from bench.data.split import PARTS, Split
from bench.data.windows import Windows, evaluation_windows, shuffled_batches, training_windows
from bench.grouping import ranges


@st.composite
def splits(draw):
    lengths = draw(st.lists(st.integers(1, 60), min_size=1, max_size=12))
    rng, total = np.random.default_rng(draw(st.integers(0, 99))), sum(lengths)
    moments = draw(st.sampled_from([4, 300]))
    log = EventLog(
        offsets=np.cumsum([0, *lengths]),
        user_bucket=np.zeros(len(lengths), int),
        item=rng.integers(80, size=total),
        time=np.concatenate([np.sort(rng.integers(moments, size=length)) for length in lengths]),
        labels=np.zeros((total, 0)),
    )
    return Split.of(log, draw(st.sampled_from(["time", "leave-one-out"])))


@given(splits())
def test_parts_hold_every_event_once_and_only_training_makes_the_vocabulary(split):
    log, parts = split.log, [split.events(part) for part in PARTS]
    assert sorted(np.concatenate(parts)) == list(range(len(log)))
    if split.kind == "time":
        assert len(parts[0]) <= 0.8 * len(log)
        assert (log.time[parts[0], None] < log.time[np.concatenate(parts[1:])]).all()
        assert (log.time[parts[1], None] < log.time[parts[2]]).all()
    else:
        assert parts[2].tolist() == (log.offsets[1:] - 1)[np.diff(log.offsets) >= 3].tolist()
    known = split.item(np.arange(len(log))) > 0
    assert known.tolist() == np.isin(log.item, log.item[parts[0]]).tolist()


@given(splits(), st.sampled_from(PARTS), st.integers(0, 1), st.integers(1, 20))
def test_windows_score_every_target_once_with_enough_history(split, part, ahead, size):
    log = split.log
    if part == "train":
        windows = training_windows(split, ahead, size, np.random.default_rng(0))
    else:
        windows = evaluation_windows(split, part, ahead, size)
    scored, visible = ranges(windows.first_target, windows.end_target), split.sight.visible
    has_history = log.time > log.time[log.offsets[log.user]]
    assert sorted(scored) == [e for e in split.events(part) if has_history[e] or not ahead]
    row = np.arange(len(windows)).repeat(windows.end_target - windows.first_target)
    history = visible[scored] - windows.start[row]
    assert ((history >= ahead) & (history - ahead < size)).all()
    assert (windows.length <= (size if ahead else 3 * size)).all()
    events = windows.events(ahead)
    assert (log.user[events] == log.user[windows.start, None]).all()
    for target, read, seen in zip(scored, events[row], history, strict=True):
        assert read[:seen].tolist() == list(range(visible[target] - seen, visible[target]))
        assert ahead or target in read[seen:]
    if part != "train":
        is_whole = windows.start == log.offsets[log.user[windows.start]]
        assert ((history - ahead >= size // 2) | is_whole[row]).all()


@given(splits(), st.integers(0, 9))
def test_batches_hold_every_window_once(split, size):
    rng = np.random.default_rng(0)
    windows = training_windows(split, 0, 7, rng)
    batches = shuffled_batches(windows, size, rng)
    assert sorted(row for batch in batches for row in batch) == list(range(len(windows)))


def test_batches_of_no_set_size_are_bounded_with_their_padding_and_have_little_of_it():
    rng = np.random.default_rng(0)
    lengths = rng.geometric(0.1, 20_000).clip(max=100)
    batches = shuffled_batches(Windows(lengths, lengths, lengths, lengths), 0, rng)
    padded = np.array([len(rows) * lengths[rows].max() for rows in batches])
    assert padded.max() <= 2048 and padded.mean() > 1900
    assert padded.sum() < 1.2 * lengths.sum()
