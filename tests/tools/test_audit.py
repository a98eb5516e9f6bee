import json

import numpy as np
import pandas as pd
import pytest

from bench import DAY
from bench.api import audit
from tests.logs import START, event_frame


def findings(source):
    return json.loads(json.dumps(audit(source, as_json=True), allow_nan=False))


def own_rhythms(found):
    return {(each["of"], each["period"]) for each in found["own_rhythms"] if each["found"]}


@pytest.mark.parametrize(
    ("name", "rhythms", "peaks", "words"),
    [
        ("rhythm", {("action", "day"), ("action", "week")}, [24, 168], "daily in action"),
        ("rhythm-null", set(), [], "No personal rhythm"),
        ("rhythm-hidden", set(), [17], "17-hour in labels"),
    ],
)
def test_the_planted_rhythms_are_found_and_no_others(name, rhythms, peaks, words):
    found = findings(name)
    assert own_rhythms(found) == rhythms
    assert sorted(found["spectrum"]["labels"]["peak_hours"]) == pytest.approx(peaks, rel=0.005)
    assert words in found["conclusion"]


@pytest.mark.parametrize("personal", [True, False])
def test_a_rhythm_that_everyone_shares_is_nobodys_own(personal):
    rng = np.random.default_rng(0)
    user = np.arange(200).repeat(30)
    hour = rng.normal(rng.uniform(0, 24, 200)[user] if personal else 20, 2, len(user))
    time = (20_000 + rng.integers(90, size=len(user))) * DAY + (hour * 3600).astype(int)
    found = findings(pd.DataFrame({"user": user, "item": 1, "time": time}))
    assert own_rhythms(found) == ({("activity", "day")} if personal else set())


@pytest.mark.parametrize("visits", [2, 8])
def test_drifting_taste_and_a_habit_make_no_rhythm_of_the_label(visits):
    rng, shape = np.random.default_rng(0), (400, visits, 5)
    hour = rng.uniform(0, 24, (400, 1, 1)) + rng.normal(0, 1, shape)
    time = (20_000 + 14 * np.arange(visits)[:, None]) * DAY + (hour * 3600).astype(int)
    label = rng.uniform(size=shape) < np.where(np.arange(visits)[:, None], 0.3, 0.8)
    events = {
        "user": np.arange(400).repeat(5 * visits),
        "time": time.ravel(),
        "label": label.ravel(),
    }
    assert {of for of, _ in own_rhythms(findings(pd.DataFrame(events).assign(item=1)))} == {
        "activity"
    }


def test_whole_days_and_ties_sorted_by_item_are_called_out():
    frame = event_frame().assign(time=lambda f: f.time // DAY * DAY)
    found = findings(frame.sort_values("item"))
    assert (found["resolution"], found["ties_ordered_by_item"]) == ("day", True)
    assert "cannot show time of day" in found["conclusion"]
    assert not findings(frame.sample(frac=1, random_state=0))["ties_ordered_by_item"]


def test_bursts_are_found_and_are_no_rhythm():
    rng = np.random.default_rng(0)
    sessions = START + rng.integers(200 * DAY, size=(100, 6, 1))
    time = (sessions + 7 * np.arange(10)).ravel()
    found = findings(pd.DataFrame({"user": np.arange(100).repeat(60), "item": 1, "time": time}))
    assert found["within_a_minute_share"] == pytest.approx(54 / 59, abs=0.001)
    assert "bursts" in found["conclusion"]
    assert not own_rhythms(found)


def test_a_large_log_is_sampled_but_counted_whole(monkeypatch):
    monkeypatch.setattr("bench.tools.audit.SAMPLE_EVENTS", 2400)
    found = findings(event_frame(users=300))
    assert (found["users"], found["sampled_users"]) == (300, 100)
    assert sum(found["split"][part]["events"] for part in ("train", "valid", "test")) == 7200


def test_a_single_event_can_be_audited():
    assert findings(event_frame()[:1])["events"] == 1
