import gc
import io
import os
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import cache

import pytest
import torch
from hypothesis import settings

from bench.cli.main import main
from bench.plugins.registry import REGISTRIES
from bench.records.store import Store
from bench.results.tables import Tables
from bench.sweep.executors import Worker
from bench.training.job import Job
from bench.views import publisher
from bench.views.tracking import store as tracking
from bench.views.tracking.store import BackgroundTracker
from benchmarks.reference import REFERENCE
from tests.logs import event_frame

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
torch.set_num_threads(1)
gc.set_threshold(50_000)  # as the command line does


def pytest_collection_finish():
    """The libraries' million objects live to the end, so no collection need scan them."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory, pytestconfig):
    """No test reads the user's cache or settings, or reaches the network."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("BENCH_", "MLFLOW_"))]:
            patch.delenv(name)
        patch.setenv("BENCH_CACHE", str(home := tmp_path_factory.mktemp("cache")))
        # Kernels are named by their source, so every worker and every later run can share them.
        (home / "kernels").symlink_to(pytestconfig.cache.mkdir("kernels"))
        patch.setenv("BENCH_OFFLINE", "1")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(os, "fsync", lambda descriptor: None)  # no test cuts the power
        yield


@pytest.fixture(scope="session", autouse=True)
def one_empty_mlflow_store():
    """Making one takes seconds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tracking, "empty_database", cache(tracking.empty_database))
        yield


@pytest.fixture(autouse=True)
def clean_registries():
    before = {registry: set(registry.names()) for registry in REGISTRIES}
    yield
    for registry, names in before.items():
        for name in set(registry.names()) - names:
            registry.remove(name)


@pytest.fixture(autouse=True)
def sparing(monkeypatch, request):
    """Costs are timed in few rounds. Only marked tests log to MLflow, or write a command's page."""
    monkeypatch.setattr("bench.training.timing.MOST_ROUNDS", 2)
    if not request.node.get_closest_marker("mlflow"):
        monkeypatch.setattr(BackgroundTracker, "offer", lambda *_: None)
    if not request.node.get_closest_marker("page"):
        monkeypatch.setattr(publisher, "write_page", lambda *_: None)


@pytest.fixture
def in_process(monkeypatch):
    """Runs train here, which spares the workers' start."""
    monkeypatch.setattr(Job, "portable", False)
    monkeypatch.setattr(Worker, "start", lambda *_: None)


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Outcome(ended.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def log_file(tmp_path):
    path = tmp_path / "log.csv"
    event_frame().to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def reference_tables():
    """The tables of the committed reference results, which take seconds to compute."""
    with redirect_stderr(io.StringIO()) as notices:
        tables = Tables(Store(REFERENCE))
    assert not notices.getvalue()  # each would name a record that cannot be read
    return tables
