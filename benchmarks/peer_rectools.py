"""RecTools' side of `peer.py`, run in RecTools' own environment: EVENTS.csv EPOCHS [--defaults]."""

import json
import math
import sys
import time
from typing import Any

import pandas as pd
import pytorch_lightning
import rectools
import torch
from rectools.dataset import Dataset
from rectools.models import SASRecModel

LENGTH, PATIENCE = 50, 5


def model_of(epochs: int, **sizes: Any) -> SASRecModel:
    def trainer() -> pytorch_lightning.Trainer:
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        return pytorch_lightning.Trainer(
            max_epochs=epochs, accelerator="cpu", enable_model_summary=False, **quiet
        )

    return SASRecModel(epochs=epochs, get_trainer_func=trainer, **sizes)


def ndcg(model: SASRecModel, history: pd.DataFrame, targets: pd.DataFrame, new_only: bool) -> float:
    """A target whose item is not in the model is a miss."""
    users, known = targets.user_id.to_numpy(), Dataset.construct(history)
    ranked = model.recommend(users, known, k=10, filter_viewed=new_only)
    hits = ranked.merge(targets, on=["user_id", "item_id"])
    return sum(1 / math.log2(rank + 1) for rank in hits["rank"]) / len(targets)


def at_our_size(events: pd.DataFrame, epochs: int) -> dict[str, Any]:
    training, test = events[events.part == "train"], events[events.part == "test"]
    model = model_of(epochs, n_heads=2, n_factors=64, session_max_len=LENGTH)
    dataset = Dataset.construct(training)
    started = time.perf_counter()
    model.fit(dataset)
    seconds = time.perf_counter() - started
    # It trains on each user's last LENGTH + 1 events only, so those are the targets that count.
    targets = int((training.groupby("user_id").size() - 1).clip(upper=LENGTH).sum())
    test = test[test.item_id.isin(training.item_id)]
    return {
        "epochs": epochs,
        "seconds": seconds,
        "targets_per_s": targets * epochs / seconds,
        "ndcg_at_10": ndcg(model, events[events.part != "test"], test, new_only=True),
    }


def with_defaults(events: pd.DataFrame, epochs: int) -> dict[str, Any]:
    """All but the number of epochs, which is 3. It goes on until validation stops improving."""
    training, valid, test = (events[events.part == part] for part in ("train", "valid", "test"))
    model, dataset, seconds = model_of(1), Dataset.construct(training), 0.0
    best = {"epochs": 0, "valid": 0.0}
    for epoch in range(1, epochs + 1):
        started = time.perf_counter()
        model.fit_partial(dataset, min_epochs=1, max_epochs=1)
        seconds += time.perf_counter() - started
        if (found := ndcg(model, training, valid, new_only=False)) > best["valid"]:
            tested = ndcg(model, events[events.part != "test"], test, new_only=False)
            best = {"epochs": epoch, "seconds": seconds, "valid": found, "ndcg_at_10": tested}
        print(f"epoch {epoch}: {found:.4f} after {seconds:.0f} s", file=sys.stderr)
        if epoch - best["epochs"] >= PATIENCE:
            break
    return best | {"epochs_run": epoch}


if __name__ == "__main__":
    torch.set_num_threads(1)
    pytorch_lightning.seed_everything(0, verbose=False)
    rows = pd.read_csv(sys.argv[1]).assign(weight=1.0)
    rows["datetime"] = pd.to_datetime(rows.index, unit="s")  # the row order is the order
    train = with_defaults if "--defaults" in sys.argv else at_our_size
    print(json.dumps({"version": rectools.__version__} | train(rows, int(sys.argv[2]))))
