"""Sweeps that are killed, interrupted, crowded or out of disk."""

import errno
import signal

import pandas as pd
import psutil
import pytest

from bench.records import store
from bench.records.folder import open_folder
from bench.views.tracking.store import BackgroundTracker, Tracking
from tests.logs import SMALL
from tests.servers import started, wait_until


def stored(out):
    """Results, whose names are a hash alone."""
    return sum("-" not in path.name for path in out.glob("runs/*.json"))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.mlflow
@pytest.mark.slow
def test_a_killed_or_interrupted_sweep_goes_on_to_the_same_metrics(
    cli, log_file, tmp_path, request, monkeypatch
):
    command = (
        "run",
        "--datasets",
        log_file,
        "--encodings",
        "rope,siren-rope",
        "--tasks",
        "engagement",
    )
    command += (
        "--trials",
        6,
        "--seeds",
        2,
        "--jobs",
        2,
        "--rivals",
        "smoothed-rates",
        *SMALL,
        "--set",
        "batch_size=16",
    )
    command += ("--set", "backbone=plain")
    out = tmp_path / "disturbed"
    for how, status in ((signal.SIGKILL, -9), (signal.SIGINT, 130)):
        after = stored(out) + 4
        with (
            (tmp_path / "log").open("w") as log,
            started("bench", *command, "--out", out, log=log) as driver,
        ):
            wait_until(lambda after=after: stored(out) >= after)
            workers = psutil.Process(driver.pid).children()
            driver.send_signal(how)
            assert driver.wait(120) == status, (tmp_path / "log").read_text()
            assert len(workers) >= 2
            wait_until(lambda workers=workers: all(map(is_gone, workers)))
        assert "Traceback" not in (tmp_path / "log").read_text()

    request.getfixturevalue("in_process")
    assert cli(*command, "--out", out).status == 0
    assert cli("report", "--wait", "--out", out).status == 0
    monkeypatch.setattr(BackgroundTracker, "offer", lambda *_: None)
    assert cli(*command, "--out", "calm").status == 0
    disturbed, calm = (
        pd.read_csv(f"{folder}/runs.csv").query("metric != 'train_targets_per_s'")
        for folder in (out, "calm")
    )
    assert disturbed.equals(calm)
    assert stored(out) == stored(tmp_path / "calm") == 17

    client = Tracking(out, "").client
    runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
    kinds = pd.Series([run.data.tags["kind"] for run in runs]).value_counts()
    assert kinds.to_dict() == {"trial": 12, "run": 5, "summary": 3, "overall": 3, "tables": 1}
    assert {run.info.status for run in runs} == {"FINISHED"}


STUCK = """
import os, signal, threading, time

threading.Thread(target=threading.Event().wait).start()
os.kill(os.getpid(), signal.SIGINT)
time.sleep(60)
"""


def test_ctrl_c_ends_a_command_though_a_thread_is_stuck(tmp_path):
    (tmp_path / "stuck.py").write_text(STUCK)
    with started("bench", "list", "--plugin", tmp_path / "stuck.py") as command:
        assert command.wait(120) == 130


IN_A_FINALISER = """
import signal, time

class Collected:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

Collected()
for _ in range(100):
    time.sleep(0.05)
"""


def test_ctrl_c_ends_a_command_though_it_lands_in_a_finaliser(tmp_path):
    (tmp_path / "collects.py").write_text(IN_A_FINALISER)
    with (
        (tmp_path / "log").open("w") as log,
        started("bench", "list", "--plugin", tmp_path / "collects.py", log=log) as command,
    ):
        assert command.wait(120) == 130
    assert "Traceback" not in (tmp_path / "log").read_text()


def test_a_second_command_on_one_folder_is_refused(cli, log_file, tmp_path):
    with open_folder(tmp_path / "busy"):
        ended = cli("run", "--datasets", log_file, "--out", "busy")
    assert (ended.status, "Another command is writing" in ended.err) == (2, True)


def test_a_full_disk_is_named_and_loses_no_finished_run(
    cli, log_file, tmp_path, monkeypatch, in_process
):
    out, write = tmp_path / "results/local", store.write_text

    def write_until_full(path, text):
        if stored(out) >= 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, text)

    command = (
        "run",
        "--datasets",
        log_file,
        "--encodings",
        "none",
        "--jobs",
        1,
        "--tasks",
        "engagement",
        *SMALL,
    )
    with monkeypatch.context() as patch:
        patch.setattr(store, "write_text", write_until_full)
        ended = cli(*command)
    assert (ended.status, "the disk is full" in ended.err) == (1, True)
    assert "skipped: 2" in cli(*command).err
