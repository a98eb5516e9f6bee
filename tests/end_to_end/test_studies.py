import json
import math
import threading

import numpy as np
import pandas as pd
import pytest
import torch

import bench
from bench import DAY, Dims, Tokens, create_encoding
from bench.data.placebo import with_placebo
from bench.data.split import Split
from bench.records.folder import OutputFolder, open_folder
from bench.records.records import RequestRecord, RunRecord, Study
from bench.results.tables import Tables
from bench.sweep.execute import execute
from bench.sweep.executors import Executor
from bench.sweep.options import Options
from bench.sweep.resolve import resolve
from bench.sweep.studies import StudyFile, study_from, study_names
from bench.tools.probe import scores, spectrum_of
from bench.views.plots import ablation_picture
from tests.logs import SMALL, event_frame, read, readme_example
from tests.made_up import MemoryStore, listing_of, made_up_record, trained_in


@pytest.mark.parametrize("name", study_names())
def test_every_study_resolves_to_distinct_set_ups(name, log_file):
    study = study_from(name)
    request = resolve(Options([("", log_file)], tasks=["next-item"], study=study))
    assert len({table.setup for table in request.tables}) == len(study.arms)


@pytest.mark.parametrize("placebo", ["gaps", "offset", "order"])
def test_a_placebo_destroys_one_signal_and_keeps_the_targets(placebo):
    true = Split.of(read(event_frame()))
    fake = with_placebo(true, placebo)
    gaps, fake_gaps = (np.diff(each.log.time.reshape(60, 24)) for each in (true, fake))
    for user, events in enumerate(true.train_end - true.log.offsets[:-1]):
        trained = gaps[user, : events - 1]
        assert sorted(fake_gaps[user, : events - 1]) == sorted(trained)
        assert placebo != "gaps" or set(fake_gaps[user]) == set(trained)
    assert np.array_equal(gaps, fake_gaps) == (placebo != "gaps")
    assert np.array_equal(true.log.time, fake.log.time) == (placebo == "order")
    assert np.array_equal(true.log.item, fake.log.item) == (placebo != "order")
    targets = [
        sorted(zip(s.log.user_of(e), s.log.item[e], s.log.labels[e].tolist(), strict=True))
        for s in (true, fake)
        for e in [s.events("test")]
    ]
    assert targets[0] == targets[1]
    assert fake.span == true.span


def test_the_probe_reads_clock_ropes_known_score_and_names_its_periods():
    gaps = np.arange(0, 28 * DAY, 3600)
    found = scores(create_encoding("clock-rope", Dims(32, 2)), gaps, distance=0)
    expected = 0.5 + (np.cos(math.tau * gaps / DAY) + np.cos(math.tau * gaps / DAY / 7)) / 4
    np.testing.assert_allclose(found, expected, atol=1e-5)
    peaks = {peak.name: peak.amplitude for peak in spectrum_of(found)[2]}
    assert peaks == pytest.approx({"a day": 0.25, "a week": 0.25}, abs=0.005)
    assert not spectrum_of(scores(create_encoding("alibi", Dims(32, 2)), gaps))[2]


@pytest.mark.page
def test_ablate_compares_arms_and_probe_draws_the_control(cli, in_process, log_file, tmp_path):
    (tmp_path / "mine.toml").write_text(readme_example("Your own study", "docs/studies.md", "toml"))
    common = ("--datasets", log_file, "--tasks", "engagement", "--seeds", 2, *SMALL)
    common += ("--rivals", "none")
    common += ("--encodings", "rope,siren-rope")
    outputs = {study: cli("ablate", study, *common) for study in ("mine.toml", "gate", "paper")}
    assert [ended.status for ended in outputs.values()] == [0, 0, 0]
    assert "gain over “defaults”" in outputs["gate"].out
    assert "published: long dwell" in outputs["paper"].out and "+0.39%" in outputs["paper"].out
    rows = pd.read_csv("results/local/ablations.csv").query("study == 'mine' and metric == 'ne'")
    means = rows.set_index(["encoding", "arm"])["mean"]
    assert means["rope"].nunique() == 1  # fake times are nothing to rope
    assert means["siren-rope"].nunique() == 3

    assert "λ of rope, gated" in cli("probe").out
    numbers = [
        json.loads(path.read_text()) for path in tmp_path.glob("results/local/plots/probe-*.json")
    ]
    assert len(numbers) == len(list(tmp_path.glob("results/local/plots/probe-*.png"))) == 3
    assert all(each["trained"]["sweeps"] != each["untrained"]["sweeps"] for each in numbers)
    assert "Study gate" in (tmp_path / "results/local/report.html").read_text(encoding="utf-8")
    assert cli("probe", "--encodings", "alibi").status == 2


def test_an_arm_that_repeats_an_earlier_ones_runs_is_not_compared_again():
    arms = {
        "1×": {"rope": "short", "alibi": "short"},
        "2×": {"rope": "long", "alibi": "long"},
        "2×, scaled": {"rope": "scaled", "alibi": "long"},
    }
    store, listings = MemoryStore(), []
    for number, (arm, codes) in enumerate(arms.items()):
        records = [made_up_record(name, 0, 0.8, code=code) for name, code in codes.items()]
        for record in records:
            store.add(record)
        listings.append(listing_of(records, arm=arm, test_length=number))
    store.add(RequestRecord(listings, Study("s")))
    (ablation,) = Tables(store).ablations
    compared = set(ablation.against_first_arm)
    assert compared == {("rope", "2×"), ("alibi", "2×"), ("rope", "2×, scaled")}


def test_a_studys_arms_train_side_by_side_and_share_equal_runs(log_file, tmp_path, in_process):
    class Meeting(Executor):
        """Ends no training until three are under way."""

        slots, device_kind = 8, "cpu"
        trained, together = [], threading.Barrier(3, timeout=60)

        def run(self, job, on_epoch):
            self.trained.append(job.spec.method)
            self.together.wait()
            return RunRecord(job.spec, "not applicable")

        def close(self):
            pass

    arms = {"a": {}, "b": {"siren-rope.omega0": 30}}
    study = StudyFile(arms, encodings=["rope", "siren-rope"], tasks=["next-item"])
    request = resolve(Options([("", log_file)], rivals=[], study=study, out=tmp_path / "out"))
    with open_folder(tmp_path / "out") as folder:
        execute(request, Meeting(), folder.store, lambda plan: None)
    assert sorted(Meeting.trained) == ["rope", "siren-rope", "siren-rope"]
    assert len(trained_in(tmp_path / "out")) == 3
    shown = {b.name.setup: [row.method for row in b.rows] for b in Tables.of(folder).leaderboards}
    assert shown == dict.fromkeys(["quick", "quick+siren-rope.omega0=30"], study.encodings)


def test_a_length_scaling_changes_the_test_and_not_the_training(cli, log_file, in_process):
    common = ("run", "--datasets", log_file, "--tasks", "engagement", *SMALL)
    common += ("--set", "test_length=20")
    assert "not applicable" in cli(*common, "--encodings", "rope,learned").out
    cli(*common, "--encodings", "rope", "--set", "rope.scaling=yarn")
    plain, scaled = (r for r in trained_in("results/local") if r.spec.method == "rope")
    assert plain.curves == scaled.curves
    assert plain.metrics["ne"] != scaled.metrics["ne"]


def test_test_lengths_share_one_training_and_score_as_if_alone(cli, log_file, tmp_path, in_process):
    (tmp_path / "long.toml").write_text("[arms.short]\n[arms.long]\ntest_length = 20\n")
    common = ("--datasets", log_file, "--tasks", "next-item", "--encodings", "siren-rope", *SMALL)
    assert cli("ablate", "long.toml", *common, "--out", "study").status == 0
    assert cli("run", *common, "--set", "test_length=20", "--out", "alone").status == 0
    short, long, alone = (
        record.metrics
        for out in ("study", "alone")
        for record in sorted(trained_in(out), key=lambda r: r.spec.settings.test_length)
    )
    assert short["mrr"] != long["mrr"] == alone["mrr"]
    assert short["train_targets_per_s"] == long["train_targets_per_s"]  # timed once
    assert not list(tmp_path.glob("study/checkpoints/*"))


def test_clamping_holds_the_long_range_input_at_its_training_range():
    dims = Dims(32, 2, time_span=70 * DAY)
    weeks = Tokens.from_times([[70 * DAY], [140 * DAY]], dims)
    for clamp in (True, False):
        assert torch.equal(*create_encoding("siren-rope", dims, clamp=clamp).angles(weeks)) == clamp


def test_a_curve_draws_each_arms_gain_over_the_baseline_with_its_band(
    log_file, tmp_path, in_process
):
    settings = {"epochs": 1, "d_model": 8, "layers": 1}
    options = {"out": tmp_path, "seeds": 2, "rivals": "none", "settings": settings}
    lines = bench.ablate("data-size", log_file, "rope,alibi", "engagement", **options)
    (study,) = Tables.of(OutputFolder(tmp_path)).ablations
    (axes,) = ablation_picture(study).draw().axes
    scores = lines.query("metric == 'ne'").pivot(index="arm", columns="encoding", values="mean")
    scores = scores.loc[list(study.arms)]
    assert list(axes.lines[0].get_xdata()) == [0.125, 0.25, 0.5, 1]
    assert list(axes.lines[0].get_ydata()) == pytest.approx(list(1 - scores.alibi / scores.rope))
    assert len(axes.collections) == 1 and scores.rope.nunique() == 4
    with pytest.raises(bench.InputError, match="numeric setting"):
        study_from({"curve": "backbone", "arms": {"a": {}}})


def test_a_probe_says_where_it_cannot_see(cli, in_process, log_file):
    grid = ("--datasets", log_file, "--tasks", "engagement", "--rivals", "none", *SMALL)
    cli("run", *grid, "--encodings", "learned,shaw,alibi")
    shown = {n: cli("probe", "--encodings", n).out for n in ("learned", "shaw", "alibi")}
    assert "acts on the input" in shown["learned"] and "nothing to draw" in shown["learned"]
    assert "acts on the values" in shown["shaw"] and "nothing to draw" not in shown["shaw"]
    assert "cannot see" not in shown["alibi"] and "has not changed the score" in shown["alibi"]
