import pytest

from bench import Encoding, check_encoding
from bench.plugins.watchdog import Stalled, watched


@pytest.fixture(autouse=True)
def short_limit(monkeypatch):
    monkeypatch.setenv("BENCH_HOOK_SECONDS", "0.4")


def spin():
    while True:
        try:
            sum(range(99))
        except Exception:
            continue


def test_a_call_that_never_returns_is_ended_and_named():
    with pytest.raises(Stalled, match=r"`spin` did not return within 0.4 s \(test_watchdog.py"):  # noqa: SIM117
        with watched([__file__]):
            spin()


def test_the_checker_names_an_endless_hook(monkeypatch):
    monkeypatch.setenv("BENCH_HOOK_SECONDS", "2")

    class Endless(Encoding):
        def bias(self, query, key):
            spin()

    assert "`bias` did not return" in check_encoding(Endless).broken["termination"]
