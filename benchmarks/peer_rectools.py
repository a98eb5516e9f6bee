"""RecTools' side of `peer.py`, run in RecTools' own environment: EVENTS.csv EPOCHS."""

import json
import math
import sys
import time

import pandas as pd
import pytorch_lightning
import rectools
import torch
from rectools.dataset import Dataset
from rectools.models import SASRecModel

LENGTH = 50


def main(path: str, epochs: int) -> None:
    torch.set_num_threads(1)
    pytorch_lightning.seed_everything(0, verbose=False)
    events = pd.read_csv(path).assign(weight=1.0)
    events["datetime"] = pd.to_datetime(events.index, unit="s")  # the row order is the order
    training, test = events[events.part == "train"], events[events.part == "test"]

    def trainer() -> pytorch_lightning.Trainer:
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        return pytorch_lightning.Trainer(
            max_epochs=epochs, accelerator="cpu", enable_model_summary=False, **quiet
        )

    model = SASRecModel(
        n_blocks=2,
        n_heads=2,
        n_factors=64,
        dropout_rate=0.2,
        session_max_len=LENGTH,
        loss="softmax",
        batch_size=128,
        epochs=epochs,
        get_trainer_func=trainer,
    )
    dataset = Dataset.construct(training)
    started = time.perf_counter()
    model.fit(dataset)
    seconds = time.perf_counter() - started

    test = test[test.item_id.isin(training.item_id)]
    history = Dataset.construct(events[events.part != "test"])
    ranked = model.recommend(test.user_id.to_numpy(), history, k=10, filter_viewed=True)
    hits = ranked.merge(test, on=["user_id", "item_id"])
    # It trains on each user's last LENGTH + 1 events only, so those are the targets that count.
    targets = int((training.groupby("user_id").size() - 1).clip(upper=LENGTH).sum())
    result = {
        "version": rectools.__version__,
        "epochs": epochs,
        "seconds": seconds,
        "targets_per_s": targets * epochs / seconds,
        "ndcg_at_10": sum(1 / math.log2(rank + 1) for rank in hits["rank"]) / len(test),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
