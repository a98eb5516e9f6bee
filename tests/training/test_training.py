from dataclasses import replace
from functools import partial
from itertools import chain, repeat

import pytest
import torch

from bench import Encoding, encoding_class
from bench.data.split import Split
from bench.plugins.encodings import ENCODINGS
from bench.records.setup import Settings
from bench.tasks.registry import TASKS, task_class
from bench.training import trainer as training
from bench.training.trainer import Trainer
from tests.logs import log_with_feature

SETTINGS = Settings(d_model=16, max_length=10, epochs=4, batch_size=16, lr=0.01, backbone="plain")


@pytest.fixture(scope="module")
def split():
    return Split.of(log_with_feature(items=70))


def trainer_for(split, task="next-item", name="siren-rope", seed=0, **changes):
    settings = replace(SETTINGS, **changes)
    return Trainer(
        task_class(task)(split), ENCODINGS.get(name), settings, seed, torch.device("cpu")
    )


@pytest.mark.parametrize(
    ("task", "changes", "metric", "bar"),
    [
        ("next-item", {}, "ndcg_at_10", 0.8),
        ("next-item", {"negatives": 4, "batch_size": 4}, "ndcg_at_10", 0.8),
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
    loss, *_ = next(trainer_for(split, "engagement", name, precision="bfloat16").steps())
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


@pytest.fixture
def like_a_large_log(monkeypatch):
    """An epoch has several stretches, and they are validated on a sample."""
    monkeypatch.setattr(training, "STRETCH", 2)
    monkeypatch.setattr("bench.tasks.task.SAMPLE", 40)


def scripted(split, scores, **changes):
    """Fits a model whose validations give these scores, and then the last one for ever."""
    trainer, scores = trainer_for(split, epochs=99, **changes), chain(scores, repeat(scores[-1]))
    trainer._measured = lambda *_: {"valid_ndcg_at_10": next(scores)}
    trainer.fit()
    return trainer.progress


def test_a_long_epoch_is_left_part_way_unless_the_model_was_slow_to_get_there(
    split, like_a_large_log
):
    quick = scripted(split, [0.5, 0.6, 0.4], batch_size=4)
    assert (quick.epoch, quick.validations_waited) == (1, 3) and 0 < quick.best_length < 0.5
    assert quick.curves["valid_ndcg_at_10"] == [0.6]
    slow = scripted(split, [*range(30), 0], batch_size=4)
    assert slow.steps == pytest.approx(1.5 * slow.best_step, abs=3)


def test_a_sample_chooses_when_to_stop_and_the_whole_part_gives_the_score(split, like_a_large_log):
    trainer = trainer_for(split)
    trainer.fit()
    whole = trainer.task.measure(*trainer.predict("valid"))["ndcg_at_10"].value
    assert trainer.progress.validation == whole != trainer.progress.best
    assert trainer.progress.best == max(trainer.progress.curves["valid_ndcg_at_10"])


@pytest.mark.parametrize("damaged", [False, True])
def test_a_resumed_run_equals_an_undisturbed_one(
    split, tmp_path, monkeypatch, like_a_large_log, damaged
):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    checkpoint, epochs = tmp_path / "run.pt", []
    whole, resumed = trainer_for(split, patience=0), trainer_for(split, patience=0)
    whole.fit()

    def interrupt(epoch):
        if epoch == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trainer_for(split, patience=0).fit(checkpoint, interrupt)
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


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("make", [partial(encoding_class("noise-rope"), scale=0.0), Draws])
def test_an_encoding_that_draws_random_numbers_keeps_the_baselines_dropout(split, task, make):
    def losses(make):
        settings = replace(SETTINGS, dropout=0.3, negatives=9)
        trainer = Trainer(task_class(task)(split), make, settings, 0, torch.device("cpu"))
        return [loss for _ in range(2) for loss, _ in trainer.stretches()]

    assert losses(make) == pytest.approx(losses(encoding_class("rope")), rel=1e-5)


def test_an_encodings_noise_is_new_at_every_step_and_the_same_for_one_seed(split):
    def noise(seed):
        drawn = []

        class Noisy(Encoding):
            def bias(self, query, key):
                drawn.append(torch.rand(1).item())

        trainer = Trainer(
            task_class("next-item")(split), Noisy, SETTINGS, seed, torch.device("cpu")
        )
        list(trainer.stretches()), list(trainer.stretches())
        return drawn

    assert noise(0) == noise(0) != noise(1)
    assert len(set(noise(0))) == len(noise(0))


def test_the_optimiser_is_torchs_adamw_with_decay_on_the_backbones_matrices(split):
    ours, theirs = (trainer_for(split, weight_decay=0.3) for _ in range(2))
    named = dict(theirs.model.named_parameters())
    decayed = [named.pop(n) for n, p in list(named.items()) if p.dim() > 1 and "encoding" not in n]
    groups = [{"params": decayed}, {"params": list(named.values()), "weight_decay": 0}]
    theirs.optimiser = torch.optim.AdamW(groups, lr=SETTINGS.lr, weight_decay=0.3, fused=True)
    for trainer in (ours, theirs):
        list(trainer.stretches())
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict())
