"""Runs that are too large are refused before any training."""

import math
import re
from dataclasses import replace

import pytest
import torch

from bench import Dims, Encoding, check_encoding
from bench.plugins.encodings import ENCODINGS
from bench.records.setup import Settings
from bench.sweep.memory import generous_bound
from bench.training.job import origin_tasks
from bench.training.memory import peak_bytes, step_need
from bench.training.trainer import Trainer
from tests.logs import event_frame, read

CPU = torch.device("cpu")
LONG = ("--set", "max_length=400", "--tasks", "next-item", "--rivals", "none")
LONG += ("--set", "batch_size=64")


def long_histories():
    return event_frame(users=8, each=480)


@pytest.mark.parametrize(
    ("encoding", "changes"),
    [
        ("rope", {}),
        ("hstu-bias", {}),
        ("cope", {}),
        ("fire", {}),
        ("rope", {"backbone": "hstu"}),
    ],
)
def test_the_need_is_near_a_real_epochs_peak_and_below_the_bound(encoding, changes):
    settings = replace(Settings.of_profile("quick"), max_length=400, **changes)
    (task,) = origin_tasks(read(long_histories()), "next-item", settings)
    tried, real = (Trainer(task, ENCODINGS.get(encoding), settings, 0, CPU) for _ in range(2))
    need, rows = step_need(tried, cap=math.inf)
    peak = peak_bytes(lambda: list(real.stretches()), CPU)
    assert need == pytest.approx(peak, rel=0.2)
    assert peak < generous_bound(replace(settings, batch_size=rows), task.split.items)


@pytest.fixture
def command(monkeypatch, tmp_path):
    monkeypatch.setattr("bench.sweep.memory.memory_of", lambda _: 100e6)
    long_histories().to_csv(tmp_path / "long.csv", index=False)
    return ("run", "--datasets", "long.csv", *LONG)


def test_a_refusal_names_a_setting_that_fits(cli, in_process, command, tmp_path):
    for dry_run in ((), ("--dry-run",)):
        ended = cli(*command, "--encodings", "cope", *dry_run)
        assert ended.status == 2 and "needs more than" in ended.err
    assert not list(tmp_path.glob("results/local/runs/*"))
    remedy = re.search(r"--set (batch_size=\d+)", ended.err)[1]
    assert cli(*command, "--encodings", "cope", "--set", remedy, "--dry-run").status == 0


def test_fewer_runs_go_at_once_where_memory_is_short(cli, command):
    ended = cli(*command, "--encodings", "rope", "--jobs", 64, "--dry-run")
    jobs = re.search(r"room for (\d+) run", ended.err)[1]
    assert f"with {jobs} job(s)" in ended.out and int(jobs) < 64


def test_the_check_finds_a_leak_that_only_long_windows_have():
    class LateLeak(Encoding):
        def embed(self, x, query, key):
            return x + (key.position > 300)[..., None] * x.roll(-1, 1)

    assert (
        "causality" in check_encoding(LateLeak, dims=Dims(16, 2, max_length=600), quick=True).broken
    )
