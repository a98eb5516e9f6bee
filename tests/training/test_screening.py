"""No result comes from a model that reads the future, whatever brings the leak out."""

import pytest
import torch

import bench
from bench.records.store import Store
from tests.logs import SMALL, event_frame
from tests.made_up import trained_in

pytestmark = pytest.mark.usefixtures("in_process")

PEEKS = """
import bench

@bench.register_encoding("peeks")
class Peeks(bench.Encoding):
    search_space = {"steps": bench.Choice(1, 2)}

    def __init__(self, dims, steps=0):
        super().__init__(dims)
        self.steps = steps

    def embed(self, x, query, key):
        return x + x.roll(-self.steps, 1)
"""


def test_tuning_cannot_choose_an_option_that_leaks(cli, in_process, log_file, tmp_path):
    (tmp_path / "peeks.py").write_text(PEEKS)
    grid = ("--datasets", log_file, "--tasks", "next-item", "--encodings", "peeks", *SMALL)
    grid += ("--plugin", "peeks.py")
    command = ("run", *grid, "--trials", 3, "--rivals", "none")
    assert cli(*command).status == 0
    trials = [run for run in Store(tmp_path / "results/local").results() if run.spec.trial]
    leaking = [trial for trial in trials if trial.spec.options.get("steps")]
    assert len(leaking) == 2 and all("causality" in trial.reason for trial in leaking)
    assert [run.options for run in trained_in("results/local")] == [{"steps": 0}]
    assert cli(*command, "--dry-run").out.startswith("0 runs to do")

    refused = cli("export", *grid, "--set", "peeks.steps=1", "--to", "model")
    assert (refused.status, "causality" in refused.err) == (2, True)
    assert not (tmp_path / "model").exists()


class OnceTrained(bench.Encoding):
    def __init__(self, dims):
        super().__init__(dims)
        self.steps_taken = torch.nn.Buffer(torch.zeros(()))

    def leaks(self, x):
        self.steps_taken += self.training and len(x) > 3
        return self.steps_taken > 1

    def embed(self, x, query, key):
        return x + x.roll(-1, 1) if self.leaks(x) else x


class OnThisData(OnceTrained):
    def leaks(self, x):
        return not self.dims.features


class OnceStretched(OnceTrained):
    is_stretched = False

    def stretch(self, factor):
        self.is_stretched = True

    def leaks(self, x):
        return self.is_stretched


@pytest.mark.parametrize("cls", [OnceTrained, OnThisData, OnceStretched])
def test_a_leak_that_the_first_check_cannot_see_is_found_in_the_trained_model(cls, tmp_path):
    assert bench.check_encoding(cls, quick=True)
    bench.register_encoding("late")(cls)
    settings = {"epochs": 1, "max_length": 10, "test_length": 20}
    chosen = (event_frame(), "late", "next-item")
    with pytest.raises(bench.RunsFailed, match="once trained, outputs up to step"):
        bench.run(*chosen, out=tmp_path, settings=settings, rivals=[])
    with pytest.raises(bench.InputError, match="once trained"):
        bench.export(*chosen, out=tmp_path, settings=settings, to=tmp_path / "model")
