from dataclasses import replace
from functools import partial

import pytest
import torch

from bench import Encoding, encoding_class
from bench.data.split import Split
from bench.plugins.encodings import ENCODINGS
from bench.records.setup import Settings
from bench.runner import training
from bench.runner.job import TASK_CLASSES
from bench.runner.training import Trainer
from tests.logs import log_with_feature

SETTINGS = Settings(d_model=16, max_length=10, epochs=4, batch_size=16, lr=0.01, backbone="plain")


@pytest.fixture(scope="module")
def split():
    return Split.of(log_with_feature(items=70))


def trainer_for(split, task="next-item", name="siren-rope", seed=0, **changes):
    settings = replace(SETTINGS, **changes)
    return Trainer(
        TASK_CLASSES[task](split), ENCODINGS.get(name), settings, seed, torch.device("cpu")
    )


@pytest.mark.parametrize(
    ("task", "changes", "metric", "bar"),
    [
        ("next-item", {}, "ndcg_at_10", 0.8),
        ("next-item", {"negatives": 20}, "ndcg_at_10", 0.8),
        ("next-item", {"precision": "bfloat16", "schedule": "cosine"}, "ndcg_at_10", 0.7),
        ("engagement", {}, "auc", 0.75),
        ("engagement", {"precision": "bfloat16"}, "auc", 0.75),
    ],
)
def test_the_planted_pattern_is_learned(split, task, changes, metric, bar):
    trainer = trainer_for(split, task, epochs=10, **changes)
    trainer.fit()
    events, predictions = trainer.predict("test")
    assert events.tolist() == trainer.task.targets("test").tolist()
    assert trainer.task.score(events, predictions).metrics[metric] > bar


@pytest.mark.parametrize("name", ENCODINGS.names())
def test_every_encoding_takes_a_bfloat16_step(split, name):
    loss, _ = next(trainer_for(split, "engagement", name, precision="bfloat16").steps())
    assert loss.isfinite()


def test_one_seed_gives_every_encoding_the_same_backbone_batches_and_dropout(split):
    rope, siren, other_seed = (
        trainer_for(split, name=n, seed=s) for n, s in [("rope", 0), ("siren-rope", 0), ("rope", 1)]
    )
    for name, value in rope.model.state_dict().items():
        assert torch.equal(value, siren.model.state_dict()[name])
    siren.model.encoding.omega.data.zero_()  # now it computes what rope does
    losses = [next(each.steps())[0].item() for each in (rope, siren, other_seed)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-6) != losses[2]


def test_training_stops_on_validation_and_keeps_the_best_epoch(split):
    trainer = trainer_for(split, "engagement", epochs=60, patience=2)
    trainer.fit()
    curve, progress = trainer.progress.curves["valid_ne"], trainer.progress
    assert len(curve) == progress.best_epoch + 2 < 60
    assert trainer.task.measure(*trainer.predict("valid"))["ne"].value == min(curve)
    assert len(progress.curves["encoding_lambda"]) == len(curve)


@pytest.mark.parametrize("damaged", [False, True])
def test_a_resumed_run_equals_an_undisturbed_one(split, tmp_path, monkeypatch, damaged):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    checkpoint, epochs = tmp_path / "run.pt", []
    whole, resumed = trainer_for(split), trainer_for(split)
    whole.fit()

    def interrupt(epoch):
        if epoch == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trainer_for(split).fit(checkpoint, interrupt)
    if damaged:
        checkpoint.write_bytes(checkpoint.read_bytes()[:999])
    resumed.fit(checkpoint, epochs.append)
    assert epochs == ([1, 2, 3, 4] if damaged else [3, 4])
    assert resumed.progress.curves == whole.progress.curves
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


class Draws(encoding_class("rope")):
    """RoPE, whose hooks each throw some random numbers away."""

    def embed(self, x, query, key):
        return x + 0 * torch.randn_like(x)

    def layer_qk(self, layer):
        return layer.q + 0 * torch.rand(3).sum(), layer.k


@pytest.mark.parametrize("task", TASK_CLASSES)
@pytest.mark.parametrize("make", [partial(encoding_class("noise-rope"), scale=0.0), Draws])
def test_an_encoding_that_draws_random_numbers_keeps_the_baselines_dropout(split, task, make):
    def losses(make):
        settings = replace(SETTINGS, dropout=0.3, negatives=9)
        trainer = Trainer(TASK_CLASSES[task](split), make, settings, 0, torch.device("cpu"))
        return [trainer.train_epoch()[0] for _ in range(2)]

    assert losses(make) == pytest.approx(losses(encoding_class("rope")), rel=1e-5)


def test_an_encodings_noise_is_new_at_every_step_and_the_same_for_one_seed(split):
    def noise(seed):
        drawn = []

        class Noisy(Encoding):
            def bias(self, query, key):
                drawn.append(torch.rand(1).item())

        trainer = Trainer(
            TASK_CLASSES["next-item"](split), Noisy, SETTINGS, seed, torch.device("cpu")
        )
        trainer.train_epoch(), trainer.train_epoch()
        return drawn

    assert noise(0) == noise(0) != noise(1)
    assert len(set(noise(0))) == len(noise(0))
