"""Runs that are too large are refused before any training."""

import re
from dataclasses import replace

import pytest
import torch

from bench import Dims, Encoding, check_encoding
from bench.experiment.kernels.case import peak_megabytes
from bench.experiment.memory import generous_bound, least_need
from bench.experiment.origins import origin_tasks
from bench.experiment.training import Trainer
from bench.model.registry import ENCODINGS
from bench.store.settings import Settings
from bench.workflow import room
from tests.logs import event_frame, read

CPU = torch.device("cpu")
LONG = ("--set", "max_length=400", "--tasks", "next-item", "--rivals", "none")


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
        ("rope", {"negatives": 2000}),
    ],
)
def test_the_need_is_below_a_real_steps_peak_and_above_half_of_it(encoding, changes):
    settings = replace(Settings.of_profile("quick"), max_length=400, **changes)
    (task,) = origin_tasks(read(long_histories()), "next-item", settings)
    need = least_need(task, ENCODINGS.get(encoding), settings, CPU)
    trainer = Trainer(task, ENCODINGS.get(encoding), settings, 0, CPU)
    peak = 1e6 * peak_megabytes(trainer.train_epoch, CPU)
    assert peak / 2 < need.total < peak
    assert peak < generous_bound(replace(settings, batch_size=need.rows), task.split.items)


@pytest.fixture
def command(monkeypatch, tmp_path):
    monkeypatch.setattr(room, "memory_of", lambda _: 100e6)
    long_histories().to_csv(tmp_path / "long.csv", index=False)
    return ("run", "--datasets", "long.csv", *LONG)


@pytest.mark.parametrize(
    ("arguments", "setting"),
    [(("cope",), "batch_size"), (("rope", "--set", "negatives=9000"), "negatives")],
)
def test_a_refusal_names_a_setting_that_fits(cli, quickly, command, tmp_path, arguments, setting):
    for dry_run in ((), ("--dry-run",)):
        ended = cli(*command, "--encodings", *arguments, *dry_run)
        assert ended.status == 2 and "needs at least" in ended.err
    assert not list(tmp_path.glob("results/local/runs/*"))
    remedy = re.search(rf"--set ({setting}=\d+)", ended.err)[1]
    assert cli(*command, "--encodings", arguments[0], "--set", remedy, "--dry-run").status == 0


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
